"""`Ollama`: a model behind Ollama's HTTP server, held to a `format` schema."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import httpx

from llamarail._backends.drivers import Compute
from llamarail._backends.http import DEFAULT_TIMEOUT, Connection, Json, SetupError, parse_url
from llamarail._backends.ollama.model import (
    WHOLE_PROMPT,
    NoPromptError,
    OllamaModel,
    ollama_messages,
)
from llamarail._backends.ollama.store import ollama_variable
from llamarail._backends.remote import (
    PENALTIES,
    SAMPLING,
    FrameCount,
    Relay,
    RemoteBackend,
    RemoteRuntime,
    check_for_loop,
    renormalizer_for,
    sampling,
    token_limit,
)
from llamarail._backends.renormalizing import CANDIDATES, Logprobs
from llamarail._chat.description import KEY, NO_FRAME
from llamarail._chat.flow import Flow
from llamarail._chat.markers import WORD_JOINER
from llamarail._chat.reply import PROSE, ReplyFormat
from llamarail._chat.template import RenderedChat
from llamarail._compiled import Compiled
from llamarail._decode.cursor import Cursor
from llamarail._errors import OutputError, TruncatedError, warn
from llamarail._tasks.request import Request
from llamarail._tasks.settings import FieldError
from llamarail._tasks.transcript import Ending, Piece

# A Modelfile may set these, and they spoil values that are copied from the prompt.
_NO_PENALTIES = dict.fromkeys(PENALTIES, 0)
_DEFAULT_PORT = 11434
# Ollama does not tell how many requests it runs at once, and queues the rest.
_BATCH_WIDTH = 4
_REPEATS_BEFORE_GIVING_UP = 30
# The most tokens that an object with one key takes round its value, with line breaks.
_FRAME_TOKENS = 12
# How far into a call, in whatever syntax, the tool's name may stand.
_BEFORE_NAME = 48


class _Overflow(Ending):
    """The context ran out, so the end of the text was written without the whole prompt."""


class Ollama(RemoteBackend):
    """A model that Ollama serves, by its name in `ollama list`. Threads may share one.

    `host` defaults to `OLLAMA_HOST`. `options` holds Ollama's own model options, such as
    `num_ctx`, and `keep_alive`. `timeout` is the longest silence to wait through, in
    seconds, or None.
    """

    def __init__(
        self,
        name: str,
        host: str | None = None,
        *,
        options: Mapping[str, Any] | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the name of an Ollama model is a str, not {type(name).__name__}")
        if not name.strip():
            raise ValueError("the name of the Ollama model is empty")
        if clash := sorted({*(options or ())} & {*SAMPLING, "num_predict", "stop"}):
            raise ValueError(f"options cannot hold {clash[0]!r}, which each generation sets")
        connection = Connection("Ollama", _resolve_host(host), timeout)
        super().__init__(OllamaRuntime(connection, name, options or {}))
        self._name = name

    def __repr__(self) -> str:
        return f"Ollama({self._name!r}, host={self.url!r})"


class OllamaRuntime(RemoteRuntime):
    name = "Ollama"

    def __init__(self, connection: Connection, model: str, options: Mapping[str, Any]) -> None:
        self.connection = connection
        self._options = _NO_PENALTIES | dict(options)
        # Ollama reads this beside the options, and would ignore it among them.
        self._keep_alive = self._options.pop("keep_alive", None)
        self._model = OllamaModel(connection, model, self._options)

    def identity(self) -> list[str]:
        self._result_of(self._model.look_up())
        return self._model.identity

    def slots(self) -> int:
        return _BATCH_WIDTH

    def render(self, request: Request) -> RenderedChat:
        chat = super().render(request)
        return replace(chat, pieces=[WORD_JOINER.join(chat.pieces)])

    def _prompt(self, request: Request) -> Flow[RenderedChat]:
        yield from self._model.look_up()
        yield from self._check_vision(request)
        escaper = yield from self._model.escaper(request.messages)
        thinks, end = request.settings.thinks, request.settings.thinking_end
        render = self._model.render(request.messages, escaper, thinks=thinks, thinking_end=end)
        return (yield from render)

    def _blindness(self) -> Flow[str | None]:
        yield from self._model.look_up()
        remedy = 'name a model for which `ollama show` lists "vision"'
        return None if self._model.can_see else f"{self._model.name!r} cannot see: {remedy}"

    def _generate(self, request: Request) -> Flow[Ending]:
        # Refuse and warn before anything is generated.
        for name in ("logit_bias", "chat_template_kwargs"):
            if getattr(request.settings.tuning, name):
                raise FieldError(name, "Ollama has no way to take it")
        yield Compute(lambda: [it.ollama_format(_key(request)) for it in _formats_in(request)])
        yield from self._model.look_up()
        if cause := self._model.why_format_is_ignored:
            warn(f"{cause}: the reply is only checked afterwards")
        # /api/chat drops `format` or the answer under most parsers, and sorts a schema's keys. So
        # Ollama only renders the chat, which is then continued as raw text.
        try:
            return (yield from self._think_then_answer(request))
        except NoPromptError as error:
            if request.settings.thinks:
                raise SetupError(f"{error}, as thinking needs") from None
        chat = {"messages": ollama_messages(request.messages)}
        return (yield from self._reply(request, chat, request.settings.max_tokens))

    def _think(
        self, request: Request, chat: RenderedChat, limit: int | None, relay: Relay
    ) -> Flow[Ending]:
        assert chat.thinking
        fields = yield from self._raw(request, chat)
        stop = [chat.thinking.end]
        return (yield from self._stream(request, fields, limit, stop, lambda text, _: relay(text)))

    def _answer(self, request: Request, chat: RenderedChat, limit: int | None) -> Flow[Ending]:
        fields = yield from self._raw(request, chat)
        return (yield from self._reply(request, fields, limit))

    def _raw(self, request: Request, chat: RenderedChat) -> Flow[Json]:
        prompt = yield from self._model.raw_prompt(chat)
        return {"prompt": prompt, "raw": True, "images": [it.base64 for it in chat.images]}

    def _reply(self, request: Request, fields: Json, limit: int | None) -> Flow[Ending]:
        if (reply := request.reply) and _starts_freely(reply):
            detector, loops = _CallDetector(reply), request.loop_detector()
            renormalizer = yield from renormalizer_for(request)

            def relay(more: str, logprobs: Logprobs) -> Piece:
                check_for_loop(loops, detector.text)
                prose = Piece(detector.add(more))
                # What is not prose is written again, so its tokens must not count.
                if renormalizer and prose.text:
                    return renormalizer.weighed(prose, prose.text, logprobs)
                return prose

            ending = yield from self._stream(
                request, fields | _logprobs(request), limit, [], relay, detector.needs_format
            )
            if detector.is_prose:
                return ending
            chosen = reply.calls if detector.is_call else reply.answer
            request = replace(request, constraint=_bound(chosen, request))
        return (yield from self._constrained(request, fields, limit))

    def _constrained(self, request: Request, fields: Json, limit: int | None) -> Flow[Ending]:
        key, loops = _key(request), request.loop_detector()
        lowered = yield Compute(partial(request.constraint.ollama_format, key, request.respelling))
        count = FrameCount(request.frame if key else NO_FRAME, limit)
        renormalizer = yield from renormalizer_for(request, lowered.decode)
        reply, text, cursor = "", "", Cursor()

        def relay(more: str, logprobs: Logprobs) -> Piece:
            nonlocal reply, text
            if key and not reply:  # The frame's opening, which says nothing of the answer.
                logprobs = None
            reply += more
            cursor.read(more.encode(errors="replace"))
            shown, text = len(text), lowered.decode(reply)
            check_for_loop(loops, text)
            piece = Piece(count.add(text[shown:]) if more else "")
            return renormalizer.weighed(piece, more, logprobs) if renormalizer else piece

        # A stop string from the Modelfile would cut the constrained text.
        fields = fields | _logprobs(request) | {"format": lowered.schema}
        most = limit and limit + _FRAME_TOKENS * bool(key)
        ending = yield from self._stream(request, fields, most, [], relay)
        # Ollama may pad a finished value with spaces until it is cut off.
        is_whole = cursor.end is not None or (cursor.scalars and not cursor.scalars[0].pointer)
        if is_whole and not isinstance(ending, _Overflow):
            ending = replace(ending, reason="stop")
        elif ending.reason == "length" and not ending.prompt_tokens:
            raise TruncatedError(
                "Ollama gave up before the text was complete, as it does when one token comes "
                "about 30 times in a row; bound the strings and numbers, or raise the temperature",
                text,
            )
        if cause := self._model.why_format_is_ignored:
            if request.constraint.schema is None and not text:
                yield Piece(text := reply)  # Nothing made the model put its text in quotes.
            mismatch = request.writable.mismatch(text)
            if mismatch and (ending.reason == "stop" or mismatch.position < len(text)):
                raise OutputError(f"{cause}, and its reply does not match: {mismatch}", reply)
        return count.corrected(ending)

    def _stream(
        self,
        request: Request,
        fields: Json,
        limit: int | None,
        stop: list[str],
        relay: Callable[[str, Logprobs], Piece],
        has_enough: Callable[[], bool] = lambda: False,
    ) -> Flow[Ending]:
        body = {"model": self._model.name, "stream": True, "think": False, **WHOLE_PROMPT, **fields}
        # At the end of the context Ollama drops the prompt's start, and writes on. Telling it not
        # to reloads a model that others use, so where the size is known we notice it afterwards.
        if size := (yield from self._model.context_size()):
            limit = min(limit or size, size)
        else:
            body["shift"] = False
        options = {**sampling(request.settings), "num_predict": token_limit(limit), "stop": stop}
        body["options"] = self._options | options
        if self._keep_alive is not None:  # Not when rendering, after which 0 would unload it.
            body["keep_alive"] = self._keep_alive
        is_chat = "messages" in fields
        field = self.connection.field
        count = repeats = 0
        previous = None
        messages = yield from self.connection.stream(
            "/api/chat" if is_chat else "/api/generate", body
        )
        while (message := (yield from messages.next())) is not None:
            part = field(message, "message", dict) if is_chat else message
            piece = field(part, "content" if is_chat else "response", str)
            yield relay(piece, message.get("logprobs"))
            if message.get("done"):
                return _ending(message, size)
            count += 1
            if has_enough():
                yield from messages.close()
                return Ending("length", 0, count)
            repeats = repeats + 1 if piece.strip() == previous else 1
            previous = piece.strip()
        # Ollama gives up on a token that keeps coming by ending the stream with no last message.
        if repeats < _REPEATS_BEFORE_GIVING_UP:
            raise self.connection.broke_off()
        return Ending("length", 0, count)


def _starts_freely(reply: ReplyFormat) -> bool:
    return not reply.must_call and bool(reply.tools or not reply.output)


def _formats_in(request: Request) -> list[Compiled[Any]]:
    """The constraints that may have to be sent."""
    if not (reply := request.reply) or not _starts_freely(reply):
        return [request.constraint]
    return [_bound(it, request) for it in (reply.calls, reply.answer)] if reply.tools else []


def _bound(constraint: Compiled[Any], request: Request) -> Compiled[Any]:
    """A part of the request's constraint, with the same source."""
    source = request.constraint.source
    return constraint.in_locale(source.locale).bind(source.text) if source else constraint


