"""Keeps several requests in flight, and sends again those that meet a passing fault."""

import random
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Event, Lock, Semaphore, Thread
from typing import TypeVar

from llamarail._backends.http import OutageError, TransientError
from llamarail._cli.console import say

T = TypeVar("T")
R = TypeVar("R")

# How many finished rows may wait behind a slow one before the workers pause.
BACKLOG = 1024
FIRST_DELAY = 0.5
LONGEST_DELAY = 30.0
# A fault that is not an outage may well be the row's own, so it is given up sooner.
_RETRIES_OF_ONE_ROW = 3


def map_in_order(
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
            while results and (results[0].done() or len(results) >= BACKLOG + workers):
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


class Retrier:
    """Retries with exponential back-off, and reports a spell of trouble once for all threads."""

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._cancelled = Event()
        self._lock = Lock()
        self._is_troubled = False

    def call(self, request: Callable[[], R]) -> R:
        delay = FIRST_DELAY
        outages = faults = 0
        while True:
            try:
                result = request()
            except TransientError as error:
                outages += isinstance(error, OutageError)
                faults += not isinstance(error, OutageError)
                if outages > self._retries or faults > min(self._retries, _RETRIES_OF_ONE_ROW):
                    raise
                self._report(error)
                # The jitter keeps the threads from all coming back at the same moment.
                if self._cancelled.wait(delay * random.uniform(0.75, 1.25)):
                    raise
                delay = min(2 * delay, LONGEST_DELAY)
            else:
                self._is_troubled = False
                return result

    def cancel(self) -> None:
        self._cancelled.set()

    def _report(self, error: TransientError) -> None:
        with self._lock:
            if not self._is_troubled and not self._cancelled.is_set():
                say(f"warning: {error}; trying again")
            self._is_troubled = True
