"""`Backend`: the interface that every way of running a model shares."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import aclosing, closing
from functools import partial
from typing import Any, ClassVar, Literal, Self, TypeVar, Unpack, overload

from llamarail._backends.request import Request, Task
from llamarail._backends.results import Completion, Partial, Reply
from llamarail._backends.transcript import Ending, Events, Piece, Transcript, completion_of
from llamarail._backends.turn import Delta, Deltas, Tools, Turn, chat_task, reply_format, reply_of
from llamarail._chat.calls.support import ToolSupport
from llamarail._chat.description import DEFAULT_ROOM
from llamarail._chat.messages import Prompt
from llamarail._constraint import Constraint
from llamarail._decode.settings import Options
from llamarail._errors import BackendError, OutputError

T = TypeVar("T")


class Backend(ABC):
    """A way to run a model: `LlamaCpp`, `LlamaServer` or `Ollama`. Threads may share one."""

    _can_steer_to_end: ClassVar[bool] = False
    _description_room = DEFAULT_ROOM

    @overload
    def generate(
        self, prompt: Prompt, constraint: Constraint[T] | type[T], **options: Unpack[Options]
    ) -> T: ...
    @overload
    def generate(self, prompt: Prompt, constraint: object, **options: Unpack[Options]) -> Any: ...
    def generate(self, prompt: Prompt, constraint: object, **options: Unpack[Options]) -> Any:
        """The validated value that the model writes for a prompt or a list of chat messages.

        `constraint` is a `Constraint`, or any type that `typed` takes. Raises `TruncatedError` if
        the tokens run out, and `OutputError` if a validator refuses the text.
        """
        return self._finish(self._request(prompt, constraint, options)).value

    @overload
    def complete(
        self, prompt: Prompt, constraint: Constraint[T] | type[T], **options: Unpack[Options]
    ) -> Completion[T]: ...
    @overload
    def complete(
        self, prompt: Prompt, constraint: object, **options: Unpack[Options]
    ) -> Completion[Any]: ...
    def complete(
        self, prompt: Prompt, constraint: object, **options: Unpack[Options]
    ) -> Completion[Any]:
        """As `generate`, with the text, the thoughts and the token counts beside the value."""
        return self._finish(self._request(prompt, constraint, options))

    @overload
    def stream(
        self, prompt: Prompt, constraint: Constraint[T] | type[T], **options: Unpack[Options]
    ) -> Generator[Partial[T], None, None]: ...
    @overload
    def stream(
        self, prompt: Prompt, constraint: object, **options: Unpack[Options]
    ) -> Generator[Partial[Any], None, None]: ...
    def stream(
        self, prompt: Prompt, constraint: object, **options: Unpack[Options]
    ) -> Generator[Partial[Any], None, None]:
        """As `generate`, yielding the result as it grows. The last item is validated."""
        _refuse_retries(options)
        return self._partials(self._request(prompt, constraint, options))

    @overload
    async def agenerate(
        self, prompt: Prompt, constraint: Constraint[T] | type[T], **options: Unpack[Options]
    ) -> T: ...
    @overload
    async def agenerate(
        self, prompt: Prompt, constraint: object, **options: Unpack[Options]
    ) -> Any: ...
    async def agenerate(
        self, prompt: Prompt, constraint: object, **options: Unpack[Options]
    ) -> Any:
        """As `generate`. Cancelling it stops the model's work."""
        return (await self.acomplete(prompt, constraint, **options)).value

    @overload
    async def acomplete(
        self, prompt: Prompt, constraint: Constraint[T] | type[T], **options: Unpack[Options]
    ) -> Completion[T]: ...
    @overload
    async def acomplete(
        self, prompt: Prompt, constraint: object, **options: Unpack[Options]
    ) -> Completion[Any]: ...
    async def acomplete(
        self, prompt: Prompt, constraint: object, **options: Unpack[Options]
    ) -> Completion[Any]:
        """As `complete`. Cancelling it stops the model's work."""
        # Compiling and validating can take long, so they stay off the event loop.
        request = await asyncio.to_thread(self._request, prompt, constraint, options)
        return await self._afinish(request)

    @overload
    def astream(
        self, prompt: Prompt, constraint: Constraint[T] | type[T], **options: Unpack[Options]
    ) -> AsyncGenerator[Partial[T], None]: ...
    @overload
    def astream(
        self, prompt: Prompt, constraint: object, **options: Unpack[Options]
    ) -> AsyncGenerator[Partial[Any], None]: ...
    def astream(
        self, prompt: Prompt, constraint: object, **options: Unpack[Options]
    ) -> AsyncGenerator[Partial[Any], None]:
        """As `stream`, for `async for`. Closing or cancelling it stops the model's work."""
        _refuse_retries(options)
        return self._apartials(partial(self._request, prompt, constraint, options))

    @overload
    def chat(
        self,
        messages: Prompt,
        *,
        tools: Tools = (),
        tool_choice: Any = "auto",
        parallel_tool_calls: bool = True,
        output: Constraint[T] | type[T],
        **options: Unpack[Options],
    ) -> Reply[T]: ...
    @overload
    def chat(
        self,
        messages: Prompt,
        *,
        tools: Tools = (),
        tool_choice: Any = "auto",
        parallel_tool_calls: bool = True,
        output: object = None,
        **options: Unpack[Options],
    ) -> Reply[Any]: ...
    def chat(
        self,
        messages: Prompt,
        *,
        tools: Tools = (),
        tool_choice: Any = "auto",
        parallel_tool_calls: bool = True,
        output: object = None,
        **options: Unpack[Options],
    ) -> Reply[Any]:
        """One turn of the assistant: text, or calls whose arguments fit their tools.

        `tool_choice` is as in OpenAI's API. `output`, a constraint or a type, holds the answer when
        no tool is called. No tool is run: that is for `ToolCall.run`.
        """
        turn = Turn(messages, tools, tool_choice, parallel_tool_calls, output)
        return reply_of(self._finish(self._chat_request(turn, options)))

    @overload
    async def achat(
        self,
        messages: Prompt,
        *,
        tools: Tools = (),
        tool_choice: Any = "auto",
        parallel_tool_calls: bool = True,
        output: Constraint[T] | type[T],
        **options: Unpack[Options],
    ) -> Reply[T]: ...
    @overload
    async def achat(
        self,
        messages: Prompt,
        *,
        tools: Tools = (),
        tool_choice: Any = "auto",
        parallel_tool_calls: bool = True,
        output: object = None,
        **options: Unpack[Options],
    ) -> Reply[Any]: ...
    async def achat(
        self,
        messages: Prompt,
        *,
        tools: Tools = (),
        tool_choice: Any = "auto",
        parallel_tool_calls: bool = True,
        output: object = None,
        **options: Unpack[Options],
    ) -> Reply[Any]:
        """As `chat`. Cancelling it stops the model's work."""
        turn = Turn(messages, tools, tool_choice, parallel_tool_calls, output)
        request = await asyncio.to_thread(self._chat_request, turn, options)
        return reply_of(await self._afinish(request))

    @overload
    def batch(
        self,
        prompts: Iterable[Prompt],
        constraint: Constraint[T] | type[T],
        *,
        return_exceptions: Literal[False] = False,
        **options: Unpack[Options],
    ) -> Generator[Completion[T], None, None]: ...
    @overload
    def batch(
        self,
        prompts: Iterable[Prompt],
        constraint: Constraint[T] | type[T],
        *,
        return_exceptions: bool,
        **options: Unpack[Options],
    ) -> Generator[Completion[T] | Exception, None, None]: ...
    @overload
    def batch(
        self,
        prompts: Iterable[Prompt],
        constraint: object,
        *,
        return_exceptions: bool = False,
        **options: Unpack[Options],
    ) -> Generator[Any, None, None]: ...
    def batch(
        self,
        prompts: Iterable[Prompt],
        constraint: object,
        *,
        return_exceptions: bool = False,
        **options: Unpack[Options],
    ) -> Generator[Any, None, None]:
        """As `complete` for each prompt, several at once. It reads lazily, and keeps the order.

        A row's error is raised in that row's place, or given there with `return_exceptions`.
        """
        if isinstance(prompts, str | bytes | Mapping):
            raise TypeError(f"batch takes a list of prompts, not one {type(prompts).__name__}")
        return self._outcomes(iter(prompts), self._task(constraint, options), return_exceptions)

    def probabilities(
        self, prompt: Prompt, choice: Constraint[str], *, calibration: Iterable[Prompt] = ()
    ) -> dict[str, float]:
        """The probability of each option of a `choice` as the whole answer, likeliest first.

        Models favour some options whatever the prompt. Given unlabelled prompts of the same kind as
        `calibration`, each option's mean log-probability over those is taken off its score.
        """
        raise BackendError(f"{type(self).__name__} cannot score options: that needs LlamaCpp")

    def render(self, prompt: Prompt, constraint: object, **options: Unpack[Options]) -> str:
        """The prompt exactly as the model would see it in `generate`. Nothing is generated."""
        return self._render(self._request(prompt, constraint, options))

    def close(self) -> None:  # noqa: B027 (not every back end holds something)
        """Release whatever this object opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.close)

    @abstractmethod
    def _render(self, request: Request) -> str: ...

    @abstractmethod
    def _write(self, request: Request, *, is_streamed: bool) -> Events:
        """Yield the pieces as they come, then one `Ending`. An abandoned generator is closed."""

    @abstractmethod
    def _awrite(
        self, request: Request, *, is_streamed: bool
    ) -> AsyncGenerator[Piece | Ending, None]: ...

    @abstractmethod
    def _batch(
        self, items: Iterable[Request | T]
    ) -> Generator[Completion[Any] | Exception | T, None, None]:
        """The completion or the error of each request, in order. Other items pass as they are."""

    def _tool_support(self) -> ToolSupport | None:
        """The model's own syntax for calls, if this back end can enforce it."""
        return None

    def _task(self, constraint: object, options: Options) -> Task:
        return self._checked_task(Task.of(constraint, options, self._description_room))

    def _checked_task(self, task: Task) -> Task:
        if task.settings.on_limit == "close" and not self._can_steer_to_end:
            raise BackendError(
                f'{type(self).__name__} cannot steer to an ending: on_limit="close" needs LlamaCpp'
            )
        return task

    def _request(self, prompt: Prompt, constraint: object, options: Options) -> Request:
        return self._task(constraint, options).request(prompt)

    def _chat_request(self, turn: Turn, options: Options) -> Request:
        task = chat_task(reply_format(turn, self._tool_support), options, self._description_room)
        return self._checked_task(task).request(turn.messages)

    async def _achat_stream(
        self, turn: Turn, **options: Unpack[Options]
    ) -> AsyncGenerator[Delta | Reply[Any], None]:
        """As `achat`: each `Delta` as it comes, and last the `Reply` that they add up to.

        If the tokens run out in a call or an `output`, `TruncatedError` takes the reply's place.
        """
        _refuse_retries(options)
        request = await asyncio.to_thread(self._chat_request, turn, options)
        deltas = Deltas(request)
        async with aclosing(self._apartials(lambda: request)) as partials:
            async for step in partials:
                for event in deltas.after(step):
                    yield event

    def _deltas(self, request: Request) -> Generator[Delta | Reply[Any], None, None]:
        deltas = Deltas(request)
        with closing(self._partials(request)) as partials:
            for step in partials:
                yield from deltas.after(step)

    def _finish(self, request: Request) -> Completion[Any]:
        while True:
            try:
                with closing(self._write(request, is_streamed=False)) as events:
                    return completion_of(request, events, stacklevel=3)
            except OutputError as error:
                if not (again := request.retry(error)):
                    raise
                request = again

    async def _afinish(self, request: Request) -> Completion[Any]:
        while True:
            try:
                async with aclosing(self._awrite(request, is_streamed=False)) as written:
                    events = [event async for event in written]
                return await asyncio.to_thread(completion_of, request, events, stacklevel=1)
            except OutputError as error:
                if not (again := request.retry(error)):
                    raise
                request = again

    def _partials(self, request: Request) -> Generator[Partial[Any], None, None]:
        transcript = Transcript(request)
        with closing(self._write(request, is_streamed=True)) as events:
            yield from filter(None, map(transcript.add, events))
        yield transcript.finish(stacklevel=2)

    async def _apartials(
        self, make_request: Callable[[], Request]
    ) -> AsyncGenerator[Partial[Any], None]:
        request = await asyncio.to_thread(make_request)
        transcript = Transcript(request)
        async with aclosing(self._awrite(request, is_streamed=True)) as events:
            async for event in events:
                if step := transcript.add(event):
                    yield step
        yield await asyncio.to_thread(transcript.finish, stacklevel=1)

    def _outcomes(
        self, prompts: Iterator[Prompt], task: Task, return_exceptions: bool
    ) -> Generator[Completion[Any] | Exception, None, None]:
        unreadable: list[Exception] = []

        def requests() -> Iterator[Request | Exception]:
            try:
                for prompt in prompts:
                    try:
                        yield task.request(prompt)
                    except Exception as error:
                        yield error
            except Exception as error:  # The rows before it are still worth finishing.
                unreadable.append(error)

        with closing(self._batch(requests())) as outcomes:
            for number, outcome in enumerate(outcomes):
                if isinstance(outcome, Exception) and not return_exceptions:
                    outcome.add_note(f"This was prompts[{number}] of the batch.")
                    raise outcome
                yield outcome
        if unreadable:
            raise unreadable[0]


def _refuse_retries(options: Options) -> None:
    if options.get("retries"):
        raise ValueError("a stream cannot take back its text, so it takes no retries")
