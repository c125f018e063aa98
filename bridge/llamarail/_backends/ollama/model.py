"""What Ollama tells of one model: its chat template, its markers and what it can do."""

import re
from contextlib import suppress
from typing import Any

from llamarail._backends.http import Connection, Json, OutageError
from llamarail._backends.ollama.store import canonical_name
from llamarail._backends.remote import template_refusals
from llamarail._chat.family import PROBES, Family, learn_family
from llamarail._chat.flow import Flow
from llamarail._chat.markers import WORD_JOINER, MarkerEscaper, texts_in
from llamarail._chat.messages import IMAGE, Message
from llamarail._chat.template import ChatTemplate, Inputs, RenderedChat, TemplateError
from llamarail._engine.vocabulary import is_marker
from llamarail._errors import BackendError

# By default Ollama drops the start of a long prompt, and says nothing.
WHOLE_PROMPT = {"truncate": False}

_IMAGE_TAG = "[img-"
_MAY_BE_MARKER = re.compile(r"<\S|\[[^\s\"\d\]{]|\]~")
# Stands for the source of Ollama's built-in templates, which it does not show.
_BUILT_IN_MARKERS = """<think></think> <tool_call></tool_call> <tool_response></tool_response>
    <arg_key></arg_key> <arg_value></arg_value> <start_of_turn><end_of_turn> [THINK][/THINK]"""
# GGUF's types of token.
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4


class NoPromptError(BackendError):
    """Ollama does not show the prompts of this model."""


class OllamaModel(ChatTemplate):
    def __init__(self, connection: Connection, name: str, options: Json) -> None:
        super().__init__()
        self.name = name
        self._connection = connection
        self._options = options
        self._card: Json | None = None
        self._escaper: MarkerEscaper | None = None
        self._bos = ""

    def look_up(self) -> Flow[None]:
        """Read the model's card, once. Without one, as behind some proxies, nothing is assumed."""
        if self._card is None:
            self._card = yield from self._show(verbose=False)

    @property
    def identity(self) -> list[str]:
        """Its weights and prompts, since a name can be given to another model."""
        digests = re.findall(r"sha256-[0-9a-f]{64}", self._card_field("modelfile") or "")
        return [*(digests or [self.name]), self._source, self._card_field("system") or ""]

    @property
    def is_in_cloud(self) -> bool:
        return bool(self._card_field("remote_host") or re.search(r":(.*-)?cloud$", self.name))

    @property
    def why_format_is_ignored(self) -> str | None:
        is_mlx = self._card_field("details").get("format") == "safetensors"
        kind = "a cloud model" if self.is_in_cloud else "an MLX model" if is_mlx else None
        return kind and f"{self.name!r} is {kind}, for which Ollama ignores `format`"

    @property
    def can_see(self) -> bool:
        return "vision" in (self._card_field("capabilities") or ["vision"])

    def context_size(self) -> Flow[int | None]:
        """That of the model as it is loaded now, if Ollama tells."""
        try:
            loaded = (yield from self._connection.fetch("/api/ps")).get("models") or ()
        except OutageError:
            raise
        except BackendError:
            return None
        sizes = {canonical_name(it.get("name", "")): it.get("context_length") for it in loaded}
        return sizes.get(canonical_name(self.name))

    def escaper(self, messages: list[Message]) -> Flow[MarkerEscaper]:
        # The list of tokens is megabytes long, so it is fetched only once something needs it.
        if not any(map(_MAY_BE_MARKER.search, texts_in(messages))):
            return MarkerEscaper(())
        return (yield from self._read_tokens())

    def raw_prompt(self, chat: RenderedChat) -> Flow[str]:
        """A chat as /api/generate takes it. Ollama adds its own start token in front."""
        # The tags are our own: from 0.30 on, those that Ollama renders may be llama.cpp's.
        text = chat.text_with(lambda number: f"{_IMAGE_TAG}{number}]", WORD_JOINER)
        model_info = self._card_field("model_info")
        if not model_info.get(
            "tokenizer.ggml.add_bos_token", model_info.get("tokenizer.ggml.pre") == "lfm2"
        ):
            return text
        yield from self._read_tokens()
        return text.removeprefix(self._bos)

    def render(
        self, messages: list[Message], escaper: MarkerEscaper, **options: Any
    ) -> Flow[RenderedChat]:
        if self.is_in_cloud:
            raise NoPromptError(
                f"{self.name!r} is a cloud model, whose prompt Ollama does not show"
            )
        return (yield from super().render(messages, escaper, **options))

    def _apply(self, messages: list[Message], inputs: Inputs) -> Flow[str]:
        body = {"model": self.name, "messages": messages, "stream": False}
        body |= {"_debug_render_only": True, "options": {**self._options, "num_predict": 1}}
        # Left unset, `think` is on where the model has it. Set, it is an error where it has not.
        body |= WHOLE_PROMPT | ({} if inputs.thinks else {"think": False})
        with template_refusals():
            details = (yield from self._connection.fetch("/api/chat", body)).get("_debug_info")
        if not isinstance(details, dict):
            raise NoPromptError(f"{self._connection.name} is too old to show its prompts")
        return str(details.get("rendered_template", ""))

    def _learn(self) -> Flow[Family]:
        rendered = dict.fromkeys(PROBES, "")
        for name, probe in PROBES.items():
            with suppress(TemplateError):
                rendered[name] = yield from self._apply(probe.messages, Inputs(probe.thinks))
        return learn_family(rendered, self._source)

    def _read_tokens(self) -> Flow[MarkerEscaper]:
        if self._escaper is None:
            model_info = (yield from self._show(verbose=True)).get("model_info") or {}
            tokens, types = (
                model_info.get(f"tokenizer.ggml.{it}") or () for it in ("tokens", "token_type")
            )
            source = self._source + _BUILT_IN_MARKERS
            markers = [
                token
                for token, kind in zip(tokens, types, strict=False)
                if kind in (_UNKNOWN, _CONTROL)
                or (kind == _USER_DEFINED and is_marker(token, source))
            ]
            bos = model_info.get("tokenizer.ggml.bos_token_id")
            self._bos = tokens[bos] if tokens and bos is not None else ""
            self._escaper = MarkerEscaper([*markers, _IMAGE_TAG])
        return self._escaper

    def _show(self, *, verbose: bool) -> Flow[Json]:
        try:
            body = {"model": self.name, "verbose": verbose}
            return (yield from self._connection.fetch("/api/show", body))
        except OutageError:
            raise
        except BackendError:  # If the model is missing, the next request says so.
            return {}

    @property
    def _source(self) -> str:
        return str(self._card_field("template") or "")

    def _card_field(self, key: str) -> Any:
        return (self._card or {}).get(key) or {}


def ollama_messages(messages: list[Message]) -> list[Message]:
    """For /api/chat, which takes images in base64, and puts them before the text."""
    return [
        it | {"content": it["content"].replace(IMAGE, ""), "images": [i.base64 for i in images]}
        if (images := it.get("images"))
        else it
        for it in messages
    ]
