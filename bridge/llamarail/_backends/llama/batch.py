"""Keeps the scheduler's slots full from a list of requests, and gives the results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

from llamarail._backends.llama.job import Job
from llamarail._backends.llama.reader import Reader
from llamarail._backends.llama.runner import Runner
from llamarail._backends.request import Request
from llamarail._backends.results import Completion
from llamarail._backends.transcript import completion_of

T = TypeVar("T")

# So many rows for each slot may wait behind a slow one before slots are left idle.
_READ_AHEAD = 16


def run_batch(
    items: Iterable[Request | T], runner: Runner, prepare: Callable[[Request], Reader]
) -> Generator[Completion[Any] | Exception | T, None, None]:
    """It uses no threads, so a batch is split into the same steps on every run."""
    parallel = runner.scheduler.parallel
    rows: deque[Reader | Exception | T] = deque()
    jobs: list[Job] = []

    def start(request: Request) -> Reader | Exception:
        try:
            reader = prepare(request)
        except Exception as error:
            return error
        runner.scheduler.submit(reader.job)
        jobs.append(reader.job)
        return reader

    def finished(*, has_more: bool) -> Generator[Completion[Any] | Exception | T, None, None]:
        """The rows that are ready, until there is room for another or none is left."""
        while rows:
            jobs[:] = [job for job in jobs if not job.is_over]
            if not isinstance(rows[0], Reader) or rows[0].job not in jobs:
                outcome = _outcome(row := rows.popleft())
                if isinstance(row, Reader) and (again := row.request.retry(outcome)):
                    rows.appendleft(start(again))
                else:
                    yield outcome
            elif has_more and len(jobs) < parallel and len(rows) < _READ_AHEAD * parallel:
                return
            else:
                runner.run_until(lambda: any(job.is_over for job in jobs))

    try:
        for item in items:
            rows.append(start(item) if isinstance(item, Request) else item)
            yield from finished(has_more=True)
        yield from finished(has_more=False)
    finally:
        for job in jobs:
            job.cancel()


def _outcome(row: Reader | Exception | T) -> Completion[Any] | Exception | T:
    if not isinstance(row, Reader):
        return row
    try:
        return completion_of(row.request, row.events(), stacklevel=6)
    except Exception as error:
        return error
