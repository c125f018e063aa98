"""`LlamaServer`: a model behind llama.cpp's HTTP server, held to a GBNF grammar."""

import re
import secrets
from contextlib import closing
from functools import cached_property, lru_cache, partial
from threading import Lock
from typing import Any

from llamarail._backends.base import Ending, Events, Piece
from llamarail._backends.http import DEFAULT_TIMEOUT, Connection, Json, parse_url
from llamarail._backends.remote import RemoteBackend, sampling, think_then_answer, token_limit
from llamarail._backends.request import Request
from llamarail._chat.thinking import opening_marker
from llamarail._constraint import Constraint
from llamarail._errors import BackendError, ConstraintError
from llamarail._export.gbnf.writer import write_gbnf
from llamarail._grammar import charset
from llamarail._grammar.charset import Ranges
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.nodes import NOTHING, Expr
from llamarail._grammar.rewrite import restrict

# Text, in which the server reads special tokens, mixed with token ids. It starts and ends in text.
Chat = list[Any]

_FIRST_CHECK = 64
# An empty list would leave the server's own stop strings in force. No grammar matches NUL.
_NO_STOP = ["\0"]
# The bytes that some vocabularies have no token for, and the characters that need each one.
_RARE_BYTES = {
    **{byte: (byte, byte) for byte in (*range(1, 32), 127) if chr(byte) not in "\t\n\r"},
    **{0xF0 + n: (n << 18, min(((n + 1) << 18) - 1, 0x10FFFF)) for n in range(1, 5)},
}
# An export can take seconds, so threads that start together wait for the first one's result.
_exporting = Lock()


