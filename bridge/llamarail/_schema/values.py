"""Goes between shapes and JSON values: the shapes of constants, and the values of a shape.

A schema with few values has them listed. Of any other, samples show that there are enough distinct
items or keys, so that a minimum is never a dead end.
"""

import json
from collections.abc import Hashable, Iterable
from itertools import product
from math import ceil, floor, isfinite, prod
from typing import Any

from llamarail._grammar.limits import spend
from llamarail._grammar.nodes import Distinct, Expr, descendants
from llamarail._grammar.samples import samples
from llamarail._schema import algebra
from llamarail._schema.shapes import (
    ANYTHING,
    NEVER,
    NO_OTHER_KEYS,
    Array,
    Boolean,
    Form,
    Null,
    Number,
    Object,
    Schema,
    Shape,
    String,
)

_MAX_VALUES = 2048
# This also ends the search in a recursive schema.
_MAX_DEPTH = 4
_MAX_DISTINCT = 5_000
_SAMPLES_PER_VALUE = 4


def read_constants(values: list[Any]) -> Form:
    """The shapes of an `enum`."""
    strings = tuple(dict.fromkeys(str.__str__(value) for value in values if isinstance(value, str)))
    shapes: list[Shape] = [String(values=strings)] if strings else []
    others = [value for value in values if not isinstance(value, str)]
    if numbers := tuple(value for value in others if is_number(value)):
        shapes.append(Number(values=numbers))
    if booleans := tuple(dict.fromkeys(value for value in others if isinstance(value, bool))):
        shapes.append(Boolean(booleans))
    if None in others:
        shapes.append(Null())
    for value in others:
        if isinstance(value, list | tuple):
            shapes.append(Array(tuple(map(constant, value)), NEVER, len(value), len(value)))
        elif isinstance(value, dict):
            members = {name: constant(member) for name, member in value.items()}
            shapes.append(Object(members, members, members, (NO_OTHER_KEYS,)))
    return tuple(shapes)


def constant(value: Any) -> Schema:
    return Schema(lambda: read_constants([value]))


def is_number(value: Any) -> bool:
    if isinstance(value, float):
        return isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool)


def finite_values(schemas: Iterable[Schema], depth: int = _MAX_DEPTH) -> list[Any] | None:
    """Distinct values that include all those of the schemas, or None if there are too many."""
    found: dict[Hashable, Any] = {}
    for schema in schemas:
        for shape in schema.shapes:
            if (listed := _listed(shape, depth)) is None:
                return None
            spend(1 + len(listed))
            found.update({_identity(value): value for value in listed})
    return list(found.values())


def _listed(shape: Shape, depth: int) -> list[Any] | tuple[Any, ...] | None:
    match shape:
        case Null():
            return [None]
        case String(is_quote=True) | Number(is_quote=True):
            return None
        case Number(integer=True, values=None) if shape.low and shape.high:
            low, high = floor(shape.low.value), ceil(shape.high.value)
            if high - low < _MAX_VALUES:
                met = algebra.meet(shape, Number(values=tuple(range(low, high + 1))))
                return _listed(met, depth) if met else []
        case Boolean() | Number() | String():
            return shape.values
        case Array() if shape.min == shape.max == len(shape.prefix):
            return _rows(shape.prefix, depth)
        case Object() if _has_fixed_keys(shape):
            if (rows := _rows(shape.properties.values(), depth)) is not None:
                return [dict(zip(shape.properties, row, strict=True)) for row in rows]
    return None


def _has_fixed_keys(shape: Object) -> bool:
    is_closed = any(rule.keys is ANYTHING and rule.value is NEVER for rule in shape.rules)
    return is_closed and shape.properties.keys() == set(shape.required)


def _rows(members: Iterable[Schema], depth: int) -> list[tuple[Any, ...]] | None:
    """Each way to take one value of every member."""
    columns = []
    for member in members:
        if not depth or (values := finite_values([member], depth - 1)) is None:
            return None
        columns.append(values)
    return list(product(*columns)) if prod(map(len, columns)) <= _MAX_VALUES else None


def _identity(value: Any) -> Hashable:
    """A key that is equal just where JSON Schema's values are: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((name, _identity(member)) for name, member in value.items())
    if isinstance(value, tuple | list):
        return list, *map(_identity, value)
    return isinstance(value, bool), value


def distinct_values(value: Expr, count: int, blank: Expr) -> list[str]:
    """The texts of up to `count` values that differ."""
    has_inner_rule = any(type(node) is Distinct for node in descendants(value))
    found: dict[Hashable, str] = {}
    for text in _samples(value, count, blank):
        if not (has_inner_rule and _has_repeat(json.loads(text, object_pairs_hook=tuple))):
            found.setdefault(_identity(json.loads(text)), text)
    return list(found.values())[:count]


def distinct_members(members: Iterable[Expr], count: int, blank: Expr) -> list[str]:
    """The texts of up to `count` members whose keys differ. Each starts after its first quote."""
    found: dict[str, str] = {}
    for member in members:
        for text in _samples(member, count, blank):
            found.setdefault(json.JSONDecoder().raw_decode('"' + text)[0], text)
    return list(found.values())[:count]


def longest(texts: list[str]) -> int:
    return max((len(text.encode()) for text in texts), default=0)


def _samples(grammar: Expr, count: int, blank: Expr) -> list[str]:
    return samples(grammar, _SAMPLES_PER_VALUE * (min(count, _MAX_DISTINCT) + 4), blank)


def _has_repeat(value: Any) -> bool:
    """Whether any array holds an item twice, or any object, given as a tuple of pairs, a key."""
    if isinstance(value, tuple):
        return len(dict(value)) < len(value) or any(_has_repeat(inner) for _, inner in value)
    if isinstance(value, list):
        return len(set(map(_identity, value))) < len(value) or any(map(_has_repeat, value))
    return False
