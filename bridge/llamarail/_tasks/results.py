"""What a generation gives back."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from itertools import pairwise
from typing import Any, Generic, Literal, TypeVar

from pydantic_core import from_json

from llamarail._frontends.tool_call import ToolCall, in_message
from llamarail._quote import Span

T_co = TypeVar("T_co", covariant=True)

# Of a long stretch of a source with no mark in it, a notebook shows so much at each end.
_CONTEXT = 300
_HUES = (48, 200, 140, 330, 270, 20)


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
        return _marked(self._source, self.spans, self.text) if self._source else None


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


def _marked(source: str, spans: Mapping[str, Span], answer: str) -> str:
    """HTML. The items of a list share a colour, and each mark has its pointer as a tooltip."""
    opening: dict[int, list[str]] = defaultdict(list)
    for pointer, (start, _) in spans.items():
        opening[start].append(pointer)
    edges = sorted({0, len(source), *(edge for span in spans.values() for edge in span)})
    fields: dict[str, int] = {}
    pieces, pointers = [], list[str]()
    for start, end in pairwise(edges):
        pointers = [it for it in (*pointers, *opening[start]) if spans[it][1] > start]
        text = source[start:end]
        if not pointers:
            is_long = len(text) > 3 * _CONTEXT
            pieces.append(escape(f"{text[:_CONTEXT]} […] {text[-_CONTEXT:]}" if is_long else text))
            continue
        field = "/".join(step for step in pointers[-1].split("/") if not step.isdigit())
        hue = _HUES[fields.setdefault(field, len(fields)) % len(_HUES)]
        style = f"background:hsl({hue} 90% 55% / 0.35);color:inherit;border-radius:3px"
        title = escape(", ".join(pointers))
        pieces.append(f'<mark title="{title}" style="{style}">{escape(text)}</mark>')
    # The classes keep a notebook from typesetting what stands between dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap">'
        f"<p><code>{escape(answer)}</code></p><p>{''.join(pieces)}</p></div>"
    )
