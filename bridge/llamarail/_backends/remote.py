"""What the HTTP back ends share: requests side by side, and thoughts ahead of an answer."""

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import TypeVar

from llamarail._backends.base import Backend
from llamarail._backends.drivers import Compute
from llamarail._backends.http import Connection, Json, StatusError
from llamarail._backends.renormalizing import Renormalizer
from llamarail._chat.description import Frame
from llamarail._chat.flow import Flow
from llamarail._chat.messages import images_in
from llamarail._chat.template import NoVisionError, RenderedChat, TemplateError
from llamarail._decode.loops import LoopDetector, loop_message
from llamarail._decode.thinking import ThinkingMarkers, ThoughtFilter
from llamarail._errors import TruncatedError
from llamarail._tasks.flows import Run, TaskFlow
from llamarail._tasks.request import Request
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import Settings
from llamarail._tasks.transcript import Ending, Event, Events, Piece

T = TypeVar("T")
R = TypeVar("R")
# Turns the text of a streamed message into the piece to pass on.
Relay = Callable[[str], Piece]

# Both servers name these as `Settings` does.
SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repeat_penalty", "seed")
PENALTIES = ("frequency_penalty", "presence_penalty")
# Both servers read this as "until the context is full".
_NO_LIMIT = -1
# How many finished rows may wait behind a slow one before the workers pause.
_BACKLOG = 1024


class RemoteBackend(Backend):
    _runtime: "RemoteRuntime"

    @property
    def url(self) -> str:
        """The server's base URL."""
        return self._runtime.connection.url


class RemoteRuntime(Runtime):
    """A subclass writes its protocol as flows, which yield I/O requests and pieces of text."""

    connection: Connection
    # How many requests of a batch to keep in flight, if not as many as `slots` says.
    batch_width: int | None = None

    def close(self) -> None:
        self.connection.close()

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

    @abstractmethod
    def _blindness(self) -> Flow[str | None]:
        """As `why_blind`."""

    def why_blind(self) -> str | None:
        return self._result_of(self._blindness())

    def _check_vision(self, request: Request) -> Flow[None]:
        if images_in(request.messages) and (remedy := (yield from self._blindness())):
            raise NoVisionError(f"the chat has an image, and {remedy}")

    def render(self, request: Request) -> RenderedChat:
        return self._result_of(self._prompt(request))

    def write(self, request: Request, *, is_streamed: bool) -> Events:
        return self.connection.run(_then_yield(self._generate(request)))

    def awrite(self, request: Request, *, is_streamed: bool) -> AsyncGenerator[Event, None]:
        return self.connection.arun(_then_yield(self._generate(request)))

    def run_together(self, flows: Iterable[TaskFlow[T]]) -> Generator[T | Exception, None, None]:
        workers = self.width()
        # Flows inside flows have threads of their own, so this keeps the requests to that number.
        in_flight, was_abandoned = threading.Semaphore(workers), threading.Event()

        def write(request: Request) -> Events:
            with in_flight, closing(self.write(request, is_streamed=False)) as events:
                yield from takewhile(lambda _: not was_abandoned.is_set(), events)

        def run(flows: Iterable[TaskFlow[T]]) -> Generator[T | Exception, None, None]:
            return _map_in_order(lambda flow: Run(flow).finish(write, run).outcome, flows, workers)

        try:
            yield from run(flows)
        finally:
            was_abandoned.set()

    def width(self) -> int:
        return self.batch_width or self.slots()

    @abstractmethod
    def slots(self) -> int:
        """How many requests the server runs at once."""

    def _result_of(self, flow: Flow[T]) -> T:
        result: T
        (result,) = self.connection.run(_then_yield(flow))
        return result

    def _think_then_answer(self, request: Request) -> Flow[Ending]:
        """A server's grammar applies from the first token, so thoughts cannot share its request."""
        # The reply is checked as it comes, perhaps on an event loop, so compile for that now.
        yield Compute(lambda: request.writable.mismatch(""))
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


def renormalizer_for(
    request: Request, decode: Callable[[str], str] | None = None
) -> Flow[Renormalizer | None]:
    if not request.settings.tuning.logprobs:
        return None
    renormalizer: Renormalizer = yield Compute(partial(Renormalizer, request, decode))
    return renormalizer


class FrameCount:
    """Counts an answer's tokens without those of its frame, which a server counts too."""

    def __init__(self, frame: Frame, limit: int | None) -> None:
        self._closing, self._lead = frame.closing, frame.lead
        self._limit = limit if frame.closing else None
        self._counted = self._before = self._after = 0
        self._was_cut = False

    def add(self, piece: str) -> str:
        """One token's text, or "" if it is past the limit."""
        if not self._counted and piece in ("", self._lead):
            self._before += 1
        elif piece in self._closing:
            self._after += 1
        else:  # What looked like the closing was part of the answer.
            self._counted, self._after = self._counted + self._after + 1, 0
            self._was_cut = self._limit is not None and self._counted > self._limit
        return "" if self._was_cut else piece

    def corrected(self, ending: Ending) -> Ending:
        if self._limit is not None and self._was_cut:
            return replace(ending, reason="length", completion_tokens=self._limit)
        spare = self._before + self._after if self._closing else 0
        return replace(ending, completion_tokens=max(ending.completion_tokens - spare, 0))


def check_for_loop(loops: LoopDetector | None, text: str) -> None:
    if loops and loops.finds_loop(text.encode()):
        raise TruncatedError(loop_message(loops.cycle or ""), text)


def sampling(settings: Settings) -> Json:
    given = {name: value for name in SAMPLING if (value := getattr(settings, name)) is not None}
    return given | {name: value for name in PENALTIES if (value := getattr(settings.tuning, name))}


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
    return replace(chat, thinking=None).followed_by(thoughts + thinking.closing)


def _then_yield(flow: Flow[object]) -> Flow[None]:
    yield (yield from flow)


def _map_in_order(
    work: Callable[[T], R], items: Iterable[T], workers: int
) -> Generator[R, None, None]:
    """`map` on threads. Unlike an executor's, it reads `items` lazily and can be left at once."""
    if workers == 1:
        yield from map(work, items)
        return
    jobs: SimpleQueue[tuple[T, Future[R]] | None] = SimpleQueue()
    idle = Semaphore(workers)

    def serve() -> None:
        while job := jobs.get():
            item, result = job
            try:
                result.set_result(work(item))
            except BaseException as error:
                result.set_exception(error)
            idle.release()

    results: deque[Future[R]] = deque()
    threads = 0
    try:
        for item in items:
            idle.acquire()
            while results and (results[0].done() or len(results) >= _BACKLOG + workers):
                yield results.popleft().result()
            if threads < workers:
                Thread(target=serve, daemon=True).start()
                threads += 1
            results.append(Future())
            jobs.put((item, results[-1]))
        while results:
            yield results.popleft().result()
    finally:
        for _ in range(threads):
            jobs.put(None)
