"""Keeps several requests in flight, and gives their results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# How many finished rows may wait behind a slow one before the workers pause.
BACKLOG = 1024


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
