"""What the HTTP back ends share: thinking freely in one request, then answering in another."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import takewhile
from threading import Event
from typing import Any, TypeVar

from llamarail._backends.base import Backend
from llamarail._backends.drivers import Compute
from llamarail._backends.http import Connection, Json, StatusError
from llamarail._backends.request import Request
from llamarail._backends.results import Completion
from llamarail._backends.transcript import Ending, Events, Piece, completion_of
from llamarail._backends.workers import map_in_order
from llamarail._chat.flow import Flow
from llamarail._chat.template import RenderedChat, TemplateError
from llamarail._decode.loops import LoopDetector, loop_message
from llamarail._decode.settings import Settings
from llamarail._decode.thinking import ThinkingMarkers, ThoughtFilter
from llamarail._errors import TruncatedError

T = TypeVar("T")
# Turns the text of a streamed message into the piece to pass on.
Relay = Callable[[str], Piece]

# Both servers name these as `Settings` does.
SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repeat_penalty", "seed")
# Both servers read this as "until the context is full".
_NO_LIMIT = -1


class RemoteBackend(Backend):
    """A subclass writes its protocol as flows, which yield I/O requests and pieces of text."""

    _connection: Connection

    @property
    def url(self) -> str:
        """The server's base URL."""
        return self._connection.url

    def close(self) -> None:
        self._connection.close()

    @abstractmethod
    def _prompt(self, request: Request) -> Flow[RenderedChat]: ...

    @abstractmethod
    def _generate(self, request: Request) -> Flow[Ending]: ...

    @abstractmethod
    def _think(
        self, request: Request, chat: RenderedChat, limit: int | None, relay: Relay
    ) -> Flow[Ending]:
        """Write freely up to the end marker, and leave that out."""

    @abstractmethod
    def _answer(self, request: Request, chat: RenderedChat, limit: int | None) -> Flow[Ending]: ...

    def _render(self, request: Request) -> str:
        return self._result_of(self._prompt(request)).text

    def _write(self, request: Request, *, is_streamed: bool) -> Events:
        return self._connection.run(_then_yield(self._generate(request)))

    def _awrite(
        self, request: Request, *, is_streamed: bool
    ) -> AsyncGenerator[Piece | Ending, None]:
        return self._connection.arun(_then_yield(self._generate(request)))

    def _batch(
        self, items: Iterable[Request | T]
    ) -> Generator[Completion[Any] | Exception | T, None, None]:
        was_abandoned = Event()

        def outcome(item: Request | T) -> Completion[Any] | Exception | T:
            if not isinstance(item, Request):
                return item
            try:
                with closing(self._write(item, is_streamed=False)) as events:
                    wanted = takewhile(lambda _: not was_abandoned.is_set(), events)
                    return completion_of(item, wanted, stacklevel=1)
            except Exception as error:
                return outcome(again) if (again := item.retry(error)) else error

        try:
            yield from map_in_order(outcome, items, self._slots())
        finally:
            was_abandoned.set()

    @abstractmethod
    def _slots(self) -> int:
        """How many requests of a batch to keep in flight."""

    def _result_of(self, flow: Flow[T]) -> T:
        result: T
        (result,) = self._connection.run(_then_yield(flow))
        return result

    def _think_then_answer(self, request: Request) -> Flow[Ending]:
        """A server's grammar applies from the first token, so thoughts cannot share its request."""
        # The reply is checked as it comes, perhaps on an event loop, so compile for that now.
        yield Compute(lambda: request.constraint._mismatch(""))
        chat = yield from self._prompt(request)
        budget, max_tokens = request.settings.thinking_budget, request.settings.max_tokens
        if not chat.thinking:
            return (yield from self._answer(request, chat, max_tokens))
        if budget == 0:
            return (yield from self._answer(request, _after("", chat, chat.thinking), max_tokens))

        thoughts, written = ThoughtFilter(chat.thinking), []

        def relay(text: str) -> Piece:
            written.append(text)
            return Piece(thoughts.add(text), is_thought=True)

        limit = min((count for count in (budget, max_tokens) if count is not None), default=None)
        first = yield from self._think(request, chat, limit, relay)
        yield Piece(thoughts.flush(), is_thought=True)
        used = first.completion_tokens
        ran_out = first.reason == "length" and (budget is None or used < budget)
        if ran_out or (max_tokens is not None and used >= max_tokens):
            return replace(first, reason="length")
        chat = _after("".join(written), chat, chat.thinking)
        last = yield from self._answer(request, chat, max_tokens and max_tokens - used)
        total = used + last.completion_tokens
        return replace(last, prompt_tokens=first.prompt_tokens, completion_tokens=total)


def check_for_loop(loops: LoopDetector | None, text: str) -> None:
    if loops and loops.finds_loop(text.encode()):
        raise TruncatedError(loop_message(loops.cycle or ""), text)


def sampling(settings: Settings) -> Json:
    return {name: value for name in SAMPLING if (value := getattr(settings, name)) is not None}


def token_limit(limit: int | None) -> int:
    return _NO_LIMIT if limit is None else limit


@contextmanager
def template_refusals() -> Iterator[None]:
    """A server answers 400 or 500 when its template raises an error."""
    try:
        yield
    except StatusError as error:
        if error.status not in (400, 500):
            raise
        raise TemplateError(str(error)) from error


def _after(thoughts: str, chat: RenderedChat, thinking: ThinkingMarkers) -> RenderedChat:
    """The prompt for the answer that follows these thoughts."""
    if thinking.closing.startswith("\n"):
        thoughts = thoughts.removesuffix("\n")
    return RenderedChat(chat.pieces).followed_by(thoughts + thinking.closing)


def _then_yield(flow: Flow[object]) -> Flow[None]:
    yield (yield from flow)
