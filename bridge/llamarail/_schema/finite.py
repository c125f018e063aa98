"""Lists the values of schemas that have only a few."""

from collections.abc import Hashable, Iterable
from itertools import product
from math import ceil, floor, prod
from typing import Any

from llamarail._grammar.limits import spend
from llamarail._schema import algebra
from llamarail._schema.shapes import (
    ANYTHING,
    NEVER,
    Array,
    Boolean,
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


def finite_values(schemas: Iterable[Schema], depth: int = _MAX_DEPTH) -> list[Any] | None:
    """Distinct values that include all those of the schemas, or None if there are too many."""
    found: dict[Hashable, Any] = {}
    for schema in schemas:
        for shape in schema.shapes:
            if (listed := _listed(shape, depth)) is None:
                return None
            spend(1 + len(listed))
            found.update({identity(value): value for value in listed})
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


def identity(value: Any) -> Hashable:
    """A key that is equal just where JSON Schema's values are: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((name, identity(member)) for name, member in value.items())
    if isinstance(value, tuple | list):
        return list, *map(identity, value)
    return isinstance(value, bool), value
