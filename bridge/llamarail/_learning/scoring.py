"""Compares an answer with its label, fact by fact."""

import json
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple
from unicodedata import normalize

from llamarail._compiled import Compiled
from llamarail._schema.algebra import shapes_at
from llamarail._schema.instances import Path, is_decimal, pointer_to
from llamarail._schema.shapes import Array, Form, String

_OUTER_MARKS = ".,;:!?()[]\"'“”‘’«»"


class Fact(NamedTuple):
    pointer: str
    # The value in a spelling that all equal values share.
    value: str


class Counts(NamedTuple):
    """Of facts: how many the answer has right, how many it has, and how many it should."""

    right: int
    given: int
    wanted: int

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.given + self.wanted) if self.given + self.wanted else 1.0


class Comparison(NamedTuple):
    given: Counter[Fact]
    wanted: Counter[Fact]

    @property
    def is_right(self) -> bool:
        return self.given == self.wanted

    def counts(self, pointer: str | None = None) -> Counts:
        """Those of one field, or of all."""

        def count(facts: Counter[Fact]) -> int:
            return sum(it for fact, it in facts.items() if pointer in (None, fact.pointer))

        return Counts(count(self.given & self.wanted), count(self.given), count(self.wanted))


# What a row that failed has in place of each value.
FAILED = "(failed)"


def compare(answer: Any, expected: Any, constraint: Compiled[Any]) -> Comparison:
    """Each is JSON data. An answer that is an exception has every fact wrong."""
    wanted = facts_of(expected, constraint)
    if not isinstance(answer, Exception):
        return Comparison(facts_of(answer, constraint), wanted)
    pointers = [fact.pointer for fact in wanted.elements()] or [""]
    return Comparison(Counter(Fact(pointer, FAILED) for pointer in pointers), wanted)


def folded(text: str) -> str:
    """Without case, spacing, or the punctuation round its words. Signs and symbols stay."""
    words = normalize("NFC", text).casefold().split()
    bare = (word.lstrip(_OUTER_MARKS[1:]).rstrip(_OUTER_MARKS) for word in words)
    return " ".join(filter(None, bare))


def facts_of(data: Any, constraint: Compiled[Any]) -> Counter[Fact]:
    schema = constraint.schema
    shapes = schema.root.shapes if schema else ()
    if isinstance(data, dict | list):
        return Counter(_facts(data, shapes, ()))
    return Counter([Fact("", _spelling(data, shapes))])  # A lone null is an answer too.


def _facts(data: Any, shapes: Form, path: Path) -> Iterator[Fact]:
    """Null and empty values are absent. Each item of a list is one fact, in any order."""
    if isinstance(data, dict):
        for key, member in data.items():
            yield from _facts(member, shapes_at(shapes, key), (*path, key))
    elif isinstance(data, list):
        array = next((shape for shape in shapes if isinstance(shape, Array)), Array())
        for index, item in enumerate(data):
            form = array.item(index).shapes
            if index < len(array.prefix):  # In a tuple, the place matters.
                yield from _facts(item, form, (*path, index))
            else:
                yield Fact(pointer_to(path), _spelling(item, form))
    elif data is not None and (spelling := _spelling(data, shapes)) != '""':
        yield Fact(pointer_to(path), spelling)


def _spelling(data: Any, shapes: Form) -> str:
    if isinstance(data, dict | list):
        return json.dumps(sorted(_facts(data, shapes, ())), ensure_ascii=False)
    is_number = isinstance(data, int | float) and not isinstance(data, bool)
    if is_number or (isinstance(data, str) and any(map(is_decimal, shapes))):
        return _number(str(data)) or json.dumps(data)
    strings = [shape for shape in shapes if isinstance(shape, String)]
    # A label, or a text that has a pattern or a format, must be exact.
    if isinstance(data, str) and strings and not any(it.values or it.matching for it in strings):
        data = folded(data)
    return json.dumps(data, ensure_ascii=False)


def _number(text: str) -> str | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    digits = f"{number:f}" if abs(number.adjusted()) < 100 else str(number)
    return digits.rstrip("0").rstrip(".") if "." in digits and "E" not in digits else digits