class LlamaServer(RemoteBackend):
    """A model served by llama.cpp's `llama-server`. Threads may share one.

    `timeout` is the longest silence to wait through, in seconds, or None to wait for ever.
    """

    def __init__(
        self, url: str, *, api_key: str | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> None:
        base = parse_url(url)
        # People paste the URL that OpenAI clients take.
        base = base.copy_with(path=base.path.rstrip("/").removesuffix("/v1"))
        self._connection = Connection("llama-server", base, timeout, api_key)

    def __repr__(self) -> str:
        return f"LlamaServer({self.url!r})"

    def _slots(self) -> int:
        """How many requests the server works on at once."""
        slots: int = self._connection.field(self._connection.fetch("/props"), "total_slots", int)
        return max(slots, 1)

    def _write(self, request: Request) -> Events:
        unwritable = self._unwritable
        with _exporting:
            grammar = _gbnf(request.constraint._definition.grammar, unwritable)
        # The chat endpoint would parse the reply, and can mistake an answer for thoughts.
        chat = self._render(request)
        think, answer = partial(self._think, request, chat), partial(self._answer, request, chat)
        yield from think_then_answer(chat[-1], request.settings, think, partial(answer, grammar))

    @cached_property
    def _unwritable(self) -> Ranges:
        """The characters that the model has no tokens for. Requiring one would kill the server."""
        probe = "".join(chr(first) for first, _ in _RARE_BYTES.values())
        reply = self._connection.fetch("/tokenize", {"content": probe, "with_pieces": True})
        written: set[int] = set()
        for token in self._connection.field(reply, "tokens", list):
            piece = token["piece"]  # It is a list of bytes where it is not whole characters.
            written.update(piece.encode() if isinstance(piece, str) else piece)
        return charset.merged(span for byte, span in _RARE_BYTES.items() if byte not in written)

    def _render(self, request: Request) -> Chat:
        """Apply the chat template. A message that spells a special token stays text."""
        messages = [dict(message) for message in request.messages]
        stand_in = secrets.token_hex(16)
        plain_tokens: list[list[int]] = []
        for message in messages:
            if tokens := self._tokens_if_misread(message["content"]):
                message["content"] = f"{stand_in}{len(plain_tokens)}{stand_in}"
                plain_tokens.append(tokens)
        variables = {"enable_thinking": request.settings.thinks}
        body = {"messages": messages, "chat_template_kwargs": variables}
        reply = self._connection.fetch("/apply-template", body)
        first, *rest = re.split(stand_in, self._connection.field(reply, "prompt", str))
        chat: Chat = [first]
        for number, text in zip(rest[::2], rest[1::2], strict=True):
            chat += [*plain_tokens[int(number)], text]
        return chat

    def _tokens_if_misread(self, text: str) -> list[int] | None:
        if "<" not in text and "[" not in text:
            return None
        plain = self._tokenize(text, parse_special=False)
        return None if plain == self._tokenize(text, parse_special=True) else plain

    def _tokenize(self, text: str, *, parse_special: bool) -> list[int]:
        body = {"content": text, "parse_special": parse_special}
        return list(
            self._connection.field(self._connection.fetch("/tokenize", body), "tokens", list)
        )

    def _spell(self, tokens: list[int]) -> str:
        reply = self._connection.fetch("/detokenize", {"tokens": tokens})
        return str(self._connection.field(reply, "content", str))

    def _think(self, request: Request, chat: Chat, written: str, limit: int | None) -> Events:
        end = request.settings.thinking_end
        # A marker that is a control token prints only if it is preserved.
        markers = [marker for marker in (opening_marker(end), end) if marker]
        fields = {"grammar": "", "stop": [end], "preserved_tokens": markers}
        return self._complete(request, chat, written, limit, fields)

    def _answer(
        self, request: Request, chat: Chat, grammar: str, written: str, limit: int | None
    ) -> Events:
        # The server counts the end token, and max_tokens does not.
        fields = {
            "grammar": grammar,
            "stop": _NO_STOP,
            "n_predict": token_limit(limit and limit + 1),
        }
        text, next_check = "", _FIRST_CHECK
        with closing(self._complete(request, chat, written, limit, fields)) as events:
            for event in events:
                if isinstance(event, Piece):
                    text += event.text
                    if len(text) >= next_check:
                        self._check_grammar_holds(request.constraint, text)
                        next_check *= 4
                yield event

    def _check_grammar_holds(self, constraint: Constraint[Any], text: str) -> None:
        """A server that cannot load a grammar writes freely, perhaps until the context is full."""
        mismatch = constraint._mismatch(text)
        if mismatch and mismatch.position < len(text):
            raise BackendError(
                f"{self._connection.name} is not keeping to the grammar ({mismatch}); "
                "its log may say why"
            )

    def _complete(
        self, request: Request, chat: Chat, written: str, limit: int | None, fields: Json
    ) -> Events:
        prompt = [*chat[:-1], chat[-1] + written]
        body = {
            "prompt": prompt if len(prompt) > 1 else prompt[0],
            "stream": True,
            "n_predict": token_limit(limit),
            # Left on by the server's own flags, this kills it when the grammar ends.
            "ignore_eos": False,
            **sampling(request.settings),
            **fields,
        }
        field = self._connection.field
        # Only the next message tells whether a token was the end token, which is not text.
        held: Json | None = None
        with closing(self._connection.events("/completion", body)) as messages:
            for message in messages:
                count = field(message, "tokens_predicted", int)
                is_last = field(message, "stop", bool)
                if message.get("stop_type") == "eos":
                    count -= 1
                elif is_last and limit is not None:
                    count = min(count, limit)
                if held and held["tokens_predicted"] <= count:
                    yield Piece(self._text(held, constrained=bool(body["grammar"])))
                held = message
                if is_last:
                    is_cut = message.get("stop_type") == "limit"
                    prompt_tokens = field(message, "tokens_evaluated", int)
                    yield Ending("length" if is_cut else "stop", prompt_tokens, count)
                    return
        raise self._connection.broke_off()

    def _text(self, message: Json, *, constrained: bool) -> str:
        text: str = self._connection.field(message, "content", str)
        # A control token prints nothing, yet the grammar has taken its spelling as text.
        if constrained and not text and message.get("tokens"):
            return self._spell(message["tokens"])
        return text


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
