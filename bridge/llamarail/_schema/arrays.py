"""Writes an `Array` shape as grammar."""

from collections.abc import Iterator
from math import comb

from llamarail._grammar.limits import spend
from llamarail._grammar.machines import explore, machine
from llamarail._grammar.nodes import (
    EMPTY,
    NOTHING,
    Expr,
    Need,
    distinct,
    optional,
    repeat,
    seq,
    text,
)
from llamarail._schema import algebra
from llamarail._schema.algebra import both, opposite
from llamarail._schema.scalars import least
from llamarail._schema.shapes import Array, Schema, Unenforced
from llamarail._schema.values import constant, distinct_values, finite_values, longest
from llamarail._schema.visitors import ValueWriter

_MAX_UNIQUE_STATES = 2048
_OPEN, _CLOSE = text("["), text("]")

# How many items have been written, up to the last index that matters; how many of them each
# `contains` has counted; and the values that unique items have used.
_Position = tuple[int, tuple[int, ...], frozenset[Schema]]


def write_array(writer: ValueWriter, shape: Array) -> Expr:
    high = shape.max
    if writer.value(shape.rest) is NOTHING:
        high = least(high, len(shape.prefix))
    shape = shape._replace(max=high)
    values = need = None
    if shape.unique and (high is None or high > 1):
        # A few values are tracked in the grammar itself, so the exports enforce it too.
        values = _unique_values(shape)
        if values is None:
            need = _need_for_unique_items(writer, shape, shape.unique)
    elif shape.is_set and shape.min <= 1 and not shape.contains:
        need = Need()
    if shape.prefix or shape.contains or values is not None:
        items = _Items(writer, shape, values, need).write()
    else:
        items = _uniform_items(writer, shape, need)
    return seq(_OPEN, writer.marks.gap, items, _CLOSE)


def _need_for_unique_items(writer: ValueWriter, shape: Array, pointer: str) -> Need | None:
    """What the matcher's memory is to enforce, unless that could lead to a dead end."""
    if shape.contains:
        reason = "beside contains, it needs items from a small, finite set of values"
    elif (spare_bytes := _spare_bytes(writer, shape)) is None:
        reason = f"no {shape.min:,} distinct items were found for minItems"
    else:
        return writer.need("uniqueItems", pointer, spare_bytes)
    writer.report(Unenforced("uniqueItems", pointer, reason))
    return None


def _spare_bytes(writer: ValueWriter, shape: Array) -> int | None:
    """A length in bytes within which every required item has an unused value, or None.

    An item needs one value more than there are earlier items that could use up its values.
    """
    spare_bytes = 0
    last = shape.min - 1
    for index in {*range(1, min(last, len(shape.prefix))), last} if last > 0 else ():
        item, earlier = shape.item(index), shape.prefix[:index]
        count = 1 + index - sum(algebra.is_empty(both(item, other)) for other in earlier)
        texts = distinct_values(writer.value(item), count, writer.marks.gap)
        if len(texts) < count:
            return None
        spare_bytes = max(spare_bytes, longest(texts))
    return spare_bytes


def _item(writer: ValueWriter, schema: Schema, need: Need | None) -> Expr:
    value = writer.value(schema)
    return seq(value if need is None else distinct(value, need), writer.marks.gap)


def _uniform_items(writer: ValueWriter, shape: Array, need: Need | None) -> Expr:
    if shape.max == 0:
        return NOTHING if shape.min else EMPTY
    item = _item(writer, shape.rest, need)
    more = repeat(seq(writer.marks.comma, item), max(shape.min - 1, 0), shape.max and shape.max - 1)
    return seq(item, more) if shape.min else optional(seq(item, more))


class _Items:
    """Writes the items as a machine with one edge for each, so bounds on edges count items."""

    def __init__(
        self, writer: ValueWriter, shape: Array, values: list[Schema] | None, need: Need | None
    ) -> None:
        self._writer = writer
        self._shape = shape
        self._values = values
        self._need = need
        self._last_index = max([1, len(shape.prefix), *(wanted.start for wanted in shape.contains)])

    def write(self) -> Expr:
        shape = self._shape
        start: _Position = (0, (0,) * len(shape.contains), frozenset())
        positions, edges = explore(start, self._moves)
        finals = [
            number
            for number, (_, counts, _) in enumerate(positions)
            if all(
                count >= wanted.min for count, wanted in zip(counts, shape.contains, strict=True)
            )
        ]
        return machine(edges, finals, shape.min, shape.max)

    def _moves(self, position: _Position) -> Iterator[tuple[Expr, _Position]]:
        index, counts, used = position
        marks = self._writer.marks
        if self._shape.max is not None and max(index, len(used)) >= self._shape.max:
            return
        for schema, now_used in self._candidates(index, used):
            for item, now_counts in self._counted(schema, index, counts):
                spend(5)
                label = seq(marks.comma if index else EMPTY, _item(self._writer, item, self._need))
                if label is not NOTHING:
                    yield label, (min(index + 1, self._last_index), now_counts, now_used)

    def _candidates(
        self, index: int, used: frozenset[Schema]
    ) -> list[tuple[Schema, frozenset[Schema]]]:
        item = self._shape.item(index)
        if self._values is None:
            return [(item, used)]
        return [(both(item, value), used | {value}) for value in self._values if value not in used]

    def _counted(
        self, item: Schema, index: int, counts: tuple[int, ...]
    ) -> list[tuple[Schema, tuple[int, ...]]]:
        """Split an item by which of the `contains` count it."""
        ways: list[tuple[Schema, tuple[int, ...]]] = [(item, ())]
        for wanted, count in zip(self._shape.contains, counts, strict=True):
            if index < wanted.start or (wanted.max is None and count >= wanted.min):
                ways = [(schema, (*before, count)) for schema, before in ways]
                continue
            split = []
            for schema, before in ways:
                if wanted.max is None or count < wanted.max:
                    split.append((both(schema, wanted.schema), (*before, count + 1)))
                # With no maximum, it does no harm to leave a matching item uncounted.
                missed = schema if wanted.max is None else both(schema, opposite(wanted.schema))
                split.append((missed, (*before, count)))
            ways = [way for way in split if not algebra.is_empty(way[0])]
        return ways


def _unique_values(shape: Array) -> list[Schema] | None:
    """Each value that an item can have, if there are few enough to track which have been used."""
    has_rest = shape.max is None or shape.max > len(shape.prefix)
    values = finite_values([*shape.prefix, *[shape.rest] * has_rest])
    if values is None:
        return None
    subsets = 0
    for size in range((least(shape.max, len(values)) or 0) + 1):
        subsets += comb(len(values), size)
        if subsets > _MAX_UNIQUE_STATES:
            return None
    return [constant(value) for value in values]