def _key(request: Request) -> str | None:
    """A format can take no space before its value, so here the model writes the frame itself."""
    return KEY if request.frame.is_object else None


def _logprobs(request: Request) -> Json:
    is_wanted = request.settings.tuning.logprobs
    return {"logprobs": True, "top_logprobs": CANDIDATES} if is_wanted else {}


def _ending(message: Json, context_size: int | None) -> Ending:
    prompt_tokens, count = message.get("prompt_eval_count", 0), message.get("eval_count", 0)
    if context_size and prompt_tokens + count > context_size:
        return _Overflow("length", prompt_tokens, count)
    if message.get("done_reason") == "length":
        return Ending("length", prompt_tokens, count)
    return Ending("stop", prompt_tokens, max(count - 1, 0))  # Ollama counts the end token.


def _resolve_host(host: str | None) -> httpx.URL:
    """Read an address as Ollama does: every part is optional, and a scheme implies its own port."""
    if host is None:
        host = ollama_variable("OLLAMA_HOST")
    if isinstance(host, str) and "://" not in host:
        address, slash, path = host.strip().partition("/")
        if address.count(":") > 1 and "[" not in address and "@" not in address:
            address = f"[{address}]"
        if not address or address.startswith(":"):
            address = f"127.0.0.1{address}"
        if not re.search(r":\d+$", address):
            address = f"{address}:{_DEFAULT_PORT}"
        host = address + slash + path
    url = parse_url(host)
    # The variable also tells the server where to listen, and "everywhere" is no place to call.
    return url.copy_with(host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(url.host, url.host))


class _CallDetector:
    """Tells from the start of a free reply whether the model is calling a tool.

    No `format` says "text, or else a call". So the model starts with none, and if it begins a call,
    it is stopped and asked again with the format of the calls.
    """

    def __init__(self, reply: ReplyFormat) -> None:
        self._reply = reply
        self._enough = _BEFORE_NAME + max(map(len, reply.tools), default=0)
        self.text = ""

    def add(self, more: str) -> str:
        """The text that is now known to be prose, which needs no second request."""
        shown = self.text if self.is_prose else ""
        self.text = (self.text + more).lstrip() if self._reply.tools else self.text + more
        return self.text[len(shown) :] if self.is_prose else ""

    @property
    def is_prose(self) -> bool:
        reply = self._reply
        return not reply.output and (not reply.tools or bool(re.match(PROSE, self.text[:2])))

    @property
    def is_call(self) -> bool:
        names = "|".join(map(re.escape, self._reply.tools))
        return not self.is_prose and bool(re.match(rf"(?s)[{{<\[`].*\b({names})\b", self.text))

    def needs_format(self) -> bool:
        """Whether enough has been seen to ask again."""
        return not self.is_prose and (self.is_call or len(self.text) > self._enough)
