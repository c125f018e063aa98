"""`Backend`: the interface that every way of running a model shares."""

import asyncio
import os
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import aclosing, closing
from dataclasses import replace
from functools import partial
from itertools import repeat, zip_longest
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, cast, overload

from llamarail._chat.messages import Prompt, with_images
from llamarail._compiled import validating_in
from llamarail._constraint import Constraint, as_compiled
from llamarail._documents.document import Document, as_pages, is_document
from llamarail._documents.extracting import with_progress
from llamarail._errors import BackendError
from llamarail._grounding.source import checked_locale
from llamarail._images import read_images
from llamarail._learning.evaluating import evaluate
from llamarail._learning.report import Report
from llamarail._learning.routing import answerer, extractor
from llamarail._learning.rows import Labelled, checked, labelled
from llamarail._tasks.flows import (
    Answerer,
    TaskFlow,
    answer,
    first_request,
    last_partial,
)
from llamarail._tasks.request import Request
from llamarail._tasks.results import Completion, Partial, Reply
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import UNTUNED, CommonOptions, Options, Tuning
from llamarail._tasks.transcript import Transcript
from llamarail._tasks.turn import Tools, Turn, reply_of

if TYPE_CHECKING:
    from llamarail._learning.learned import Learned

T = TypeVar("T")
Sources = str | Iterable[str | None] | None
AnyDocument = Document | os.PathLike[str] | str
Rows = Iterable[tuple[Prompt | AnyDocument, Any]]

# A bare value comes with no confidence, so a server need not work one out.
_VALUE_ONLY = Tuning(logprobs=False)


