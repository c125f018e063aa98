"""Pairs each part of a finished value with the shapes that it may have been written for."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from llamarail._schema.scalars import holds_string
from llamarail._schema.shapes import Array, Number, Object, Schema, Shape, String

# A float drops a last zero after the point, and rounds a long or an extreme number.
_MAY_LOSE_DIGITS = re.compile(r"\.\d*0\b|[\d.]{16}|\d[eE]")

Path = tuple[str | int, ...]


class Numeral(str):
    """A JSON number, as it was written."""


class Leaf(NamedTuple):
    """A string or a number."""

    path: Path
    text: str
    shapes: list[Shape]


def leaves_of(text: str, root: Schema) -> Iterator[Leaf]:
    """In the order in which the schema declares its keys."""
    return _leaves(json.loads(text, parse_float=Numeral, parse_int=Numeral), [root], ())


def pointer_to(path: Iterable[str | int]) -> str:
    return "".join(f"/{str(step).replace('~', '~0').replace('/', '~1')}" for step in path)


def with_leaves(data: Any, leaves: Iterable[tuple[Path, Any]]) -> Any:
    """JSON data with other values at some paths. It changes the data in place."""
    holder = [data]
    for path, value in leaves:
        parent: Any = holder
        *steps, last = (0, *path)
        for step in steps:
            parent = parent[step]
        parent[last] = value
    return holder[0]


def with_exact_decimals(text: str, root: Schema, *, keeps_zeros: bool) -> str:
    """Makes a string of each `Decimal` that would change, as Pydantic reads numbers as floats.

    With `keeps_zeros`, 19.90 changes too. Raises `ValueError` where that string would be a `str`.
    """
    if not _MAY_LOSE_DIGITS.search(text):
        return text
    exact = []
    for path, number, shapes in leaves_of(text, root):
        if type(number) is not Numeral or number.lstrip("-").isdigit():
            continue
        value, rounded = Decimal(number), Decimal(repr(float(number)))
        if value.as_tuple() == rounded.as_tuple() or (value == rounded and not keeps_zeros):
            continue
        readers = [is_decimal(it) for it in shapes if may_hold(it, f"{number}")]
        if any(readers) and not all(readers):
            raise ValueError(f"{number} would lose digits as a Decimal: write it as a string")
        exact += [(path, number)] * any(readers)
    return json.dumps(with_leaves(json.loads(text), exact)) if exact else text


def is_decimal(shape: Shape) -> bool:
    return type(shape) is String and any(it.name == "decimal" for it in shape.matching)


def _leaves(value: Any, schemas: Iterable[Schema], path: Path) -> Iterator[Leaf]:
    shapes = [shape for schema in dict.fromkeys(schemas) for shape in schema.shapes]
    if isinstance(value, str):
        yield Leaf(path, value, shapes)
    elif isinstance(value, list):
        arrays = [shape for shape in shapes if type(shape) is Array]
        for index, item in enumerate(value):
            yield from _leaves(item, [array.item(index) for array in arrays], (*path, index))
    elif isinstance(value, dict):
        objects = [shape for shape in shapes if type(shape) is Object]
        if len(objects) > 1:
            objects = [shape for shape in objects if may_be(shape, value)] or objects
        declared = (key for shape in objects for key in shape.declared or () if key in value)
        for key in dict.fromkeys([*declared, *value]):
            yield from _leaves(value[key], _members(objects, key), (*path, key))


def may_be(shape: Object, value: dict[str, Any]) -> bool:
    """Tells the branches of a union apart by their keys and their tags."""
    return all(key in value for key in shape.required) and all(
        any(may_hold(each, member) for each in shape.properties[key].shapes)
        for key, member in value.items()
        if isinstance(member, str) and key in shape.properties
    )


def may_hold(shape: Shape, text: str) -> bool:
    """Whether a leaf may have a shape."""
    if type(text) is Numeral:
        return type(shape) is Number
    return type(shape) is String and holds_string(shape, text) is not False


def _members(objects: list[Object], key: str) -> Iterator[Schema]:
    for shape in objects:
        if key in shape.properties:
            yield shape.properties[key]
            continue
        for rule in shape.rules:
            if any(may_hold(names, key) for names in rule.keys.shapes):
                yield rule.value
