"""`Found`: a piece of an answer, which can be taken apart and put together with its spans."""

import json
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeVar

from llamarail._compiled import Compiled
from llamarail._decode.cursor import Cursor
from llamarail._errors import OutputError
from llamarail._grounding.source import Source
from llamarail._grounding.tracing import at_spans
from llamarail._quote import Span
from llamarail._schema.instances import pointer_to

T = TypeVar("T")
Step = str | int


@dataclass(frozen=True)
class Found:
    """Pointers count from this piece, and offsets from the start of the document."""

    text: str
    spans: dict[str, Span] = field(default_factory=dict)
    # For each scalar.
    confidence: dict[str, float] = field(default_factory=dict)
    # The question that each piece is the answer to.
    origins: dict[str, Hashable] = field(default_factory=dict)

    @classmethod
    def joined(cls, pieces: Mapping[Any, "Found"], *, is_list: bool, is_compact: bool) -> Self:
        """A list or an object, from its items by index or its members by key."""
        comma, colon = (",", ":") if is_compact else (", ", ": ")
        texts = comma.join(
            it.text if is_list else f"{json.dumps(step, ensure_ascii=False)}{colon}{it.text}"
            for step, it in pieces.items()
        )
        whole = cls(f"[{texts}]" if is_list else f"{{{texts}}}")
        for step, piece in pieces.items():
            whole.spans.update(_under(step, piece.spans))
            whole.confidence.update(_under(step, piece.confidence))
            whole.origins.update(_under(step, piece.origins))
        return whole

    @property
    def data(self) -> Any:
        return json.loads(self.text)

    @property
    def chance(self) -> float:
        return math.prod(self.confidence.values())

    def at(self, path: Iterable[Step]) -> "Found":
        if not (pointer := pointer_to(path)):
            return self
        text = self.text.encode()[slice(*self._places[pointer])].decode()
        return Found(
            text, _inside(pointer, self.spans), _inside(pointer, self.confidence), self.origins
        )

    def validated(self, constraint: Compiled[Any], document: str) -> Any:
        """The value of a whole answer. Raises `OutputError` if the constraint refuses it."""
        source = Source(document, constraint.locale)
        source.look_up({document[start:end] for start, end in self.spans.values()})
        value = at_spans(constraint.convert, self.text, source, self.spans)
        if mismatch := constraint.with_any_source.mismatch(self.text):
            raise OutputError(f"the passages' answers together do not match: {mismatch}", self.text)
        return value

    @cached_property
    def _places(self) -> dict[str, Span]:
        return Cursor(self.text.encode() + b" ").spans  # The space ends a last number.


def _under(step: Step, by_pointer: Mapping[str, T]) -> dict[str, T]:
    return {pointer_to([step]) + pointer: it for pointer, it in by_pointer.items()}


def _inside(pointer: str, by_pointer: Mapping[str, T]) -> dict[str, T]:
    return {
        inner.removeprefix(pointer): it
        for inner, it in by_pointer.items()
        if f"{inner}/".startswith(f"{pointer}/")
    }