class Backend:
    """A way to run a model: `LlamaCpp`, `LlamaServer` or `Ollama`. Threads may share one."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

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
        return self._runtime.run(
            self._answerer(constraint, options, _VALUE_ONLY)(prompt, None)
        ).value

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
        return self._runtime.run(self._answerer(constraint, options)(prompt, None))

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
        if options.get("learned") is not None:
            return _at_once(
                partial(self._runtime.run, self._answerer(constraint, options)(prompt, None))
            )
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
        flow_for = await asyncio.to_thread(self._answerer, constraint, options, _VALUE_ONLY)
        return (await self._runtime.arun(flow_for(prompt, None))).value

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
        flow_for = await asyncio.to_thread(self._answerer, constraint, options)
        return await self._runtime.arun(flow_for(prompt, None))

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
        if options.get("learned") is not None:
            return _at_once_async(partial(self.acomplete, prompt, constraint, **options))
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
        return reply_of(self._runtime.run(answer(self._runtime.task(turn, options), messages)))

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
        task = await asyncio.to_thread(self._runtime.task, turn, options)
        return reply_of(await self._runtime.arun(answer(task, messages)))

    @overload
    def batch(
        self,
        prompts: Iterable[Prompt],
        constraint: Constraint[T] | type[T],
        *,
        return_exceptions: Literal[False] = False,
        source: Sources = None,
        images: Any = None,
        **options: Unpack[CommonOptions],
    ) -> Generator[Completion[T], None, None]: ...
    @overload
    def batch(
        self,
        prompts: Iterable[Prompt],
        constraint: Constraint[T] | type[T],
        *,
        return_exceptions: bool,
        source: Sources = None,
        images: Any = None,
        **options: Unpack[CommonOptions],
    ) -> Generator[Completion[T] | Exception, None, None]: ...
    @overload
    def batch(
        self,
        prompts: Iterable[Prompt],
        constraint: object,
        *,
        return_exceptions: bool = False,
        source: Sources = None,
        images: Any = None,
        **options: Unpack[CommonOptions],
    ) -> Generator[Any, None, None]: ...
    def batch(
        self,
        prompts: Iterable[Prompt],
        constraint: object,
        *,
        return_exceptions: bool = False,
        source: Sources = None,
        images: Any = None,
        **options: Unpack[CommonOptions],
    ) -> Generator[Any, None, None]:
        """As `complete` for each prompt, several at once. It reads lazily, and keeps the order.

        `source` is one text for all rows, or has a text, or None, for each. So it is with `images`,
        where a row may also have a list.
        A row's error is raised in that row's place, or given there with `return_exceptions`.
        """
        if isinstance(prompts, str | bytes | Mapping):
            raise TypeError(f"batch takes a list of prompts, not one {type(prompts).__name__}")
        shared = Options(**options, source=None, images=())
        if isinstance(source, str):
            shared["source"], source = source, None
        flow_for = self._answerer(constraint, shared)

        def flow(prompt: Prompt, text: str | None, pictures: Any) -> TaskFlow[Completion[Any]]:
            return (yield from flow_for(_pictured(prompt, pictures), text))

        rows = _beside(_beside(prompts, source, "source"), _read_once(images), "images")
        return self._runtime.outcomes(
            (flow(*row, pictures) for row, pictures in rows), return_exceptions
        )

    @overload
    def extract(
        self,
        document: AnyDocument,
        constraint: Constraint[T] | type[T],
        **options: Unpack[CommonOptions],
    ) -> Completion[T]: ...
    @overload
    def extract(
        self, document: AnyDocument, constraint: object, **options: Unpack[CommonOptions]
    ) -> Completion[Any]: ...
    def extract(
        self, document: AnyDocument, constraint: object, **options: Unpack[CommonOptions]
    ) -> Completion[Any]:
        """As `complete`, for a text of any length, a `Document`, or the `Path` of a file.

        Lists are gathered from all its passages, and other fields from those that match them best.
        """
        return self._runtime.run(self._extraction(document, constraint, options))

    @overload
    async def aextract(
        self,
        document: AnyDocument,
        constraint: Constraint[T] | type[T],
        **options: Unpack[CommonOptions],
    ) -> Completion[T]: ...
    @overload
    async def aextract(
        self, document: AnyDocument, constraint: object, **options: Unpack[CommonOptions]
    ) -> Completion[Any]: ...
    async def aextract(
        self, document: AnyDocument, constraint: object, **options: Unpack[CommonOptions]
    ) -> Completion[Any]:
        """As `extract`. Cancelling it stops the model's work."""
        flow = await asyncio.to_thread(self._extraction, document, constraint, options)
        return await self._runtime.arun(flow)

    def evaluate(
        self,
        rows: Rows,
        constraint: object,
        *,
        source: Sources = None,
        images: Any = None,
        **options: Unpack[CommonOptions],
    ) -> Report:
        """Score the answers to labelled rows, which are pairs of a prompt and a value.

        A row that fails counts as wrong. One that is an example, or was learned from, is left out.
        """
        judged = as_compiled(constraint).in_locale(_locale_of(options))
        pairs = list(rows)
        with validating_in(options.get("context")):
            checked_rows = checked(_labelled(pairs, source, images), judged)
        marked = [replace(it, is_document=is_document(pairs[it.number])) for it in checked_rows]
        return evaluate(self._runtime, marked, judged, Options(**options, source=None, images=()))

    def learn(
        self,
        rows: "Rows | Learned",
        constraint: object,
        *,
        max_error: float | None = None,
        source: Sources = None,
        images: Any = None,
        **options: Unpack[CommonOptions],
    ) -> "Learned":
        """Learn a task from labelled rows, or again from those of an earlier `Learned`.

        With `max_error`, its answers have `needs_review`. Of those that are not flagged at most
        that share is wrong, with 90% confidence, for rows like these.
        """
        from llamarail._learning.learned import Learned, contents_of
        from llamarail._learning.learning import learn

        chosen = Options(**options, source=None, images=())
        if isinstance(rows, Learned):
            earlier = contents_of(rows)
            given, chosen = earlier.rows, earlier.with_options(chosen)
            max_error = earlier.max_error if max_error is None else max_error
        else:
            given = _labelled(rows, source, images)
        judged = as_compiled(constraint).in_locale(checked_locale(chosen.get("locale")))
        with validating_in(options.get("context")):
            return learn(self._runtime, checked(given, judged), judged, max_error, chosen)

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
        return self._runtime.render(self._request(prompt, constraint, options)).text_with(
            lambda _: "<image>"
        )

    def close(self) -> None:
        """End the calls in progress, and release whatever this object opened."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.close)

    def _request(self, prompt: Prompt, output: object, options: Options) -> Request:
        return first_request(self._answerer(output, options)(prompt, None))

    def _answerer(self, output: object, options: Options, tuning: Tuning = UNTUNED) -> Answerer:
        return answerer(self._runtime, output, options, tuning)

    def _extraction(
        self, given: AnyDocument, output: object, options: CommonOptions
    ) -> TaskFlow[Completion[Any]]:
        pages = as_pages(given)
        extract = extractor(self._runtime, output, cast(Options, options), with_progress)
        return extract(pages.text, pages)

    def _partials(self, request: Request) -> Generator[Partial[Any], None, None]:
        transcript = Transcript(request)
        with closing(self._runtime.write(request, is_streamed=True)) as events:
            yield from filter(None, map(transcript.step, events))
        yield self._runtime.run(last_partial(transcript))

    async def _apartials(
        self, make_request: Callable[[], Request]
    ) -> AsyncGenerator[Partial[Any], None]:
        transcript = await asyncio.to_thread(lambda: Transcript(make_request()))
        async with aclosing(self._runtime.awrite(transcript.request, is_streamed=True)) as events:
            async for event in events:
                if step := transcript.step(event):
                    yield step
        yield await self._runtime.arun(last_partial(transcript))


def runtime_of(model: Backend) -> Runtime:
    """For a command or a route, which has flows of its own to run."""
    return model._runtime


def _beside(rows: Iterable[T], given: Any, name: str) -> Iterator[tuple[T, Any]]:
    """Each row with its part of an option, which has one value for all rows, or one for each."""
    if isinstance(given, str | bytes | bytearray) or not isinstance(given, Iterable):
        yield from zip(rows, repeat(given))
        return
    missing: Any = object()
    for row, own in zip_longest(rows, given, fillvalue=missing):
        if row is missing or own is missing:
            raise ValueError(
                f"{name} has {'more' if row is missing else 'fewer'} items than prompts"
            )
        yield row, own


def _read_once(images: Any) -> Any:
    """One picture for all rows is decoded here, and not for each of them."""
    is_one = isinstance(images, str | bytes | bytearray | os.PathLike)
    return read_images(images)[0] if is_one else images


def _pictured(prompt: Prompt, images: Any) -> Prompt:
    return prompt if images is None else with_images(prompt, read_images(images))


def _labelled(rows: Rows, source: Sources, images: Any) -> list[Labelled]:
    given = _beside(labelled(_beside(rows, source, "source")), _read_once(images), "images")
    return [replace(row, prompt=cast(Any, _pictured(row.prompt, own))) for row, own in given]


def _locale_of(options: CommonOptions) -> str | None:
    if options.get("learned") is not None:
        from llamarail._learning.learned import with_held_options

        options = with_held_options(cast(Options, options))
    return checked_locale(options.get("locale"))


def _at_once(complete: Callable[[], Completion[T]]) -> Generator[Partial[T], None, None]:
    """A learned task may correct any part of a draft, so its stream has only the end."""
    done = complete()
    yield Partial(done.text, done.text, done.reasoning, done)


async def _at_once_async(
    complete: Callable[[], Awaitable[Completion[T]]],
) -> AsyncGenerator[Partial[T], None]:
    done = await complete()
    yield Partial(done.text, done.text, done.reasoning, done)


def _refuse_retries(options: Options) -> None:
    if options.get("retries"):
        raise ValueError("a stream cannot take back its text, so it takes no retries")
