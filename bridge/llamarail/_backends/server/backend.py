"""`LlamaServer`: a model behind llama.cpp's HTTP server, held to a GBNF grammar."""

from dataclasses import replace
from functools import lru_cache, partial
from pathlib import PureWindowsPath
from threading import Lock
from typing import Any

from llamarail._backends.drivers import Compute
from llamarail._backends.http import DEFAULT_TIMEOUT, Json, TransientError
from llamarail._backends.remote import (
    FrameCount,
    Relay,
    RemoteBackend,
    RemoteRuntime,
    check_for_loop,
    renormalizer_for,
    sampling,
    token_limit,
)
from llamarail._backends.renormalizing import CANDIDATES, Renormalizer
from llamarail._backends.server.connection import ServerConnection
from llamarail._backends.server.room import Claim, Room
from llamarail._backends.server.template import ServerTemplate
from llamarail._chat.calls.support import ToolSupport
from llamarail._chat.flow import Flow
from llamarail._chat.messages import Message
from llamarail._chat.template import RenderedChat
from llamarail._compiled import Compiled
from llamarail._errors import BackendError, ConstraintError
from llamarail._export.gbnf.writer import write_gbnf
from llamarail._grammar import charset
from llamarail._grammar.charset import Ranges
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.nodes import NOTHING, Expr
from llamarail._grammar.rewrite import restrict
from llamarail._grammar.tokens import Token
from llamarail._tasks.request import Request
from llamarail._tasks.transcript import Ending, Piece, Restart

# After so many characters, and then ever more rarely, the text is checked against the grammar.
_FIRST_CHECK = 64
# An empty list would leave the server's own stop strings in force. No grammar matches NUL.
_NO_STOP = ["\0"]
# The bytes that some vocabularies have no token for, and the characters that need each one.
_RARE_BYTES = {
    **{byte: (byte, byte) for byte in (*range(1, 32), 127) if chr(byte) not in "\t\n\r"},
    **{0xF0 + n: (n << 18, min(((n + 1) << 18) - 1, 0x10FFFF)) for n in range(1, 5)},
}
# A guess, since the server cannot be asked.
_TOKENS_OF_AN_IMAGE = 1024
# What the server says to all its requests when they have outgrown a shared context.
_CROWDED = "Context size has been exceeded"
# An export can take seconds, so threads that start together wait for the first one's result.
_exporting = Lock()


