"""Keeps the scheduler's slots full from a list of flows, and gives their results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from llamarail._backends.llama.reader import Reader
from llamarail._backends.llama.runner import Runner
from llamarail._tasks.flows import Run, TaskFlow, Together
from llamarail._tasks.request import Request
from llamarail._tasks.transcript import Transcript

T = TypeVar("T")

# So many rows for each slot may wait behind a slow one before slots are left idle.
_READ_AHEAD = 16


def run_together(
    flows: Iterable[TaskFlow[T]], runner: Runner, prepare: Callable[[Request], Reader]
) -> Generator[T | Exception, None, None]:
    """It uses no threads, so a batch is split into the same steps on every run."""
    parallel = runner.scheduler.parallel
    rows: deque[Run[T]] = deque()
    running: dict[Run[T], Reader] = {}

    def submit(run: Run[T]) -> None:
        while run.request and run not in running:
            try:
                if isinstance(run.request, Together):  # The other rows go on in the same steps.
                    run.resume(run.request.results(lambda it: run_together(it, runner, prepare)))
                else:
                    running[run] = prepare(run.request)
                    runner.scheduler.submit(running[run].job)
            except Exception as error:
                run.resume(error)

    def collect(run: Run[T]) -> None:
        reader = running.pop(run)
        try:
            reply: Transcript | Exception = Transcript(reader.request).read(reader.events())
        except Exception as error:
            reply = error
        run.resume(reply)
        submit(run)

    def finished(*, has_more: bool) -> Generator[T | Exception, None, None]:
        """The rows that are ready, until there is room for another or none is left."""
        while rows:
            for run in [run for run, reader in running.items() if reader.job.is_over]:
                collect(run)
            if rows[0] not in running:
                yield rows.popleft().outcome
            elif has_more and len(running) < parallel and len(rows) < _READ_AHEAD * parallel:
                return
            else:
                runner.run_until(lambda: any(it.job.is_over for it in running.values()))

    try:
        for flow in flows:
            rows.append(Run(flow))
            submit(rows[-1])
            yield from finished(has_more=True)
        yield from finished(has_more=False)
    finally:
        for reader in running.values():
            reader.job.cancel()
