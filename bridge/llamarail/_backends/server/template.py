"""The chat template and the tokenizer of a llama-server."""

from dataclasses import replace
from typing import Any

from llamarail._backends.http import Json
from llamarail._backends.remote import template_refusals
from llamarail._backends.server.connection import ServerConnection
from llamarail._chat.calls.learning import Render
from llamarail._chat.calls.support import ToolSupport, tool_support
from llamarail._chat.family import Family
from llamarail._chat.flow import Flow
from llamarail._chat.jinja import JinjaTemplate
from llamarail._chat.markers import WORD_JOINER, MarkerEscaper, texts_in
from llamarail._chat.messages import Message
from llamarail._chat.rewrites import arguments_as_text
from llamarail._chat.template import ChatTemplate, Inputs, RenderedChat, TemplateError
from llamarail._engine.vocabulary import is_marker


class ServerTemplate(ChatTemplate):
    def __init__(self, connection: ServerConnection) -> None:
        super().__init__()
        self._connection = connection
        self._user_defined: dict[int, str] | None = None
        # Empty until it is known, since None is a result too.
        self._tool_support: list[ToolSupport | None] = []

    def escaper(self, messages: list[Message]) -> Flow[MarkerEscaper]:
        """The server does not list its markers, but its tokenizer shows those in a text."""
        text = "\n".join(it for it in texts_in(messages) if "<" in it or "[" in it or "]" in it)
        if not text:
            return MarkerEscaper(())
        source = yield from self._source()
        plain = yield from self._pieces(text, parse_special=False)
        special = yield from self._pieces(text, parse_special=True)
        return MarkerEscaper(
            piece
            for token, piece in special.items()
            if (token not in plain and not {*"<[]"}.isdisjoint(piece)) or is_marker(piece, source)
        )

    def end_marker(self) -> Flow[str]:
        return str((yield from self._connection.properties()).get("eos_token", ""))

    def tool_support(self, render: Render) -> Flow[ToolSupport | None]:
        """The server's grammar takes a special token for its spelling, so it needs no ids.

        `render` runs `with_tools`, since the server's Jinja fails on some tools that ours shows.
        """
        if not self._tool_support:
            properties, end = (
                (yield from self._connection.properties()),
                (yield from self.end_marker()),
            )
            source = properties.get("chat_template_tool_use") or (yield from self._source())
            local = JinjaTemplate(source, eos=end)
            support = tool_support(local.with_tools, local.family, {}, {end} - {""})
            self._tool_support = [support and replace(support, render=render)]
        return self._tool_support[0]

    def with_tools(self, messages: list[Message], tools: list[Json]) -> Flow[str]:
        """The prompt for a made-up chat, or "" if the template refuses it."""
        try:
            return (yield from self._apply(messages, Inputs(False, tools)))
        except TemplateError:
            return ""

    def user_defined_markers(self) -> Flow[dict[int, str]]:
        """The template's markers that the server's grammar would take for text."""
        if self._user_defined is None:
            source = yield from self._source()
            pieces = yield from self._pieces(source, parse_special=False)
            end = yield from self.end_marker()
            self._user_defined = {
                token: piece
                for token, piece in pieces.items()
                if piece != end and is_marker(piece, source)
            }
        return self._user_defined

    def prompt(self, chat: RenderedChat) -> Flow[str | list[Any] | Json]:
        """A chat as /completion takes it: text, and then tokens if a marker had to be cut."""
        if chat.images:
            return (yield from self._prompt_with_images(chat))
        first, *rest = chat.pieces
        if not rest:
            return first
        # SentencePiece puts a space in front of a text. A leading newline absorbs it.
        skipped = len((yield from self._tokenize("\n")))
        prompt: list[Any] = [first]
        for piece in rest:
            prompt += (yield from self._tokenize(f"\n{piece}"))[skipped:]
        return prompt

    def _prompt_with_images(self, chat: RenderedChat) -> Flow[Json]:
        """This form takes no tokens. Older servers do not tell their marker."""
        marker = (yield from self._connection.properties()).get("media_marker") or "<__media__>"
        pieces = [it.replace(marker, WORD_JOINER.join(marker)) for it in chat.pieces]
        text = replace(chat, pieces=pieces).text_with(lambda _: marker, WORD_JOINER)
        return {"prompt_string": text, "multimodal_data": [it.base64 for it in chat.images]}

    def count(self, chat: RenderedChat) -> Flow[int]:
        """About how many tokens a chat has."""
        return len((yield from self._tokenize(chat.text))) + 2 * len(chat.pieces)

    def _apply(self, messages: list[Message], inputs: Inputs) -> Flow[str]:
        variables = {**inputs.variables, "enable_thinking": bool(inputs.thinks)}
        body: Json = {"messages": arguments_as_text(messages), "chat_template_kwargs": variables}
        if inputs.tools:  # With this choice the server shows them, and makes no grammar of its own.
            body |= {"tools": inputs.tools, "tool_choice": "none"}
        with template_refusals():
            reply = yield from self._connection.fetch("/apply-template", body)
        return str(self._connection.field(reply, "prompt", str))

    def _learn(self) -> Flow[Family]:
        # The server would take a made-up reply as the start of its own, so the probes run here.
        return JinjaTemplate((yield from self._source())).family

    def _source(self) -> Flow[str]:
        return str((yield from self._connection.properties()).get("chat_template", ""))

    def _pieces(self, text: str, *, parse_special: bool) -> Flow[dict[int, str]]:
        """The tokens of a text that are whole characters, with their spelling."""
        tokens = yield from self._tokenize(text, parse_special=parse_special, with_pieces=True)
        return {it["id"]: it["piece"] for it in tokens if isinstance(it["piece"], str)}

    def _tokenize(self, text: str, **options: bool) -> Flow[list[Any]]:
        reply = yield from self._connection.fetch("/tokenize", {"content": text, **options})
        return list(self._connection.field(reply, "tokens", list))