class LlamaServer(RemoteBackend):
    """A model served by llama.cpp's `llama-server`. Threads may share one.

    `timeout` is the longest silence to wait through, in seconds, or None to wait for ever. For a
    router of several models, end the URL in `?model=NAME`.
    """

    def __init__(
        self, url: str, *, api_key: str | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> None:
        super().__init__(ServerRuntime(ServerConnection(url, timeout, api_key)))

    def __repr__(self) -> str:
        return f"LlamaServer({self.url!r})"


class ServerRuntime(RemoteRuntime):
    name = "LlamaServer"
    connection: ServerConnection

    def __init__(self, connection: ServerConnection) -> None:
        self.connection = connection
        self._template = ServerTemplate(connection)
        self._unwritable: Ranges | None = None
        self._rooms: dict[tuple[int, int], Room] = {}

    def identity(self) -> list[str]:
        properties = self._result_of(self.connection.properties(afresh=True))
        file = PureWindowsPath(properties.get("model_path", ""))  # It takes either separator.
        return [file.name, properties.get("chat_template", "")]

    def slots(self) -> int:
        properties = self._result_of(self.connection.properties(afresh=True))
        slots: int = self.connection.field(properties, "total_slots", int)
        return max(slots, 1)

    def _room(self) -> Flow[Room]:
        """One for each size of server, as it may be started again with other flags."""
        room = Room((yield from self.connection.properties()))
        return self._rooms.setdefault((room.size, room.slots), room)

    def _prompt(self, request: Request) -> Flow[RenderedChat]:
        yield from self.connection.properties()
        yield from self._check_vision(request)
        variables = dict(request.settings.tuning.chat_template_kwargs)
        texts = [*request.messages, *request.offer.definitions, variables]
        escaper = yield from self._template.escaper(texts)
        return (yield from request.rendered(self._template, escaper))

    def _blindness(self) -> Flow[str | None]:
        for afresh in (False, True):  # It may have been started again, with a projector.
            properties = yield from self.connection.properties(afresh=afresh)
            if (properties.get("modalities") or {}).get("vision"):
                return None
        return f"{self.connection.name} cannot see: start it with a vision model and --mmproj"

    def tool_support(self) -> ToolSupport | None:
        def render(messages: list[Message], tools: list[Json]) -> str:
            return self._result_of(self._template.with_tools(messages, tools))

        return self._result_of(self._template.tool_support(render))

    def _generate(self, request: Request) -> Flow[Ending]:
        # The chat endpoint would parse the reply, and can mistake an answer for thoughts.
        room = yield from self._room()
        yield from self._grammar(request)  # Refuse before anything is generated.
        if request.settings.tuning.logit_bias:  # The server would skip a token that it lacks.
            meta = self.connection.field((yield from self.connection.card()), "meta", dict)
            request.settings.tuning.check_tokens(self.connection.field(meta, "n_vocab", int))
        try:
            return (yield from self._think_then_answer(request))
        except TransientError as error:
            if _CROWDED not in str(error):
                raise
            crowding = error
        with room.one_at_a_time():
            yield Restart(crowding)
            return (yield from self._think_then_answer(request))

    def _grammar(self, request: Request) -> Flow[str]:
        if self._unwritable is None:
            self._unwritable = yield from self._find_unwritable()
        for token in request.constraint.tokens:
            yield from self._check_token(token)
        grammar = request.writable.grammar
        text: str = yield Compute(partial(_export_once, grammar, self._unwritable))
        return text

    def _check_token(self, token: Token) -> Flow[None]:
        """Refuse a bad token rule now: the server would drop the grammar and write freely."""
        if token.ids:
            raise ConstraintError(f"llama-server takes token rules only by name, not as {token}")
        reply = yield from self.connection.fetch("/tokenize", {"content": token.name})
        if len(self.connection.field(reply, "tokens", list)) != 1:
            raise ConstraintError(f"{token.name} is not a single token of this vocabulary")
        if not token.is_negated and token.name == (yield from self._template.end_marker()):
            raise ConstraintError(f"{token} ends a generation, so no grammar can hold it")

    def _find_unwritable(self) -> Flow[Ranges]:
        """The characters that the model has no tokens for. Requiring one would kill the server."""
        probe = "".join(chr(first) for first, _ in _RARE_BYTES.values())
        body = {"content": probe, "with_pieces": True}
        reply = yield from self.connection.fetch("/tokenize", body)
        written: set[int] = set()
        for token in self.connection.field(reply, "tokens", list):
            piece = token["piece"]  # It is a list of bytes where it is not whole characters.
            written.update(piece.encode() if isinstance(piece, str) else piece)
        return charset.merged(span for byte, span in _RARE_BYTES.items() if byte not in written)

    def _think(
        self, request: Request, chat: RenderedChat, limit: int | None, relay: Relay
    ) -> Flow[Ending]:
        assert chat.thinking
        # A marker that is a control token prints only if it is preserved.
        markers = [
            marker for marker in (chat.thinking.opening.strip(), chat.thinking.end) if marker
        ]
        fields = {"grammar": "", "stop": [chat.thinking.end], "preserved_tokens": markers}
        return self._complete(request, chat, limit, fields, relay)

    def _answer(self, request: Request, chat: RenderedChat, limit: int | None) -> Flow[Ending]:
        frame = request.frame
        # The server counts the end token and those of the frame, and max_tokens does not.
        most = limit and limit + len(frame.lead + frame.closing)
        fields = {
            "grammar": (yield from self._grammar(request)),
            "stop": _NO_STOP,
            "n_predict": token_limit(most and most + 1),
        }
        markers = yield from self._template.user_defined_markers()
        if barred := {it: False for it in markers if not request.may_write(markers[it])}:
            fields["logit_bias"] = list({**request.settings.tuning.logit_bias, **barred}.items())
        if renormalizer := (yield from renormalizer_for(request)):
            fields |= {"n_probs": CANDIDATES, "post_sampling_probs": False}
        text, next_check, loops = "", _FIRST_CHECK, request.loop_detector()
        count = FrameCount(frame, limit)

        def relay(more: str) -> Piece:
            nonlocal text, next_check
            text += more
            check_for_loop(loops, text)
            if len(text) >= next_check:
                self._check_grammar_holds(request.writable, text)
                next_check *= 4
            return Piece(count.add(more))

        ending = yield from self._complete(request, chat, most, fields, relay, renormalizer)
        return count.corrected(ending)

    def _check_grammar_holds(self, constraint: Compiled[Any], text: str) -> None:
        """A server that cannot load a grammar writes freely, perhaps until the context is full."""
        mismatch = constraint.mismatch(text)
        if mismatch and mismatch.position < len(text) and not mismatch.is_repeat:
            raise BackendError(
                f"{self.connection.name} is not keeping to the grammar ({mismatch}); "
                "its log may say why"
            )

    def _complete(
        self,
        request: Request,
        chat: RenderedChat,
        limit: int | None,
        fields: Json,
        relay: Relay,
        renormalizer: Renormalizer | None = None,
    ) -> Flow[Ending]:
        biases = request.settings.tuning.logit_bias
        body = {
            "prompt": (yield from self._template.prompt(chat)),
            "stream": True,
            "n_predict": token_limit(limit),
            # Left on by the server's own flags, this kills it when the grammar ends.
            "ignore_eos": False,
            **sampling(request.settings),
            **({"logit_bias": list(biases.items())} if biases else {}),
            **fields,
        }
        room = yield from self._room()
        with room.claiming((yield from self._likely_tokens(chat, limit, room))) as claim:
            yield from room.turn_of(claim)
            ending = yield from self._read(body, limit, relay, renormalizer, claim)
        room.note_answer(ending.completion_tokens)
        return ending

    def _likely_tokens(self, chat: RenderedChat, limit: int | None, room: Room) -> Flow[int]:
        others = room.likely_answer(limit) + _TOKENS_OF_AN_IMAGE * len(chat.images)
        most = len(chat.text.encode()) + others  # A token has at least one byte.
        if not room.is_shared or most * room.slots <= room.size:
            return most
        return (yield from self._template.count(chat)) + others

    def _read(
        self,
        body: Json,
        limit: int | None,
        relay: Relay,
        renormalizer: Renormalizer | None,
        claim: Claim,
    ) -> Flow[Ending]:
        def weighed(piece: Piece, text: str, message: Json) -> Piece:
            piece = replace(piece, prompt_tokens=message.get("tokens_evaluated", 0))
            logprobs = message.get("completion_probabilities")
            return renormalizer.weighed(piece, text, logprobs) if renormalizer else piece

        field = self.connection.field
        # Only the next message tells whether a token was the end token, which is not text.
        held: Json | None = None
        messages = yield from self.connection.stream("/completion", body)
        while (message := (yield from messages.next())) is not None:
            count = field(message, "tokens_predicted", int)
            is_last = field(message, "stop", bool)
            if message.get("stop_type") == "eos":
                count -= 1
            elif is_last and limit is not None:
                count = min(count, limit)
            if held and held["tokens_predicted"] <= count:
                text = yield from self._text(held, constrained=bool(body["grammar"]))
                with claim.paused():
                    yield weighed(relay(text), text, held)
            elif held and renormalizer and message.get("stop_type") == "eos":
                yield weighed(Piece(""), "", held)
            held = message
            if is_last:
                is_cut = message.get("stop_type") == "limit"
                prompt_tokens = field(message, "tokens_evaluated", int)
                return Ending("length" if is_cut else "stop", prompt_tokens, count)
        raise self.connection.broke_off()

    def _text(self, message: Json, *, constrained: bool) -> Flow[str]:
        text: str = self.connection.field(message, "content", str)
        # A control token prints nothing, yet the grammar has taken its spelling as text.
        if constrained and not text and message.get("tokens"):
            reply = yield from self.connection.fetch("/detokenize", {"tokens": message["tokens"]})
            text = self.connection.field(reply, "content", str)
        return text


def _export_once(grammar: Expr, unwritable: Ranges) -> str:
    with _exporting:
        return _gbnf(grammar, unwritable)


@lru_cache(maxsize=16)
def _gbnf(grammar: Expr, unwritable: Ranges) -> str:
    if unwritable:
        with bounded_work():
            grammar = restrict(grammar, charset.complement(unwritable))
        if grammar is NOTHING:
            raise ConstraintError(
                "the constraint needs a character that the model has no token for"
            )
    return write_gbnf(grammar)
