"""`Runtime`: runs the requests of flows, alone, together or async."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from contextlib import aclosing, closing
from functools import partial
from itertools import islice
from typing import Any, ClassVar, TypeVar

from llamarail._chat.calls.support import ToolSupport
from llamarail._chat.template import RenderedChat
from llamarail._errors import BackendError
from llamarail._tasks.flows import Run, TaskFlow, Together
from llamarail._tasks.request import Request, Task
from llamarail._tasks.settings import UNTUNED, Options, Tuning, settings_of
from llamarail._tasks.transcript import Event, Events, Transcript
from llamarail._tasks.turn import Turn, reply_format

T = TypeVar("T")


class Runtime(ABC):
    """What a way of running a model must supply. Users hold one inside a `Backend`."""

    # As users know it, for messages.
    name: ClassVar[str]
    can_steer_to_end: ClassVar[bool] = False
    gives_features: ClassVar[bool] = False

    @abstractmethod
    def render(self, request: Request) -> RenderedChat: ...

    @abstractmethod
    def write(self, request: Request, *, is_streamed: bool) -> Events:
        """Yield the pieces as they come, then one `Ending`. An abandoned generator is closed."""

    @abstractmethod
    def awrite(self, request: Request, *, is_streamed: bool) -> AsyncGenerator[Event, None]: ...

    @abstractmethod
    def run_together(self, flows: Iterable[TaskFlow[T]]) -> Generator[T | Exception, None, None]:
        """The result or the error of each flow, in order."""

    @abstractmethod
    def width(self) -> int:
        """How many requests are worth running at once."""

    @abstractmethod
    def identity(self) -> list[str]:
        """What tells the model from others, wherever it is kept or served."""

    @abstractmethod
    def why_blind(self) -> str | None:
        """What to do for the model to see images, unless it does."""

    @abstractmethod
    def close(self) -> None: ...

    def tool_support(self) -> ToolSupport | None:
        """The model's own syntax for calls, if it can be enforced here."""
        return None

    def task(self, output: object, options: Options, tuning: Tuning = UNTUNED) -> Task:
        """`output` is a constraint, a type or a `Turn`."""
        if isinstance(output, Turn):
            output = reply_format(output, self.tool_support)
        task = Task(output, settings_of(options, tuning))
        if task.settings.learned is not None:
            raise TypeError("a chat takes no learned task: use generate, complete or batch")
        if task.settings.on_limit == "close" and not self.can_steer_to_end:
            raise BackendError(
                f'{self.name} cannot steer to an ending: on_limit="close" needs LlamaCpp'
            )
        return task

    def run(self, flow: TaskFlow[T]) -> T:
        return Run(flow).finish(partial(self.write, is_streamed=False), self.run_together).result()

    async def arun(self, flow: TaskFlow[T]) -> T:
        run = await asyncio.to_thread(lambda: Run(flow))
        while request := run.request:
            reply: object
            try:
                if isinstance(request, Together):
                    reply = await self._arun_together(request)
                else:
                    async with aclosing(self.awrite(request, is_streamed=False)) as written:
                        events = [event async for event in written]
                    transcript = await asyncio.to_thread(Transcript, request)
                    reply = await asyncio.to_thread(transcript.read, events)
            except Exception as error:
                reply = error
            await asyncio.to_thread(run.resume, reply)
        return run.result()

    async def _arun_together(self, together: Together) -> list[Any]:
        tasks = (asyncio.create_task(self.arun(flow)) for flow in together.flows)
        running, results = deque(islice(tasks, await asyncio.to_thread(self.width))), []
        try:
            for _ in together.watch(together.flows):
                results.append(await running[0])
                running.popleft()
                running.extend(islice(tasks, 1))
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        return results

    def outcomes(
        self, flows: Iterator[TaskFlow[T]], return_exceptions: bool
    ) -> Generator[T | Exception, None, None]:
        """`run_together`, for flows that are made as a user's rows are read."""
        unreadable: list[Exception] = []

        def readable() -> Iterator[TaskFlow[T]]:
            try:
                yield from flows
            except Exception as error:  # The rows before it are still worth finishing.
                unreadable.append(error)

        with closing(self.run_together(readable())) as outcomes:
            for number, outcome in enumerate(outcomes):
                if isinstance(outcome, Exception) and not return_exceptions:
                    outcome.add_note(f"This was prompts[{number}] of the batch.")
                    raise outcome
                yield outcome
        if unreadable:
            raise unreadable[0]
