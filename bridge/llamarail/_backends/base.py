"""`Backend`: the interface that every way of running a model shares."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypeVar, Unpack, overload

from llamarail._backends.request import Request, build_request
from llamarail._backends.results import Completion, Partial
from llamarail._chat.messages import Prompt
from llamarail._constraint import Constraint
from llamarail._decode.budget import warn_closed
from llamarail._decode.settings import Options
from llamarail._errors import BackendError, TruncatedError

T = TypeVar("T")


@dataclass(frozen=True)
class Piece:
    """Whole characters of the answer, or of the thoughts before it, without their markers."""

    text: str
    is_thought: bool = False


@dataclass(frozen=True)
class Ending:
    """Why a generation stopped. `"length"` means that the tokens or the context ran out."""

    reason: Literal["stop", "closed", "length"]
    prompt_tokens: int
    completion_tokens: int
    # The whole answer, where it is not just the pieces joined.
    text: str | None = None


Events = Generator[Piece | Ending, None, None]


class Backend(ABC):
    """Checks the arguments and validates the reply. A back end supplies `_write` and `_render`."""

    _can_close: ClassVar[bool] = False
    # Held for the whole of a call that is not streamed.
    _turn: AbstractContextManager[Any] = nullcontext()

    @abstractmethod
    def _write(self, request: Request) -> Events:
        """Yield the pieces as they come, then one `Ending`. An abandoned generator is closed."""

    @abstractmethod
    def _render(self, request: Request) -> str: ...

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
        return self._partials(self._request(prompt, constraint, options))

    def render(self, prompt: Prompt, constraint: object, **options: Unpack[Options]) -> str:
        """The prompt exactly as the model would see it in `generate`. Nothing is generated."""
        return self._render(self._request(prompt, constraint, options))

    def close(self) -> None:  # noqa: B027 (not every back end holds something)
        """Release whatever this object opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _request(self, prompt: Prompt, constraint: object, options: Options) -> Request:
        request = build_request(prompt, constraint, options)
        if request.settings.on_limit == "close" and not self._can_close:
            raise BackendError(
                f'{type(self).__name__} cannot steer to an ending: on_limit="close" needs LlamaCpp'
            )
        return request

    def _finish(self, request: Request) -> Completion[Any]:
        with self._turn:
            for partial in self._partials(request, stacklevel=5):
                completion = partial.completion
        assert completion is not None
        return completion

    def _partials(
        self, request: Request, stacklevel: int = 3
    ) -> Generator[Partial[Any], None, None]:
        is_json = request.constraint._definition.schema is not None
        text = ""
        thoughts = "" if request.settings.thinks else None
        ending = None
        with closing(self._write(request)) as events:
            for event in events:
                if isinstance(event, Ending):
                    ending = event
                elif event.text:
                    delta = "" if event.is_thought else event.text
                    text += delta
                    if event.is_thought:
                        thoughts = ((thoughts or "") + event.text).lstrip()
                    yield Partial(delta, text, thoughts, _is_json=is_json)
        if ending is None:
            raise BackendError("the reply broke off before its end")
        whole = text if ending.text is None else ending.text
        completion = validate(request, whole, thoughts and thoughts.rstrip(), ending, stacklevel)
        delta = whole[len(text) :] if whole.startswith(text) else ""
        yield Partial(delta, whole, completion.reasoning, completion)


def validate(
    request: Request, text: str, thoughts: str | None, ending: Ending, stacklevel: int
) -> Completion[Any]:
    count = ending.completion_tokens
    if ending.reason == "length":
        raise TruncatedError(_truncation_message(request, count, bool(thoughts) and not text), text)
    value = request.constraint.parse(text)
    if ending.reason == "closed":
        warn_closed(stacklevel)
    return Completion(value, text, thoughts, ending.reason, ending.prompt_tokens, count)


def _truncation_message(request: Request, count: int, still_thinking: bool) -> str:
    limit = request.settings.max_tokens
    if limit is not None and count >= limit:
        cause, remedy = f"max_tokens={limit} ran out", "raise it"
    else:
        cause, remedy = f"the output was cut off after {count} tokens", "enlarge the context"
    if still_thinking:
        return f"{cause} while the model was thinking: {remedy}, or set a thinking_budget"
    return f"{cause} before the text was complete: {remedy}, or bound the strings and lists"
