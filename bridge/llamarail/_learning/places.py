"""The places in a value at which the model makes a choice that can be learned.

In `{"desk": "billing", "tags": ["late"], "order": null}` there are three: one of an enum's labels,
a yes or no for each label of a set, and whether a free field is null. A key that is absent counts
as null.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Literal

from llamarail._compiled import Compiled
from llamarail._documents.parts import data_at
from llamarail._schema.algebra import shapes_at
from llamarail._schema.instances import pointer_to
from llamarail._schema.shapes import (
    EVERY_SHAPE,
    Array,
    Boolean,
    Form,
    Null,
    Number,
    Object,
    Schema,
    Shape,
    String,
    without_null,
)
from llamarail._schema.values import constant, read_constants

# A scale of whole numbers up to this long counts as labels.
_LONGEST_SCALE = 21
# A recursive type has places without end.
_DEEPEST, _MOST_PLACES = 4, 200
_EMPTY = read_constants([None, []])

# For each group of a place's classes, the index of one. Only a set has more than one group.
Choice = tuple[int, ...]
Decisions = list[tuple["Place", Choice]]


@dataclass(frozen=True)
class Place:
    keys: tuple[str, ...]
    kind: Literal["label", "set", "null or not"]
    # Those of a set that may be null end in None.
    labels: list[Any]

    @cached_property
    def pointer(self) -> str:
        return pointer_to(self.keys)

    @property
    def names(self) -> list[list[str]]:
        """For each group, its classes' words. A label's own name tells what it is about."""
        words = [it.replace("_", " ") if isinstance(it, str) else "" for it in self.labels]
        if self.kind == "label":
            return [words]
        return [["", word] for word in words] if self.kind == "set" else [["", ""]]

    def choice_in(self, data: Any) -> Choice:
        """What a whole value has here."""
        part = data_at(data, self.keys)
        if self.kind == "null or not":
            return (int(part is not None),)
        if self.kind == "label":
            return (self._indexes.get(_key(part), 0),)
        held = set(map(_key, part if isinstance(part, list) else [part]))
        return tuple(int(label in held) for label in self._indexes)

    def is_settled_by(self, choice: Choice) -> bool:
        """A free field that is not null is not, as only the model can write its value."""
        return self.kind != "null or not" or not choice[0]

    def value_of(self, choice: Choice, draft: Any) -> Any:
        """A list keeps the order and the repeats that it has in `draft`, a whole value."""
        if self.kind != "set":
            return self.labels[choice[0]] if self.kind == "label" else None
        chosen = {_key(label): label for label in compress(self.labels, choice)}
        if _key(None) in chosen:
            return None
        kept = [it for it in data_at(draft, self.keys) or () if _key(it) in chosen]
        return kept + [label for key, label in chosen.items() if key not in map(_key, kept)]

    @cached_property
    def _indexes(self) -> dict[tuple[bool, Any], int]:
        return {_key(label): index for index, label in enumerate(self.labels)}


def places_in(constraint: Compiled[Any]) -> tuple[list[Place], bool]:
    """A constraint's places, and whether it leaves the model anything else to write."""
    if constraint.options:
        return [Place((), "label", list(constraint.options))], False
    if constraint.schema is None:
        return [], True
    found = list(_places(constraint.schema.root.shapes, (), is_optional=False))
    places = [place for place in found if place and len(place.names[0]) > 1][:_MOST_PLACES]
    return places, None in found


def data_in(text: str, constraint: Compiled[Any]) -> Any:
    return json.loads(text) if constraint.schema else text


def pinned(decided: Decisions, draft: Any, depth: int = 0) -> Schema:
    """The schema of the values that have these choices, whose places share `depth` keys."""
    own = next(((it, choice) for it, choice in decided if len(it.keys) == depth), None)
    below: dict[str, Decisions] = defaultdict(list)
    for place, choice in decided:
        if len(place.keys) > depth:
            below[place.keys[depth]].append((place, choice))
    if own and own[0].is_settled_by(own[1]):
        return constant(own[0].value_of(own[1], draft))
    if not below:
        return _schema(*without_null(EVERY_SHAPE))
    members = {key: pinned(inner, draft, depth + 1) for key, inner in below.items()}
    # A key that is null, or a set that is empty, may also be left out.
    required = [key for key, it in members.items() if it.shapes[0] not in _EMPTY]
    return _schema(Object(members, required=required))


def _places(shapes: Form, keys: tuple[str, ...], *, is_optional: bool) -> Iterator[Place | None]:
    """None stands for something that is free."""
    may_be_null = is_optional or Null() in shapes
    others = without_null(shapes)
    if (labels := _labels(others)) is not None:
        yield Place(keys, "label", [*labels, *[None] * may_be_null])
        return
    match others:
        case [Array(prefix=(), rest=item)] if labels := _labels(item.shapes):
            yield Place(keys, "set", [*labels, *[None] * (Null() in shapes)])
            return
    if may_be_null:
        yield Place(keys, "null or not", [])
    objects = [shape for shape in others if isinstance(shape, Object) and shape.declared]
    if len(objects) < len(others) or len(keys) == _DEEPEST:
        yield None
        return
    for key in dict.fromkeys(key for it in objects for key in it.declared or ()):
        owners = [it for it in objects if key in (it.declared or ())]
        members = shapes_at(owners, key)
        is_always = all(key in it.required for it in objects)
        yield from _places(members, (*keys, key), is_optional=not is_always)


def _labels(shapes: Form) -> list[Any] | None:
    """All the values of some shapes, if they are few."""
    labels: dict[tuple[bool, Any], Any] = {}
    for shape in shapes:
        match shape:
            case Boolean() | String() | Number() if shape.values is not None:
                values: tuple[Any, ...] = shape.values
            case Number(integer=True, low=low, high=high, is_quote=False) if low and high:
                first = math.floor(low.value) + 1 if low.exclusive else math.ceil(low.value)
                stop = math.ceil(high.value) if high.exclusive else math.floor(high.value) + 1
                if stop - first > _LONGEST_SCALE:
                    return None
                values = tuple(range(first, stop))
            case _:
                return None
        labels |= {_key(value): value for value in values}
    return list(labels.values())


def _key(value: Any) -> tuple[bool, Any]:
    """In Python, True equals 1."""
    return isinstance(value, bool), json.dumps(value) if isinstance(value, dict | list) else value


def _schema(*shapes: Shape) -> Schema:
    return Schema(lambda: shapes)
