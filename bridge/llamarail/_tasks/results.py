"""What a generation gives back."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

from pydantic_core import from_json

from llamarail._frontends.tool_call import ToolCall, in_message
from llamarail._quote import Span
from llamarail._tasks.marks import marked

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Completion(Generic[T_co]):
    """A finished generation.

    `finish_reason` is `"closed"` if `on_limit="close"` had to steer the text to its end.
    `reasoning` is None unless thinking was on, and `completion_tokens` counts the thoughts too.
    `confidence` maps the JSON pointer of each scalar, and `""` for the whole text, to the chance
    that the model would write just those tokens there. It is None if a server gives no
    log-probabilities.
    `spans` maps the pointer of each `Quote` and `Quoted` to its `(start, end)` in the source.
    `needs_review` says whether a person should check it, under a task learned with `max_error`.
    """

    value: T_co
    text: str
    reasoning: str | None
    finish_reason: Literal["stop", "closed"]
    prompt_tokens: int
    completion_tokens: int
    confidence: dict[str, float] | None = field(default=None, compare=False)
    spans: dict[str, Span] = field(default_factory=dict, compare=False)
    needs_review: bool | None = field(default=None, compare=False)
    _source: str | None = field(default=None, compare=False, repr=False, kw_only=True)

    def _repr_html_(self) -> str | None:
        """A notebook shows the source, with the spans marked."""
        return marked(self._source, self.spans, self.text) if self._source else None


@dataclass(frozen=True)
class Reply(Generic[T_co]):
    """One turn of the assistant: calls, perhaps after some text, or else an answer.

    `value` is what `output` makes of the content, and None without an `output` or beside calls.
    `finish_reason` is `"length"` if the tokens ran out in free text. `confidence` and `spans` are
    as in `Completion`. For calls, their pointers run through `calls`, as `/0/arguments/city` does.
    """

    content: str | None
    value: T_co | None
    calls: list[ToolCall]
    reasoning: str | None
    finish_reason: Literal["stop", "tool_calls", "length", "closed"]
    prompt_tokens: int
    completion_tokens: int
    confidence: dict[str, float] | None = field(default=None, compare=False)
    spans: dict[str, Span] = field(default_factory=dict, compare=False)

    @property
    def message(self) -> dict[str, Any]:
        """The turn in OpenAI's shape, to add to the chat."""
        extras = {
            "reasoning_content": self.reasoning,
            "tool_calls": list(map(in_message, self.calls)),
        }
        given = {key: value for key, value in extras.items() if value}
        return {"role": "assistant", "content": self.content, **given}


@dataclass(frozen=True)
class Partial(Generic[T_co]):
    """A generation so far. `delta` is what this step added to `text`.

    The last one in a stream, and only that one, has a `completion`.
    """

    delta: str
    text: str
    reasoning: str | None
    completion: Completion[T_co] | None = None
    _is_json: bool = field(default=False, repr=False)

    @cached_property
    def value(self) -> Any:
        """The validated value at the end. Before that, the text or the JSON data written so far."""
        if self.completion:
            return self.completion.value
        if not self._is_json:
            return self.text
        try:
            return from_json(self.text, allow_partial="trailing-strings")
        except ValueError:  # Nothing has a value yet, as in "-" or "tr".
            return None
