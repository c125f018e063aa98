"""Decides which thread runs the scheduler's steps.

A waiting caller runs them for all requests, so nothing runs in the background and Ctrl-C reaches
that caller, and nothing touches the `Llama` while a stream is paused. Only async calls need a
thread of their own, which ends with them.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from llama_cpp import Llama

from llamarail._backends.llama.access import CLOSED, access_to
from llamarail._backends.llama.job import Job, WritingJob
from llamarail._backends.llama.scheduler import Scheduler
from llamarail._errors import BackendError
from llamarail._tasks.flows import Run, TaskFlow, Together
from llamarail._tasks.request import Request
from llamarail._tasks.transcript import Transcript

T = TypeVar("T")

# So many rows for each slot may wait behind a slow one before slots are left idle.
_READ_AHEAD = 16


class Runner:
    def __init__(self, llm: Llama, parallel: int) -> None:
        self.scheduler = Scheduler(llm, parallel)
        self._access = access_to(llm)
        self._access.dependents.add(self)
        self._start_without_threads()

    def _start_without_threads(self) -> None:
        # Guards the fields below, and is notified after each step.
        self._stepped = threading.Condition()
        self._is_stepping = False
        # The jobs of async calls, each with what wakes its caller.
        self._listeners: dict[Job, Callable[[], object]] = {}
        self._has_thread = False

    @contextmanager
    def running(self, *jobs: Job) -> Iterator[None]:
        """Jobs that are not over at the end are cancelled."""
        try:
            for job in jobs:
                self.scheduler.submit(job)
            yield
        finally:
            for job in jobs:
                job.cancel()

    def run_until(self, is_done: Callable[[], bool]) -> None:
        while True:
            with self._stepped:
                while not (has_finished := is_done()) and self._is_stepping:
                    self._stepped.wait()
                if has_finished:
                    return
                self._is_stepping = True
            try:
                with self._access.exclusive():
                    self.scheduler.step()
            except BackendError as refusal:
                self.scheduler.fail_all(str(refusal))
            finally:
                with self._stepped:
                    self._is_stepping = False
                    self._stepped.notify_all()
                    self._wake_listeners()

    async def wait_for(self, job: Job) -> None:
        """Return when a job has news."""
        woken = asyncio.Event()
        with self._stepped:
            self._listeners[job] = partial(
                asyncio.get_running_loop().call_soon_threadsafe, woken.set
            )
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._serve_listeners, name="llamarail").start()
        while not job.has_news:
            await woken.wait()
            woken.clear()

    def stop(self) -> None:
        """End every call with an error, and free what the scheduler opened."""
        self.scheduler.fail_all(CLOSED)  # Whoever runs steps then has no reason to go on.
        with self._access.exclusive():
            self.close()

    def close(self) -> None:
        self.scheduler.close()

    def forget_threads(self) -> bool:
        was_at_work = self._is_stepping or self._has_thread
        self._start_without_threads()
        return was_at_work

    def _serve_listeners(self) -> None:
        def is_idle() -> bool:
            self._wake_listeners()
            self._has_thread = any(job.wants_steps for job in self._listeners)
            return not self._has_thread

        self.run_until(is_idle)

    def _wake_listeners(self) -> None:
        for job, wake in list(self._listeners.items()):
            if job.has_news:
                try:
                    wake()
                except RuntimeError:  # Its event loop has closed.
                    job.cancel()
            if job.is_over:
                del self._listeners[job]


def run_together(
    flows: Iterable[TaskFlow[T]], runner: Runner, prepare: Callable[[Request], WritingJob]
) -> Generator[T | Exception, None, None]:
    """Keep the slots full, and give the flows' results in order.

    It uses no threads, so a batch is split into the same steps on every run.
    """
    parallel = runner.scheduler.parallel
    rows: deque[Run[T]] = deque()
    running: dict[Run[T], WritingJob] = {}

    def submit(run: Run[T]) -> None:
        while run.request and run not in running:
            try:
                if isinstance(run.request, Together):  # The other rows go on in the same steps.
                    run.resume(run.request.results(lambda it: run_together(it, runner, prepare)))
                else:
                    running[run] = prepare(run.request)
                    runner.scheduler.submit(running[run])
            except Exception as error:
                run.resume(error)

    def collect(run: Run[T]) -> None:
        job = running.pop(run)
        assert isinstance(run.request, Request)
        try:
            reply: Transcript | Exception = Transcript(run.request).read(job.events())
        except Exception as error:
            reply = error
        run.resume(reply)
        submit(run)

    def finished(*, has_more: bool) -> Generator[T | Exception, None, None]:
        """The rows that are ready, until there is room for another or none is left."""
        while rows:
            for run in [run for run, job in running.items() if job.is_over]:
                collect(run)
            if rows[0] not in running:
                yield rows.popleft().outcome
            elif has_more and len(running) < parallel and len(rows) < _READ_AHEAD * parallel:
                return
            else:
                runner.run_until(lambda: any(it.is_over for it in running.values()))

    try:
        for flow in flows:
            rows.append(Run(flow))
            submit(rows[-1])
            yield from finished(has_more=True)
        yield from finished(has_more=False)
    finally:
        for job in running.values():
            job.cancel()
