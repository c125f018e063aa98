"""Writes an `Object` shape as grammar: a machine that takes or skips each known key in turn."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from llamarail._grammar.machines import explore, machine
from llamarail._grammar.nodes import EMPTY, NOTHING, Expr, repeat, seq, text
from llamarail._schema import algebra
from llamarail._schema.algebra import value_at
from llamarail._schema.avoidance import Avoidance
from llamarail._schema.free_keys import FreeKeys
from llamarail._schema.shapes import NEVER, Gap, Object
from llamarail._schema.spelling import QUOTE, escape

if TYPE_CHECKING:
    from llamarail._schema.writer import Writer

_OPEN, _CLOSE = text("{"), text("}")
_START, _IN_KEY, _AFTER_VALUE, _END = range(4)

# The phase; the next known key; how many members are written, while that matters; and a bit for
# each avoided object that the members so far still satisfy.
_Position = tuple[int, int, int, int]


def write_object(writer: Writer, shape: Object, pointer: str) -> Expr:
    if shape.avoiding:
        relevant = [other for other in shape.avoiding if not algebra.are_disjoint(shape, other)]
        shape = shape._replace(avoiding=tuple(relevant))
    is_open = writer.extra_keys or shape.declared is None
    members = _Members(writer, shape, is_open).write()
    if members is NOTHING and not is_open and (shape.min or shape.avoiding):
        # The declared keys are not enough, so the schema asks for others.
        members = _Members(writer, shape, is_open=True).write()
    if members is NOTHING and shape.min > 1:
        members = _Members(writer, shape, is_open=True, trusts_free_keys=True).write()
        if members is not NOTHING:
            writer.report(Gap("minProperties", pointer, "keys that are not declared could repeat"))
    if members is NOTHING and sum(bool(other.rules) for other in shape.avoiding) > 1:
        writer.doubtful_places.append(pointer)
    return seq(_OPEN, writer.marks.gap, members, _CLOSE)


class _Members:
    def __init__(
        self, writer: Writer, shape: Object, is_open: bool, trusts_free_keys: bool = False
    ) -> None:
        self._writer = writer
        self._shape = shape
        self._trusts_free_keys = trusts_free_keys
        self._names, known = known_names(shape, is_open)
        self._free_keys = FreeKeys(writer, shape, known, is_open)
        self._free_member = self._free_keys.member()
        self._separator = seq(writer.marks.comma, QUOTE)
        self._min = shape.min if shape.min > len(shape.required) else 0
        self._max = shape.max
        if self._free_member is NOTHING and (shape.max or 0) >= len(self._names):
            self._max = shape.max if shape.max == 0 else None
        self._after_required = max(
            (i + 1 for i, name in enumerate(self._names) if name in shape.required), default=0
        )
        unwritten = known.keys() - self._names
        has_free_keys = self._free_member is not NOTHING
        self._avoidance = Avoidance(shape.avoiding, self._names, unwritten, has_free_keys)

    def write(self) -> Expr:
        positions, edges = explore((_START, 0, 0, self._avoidance.unbroken_at_start), self._moves)
        finals = [number for number, position in enumerate(positions) if self._may_close(position)]
        return machine(edges, finals)

    def _may_close(self, position: _Position) -> bool:
        phase, index, count, unbroken = position
        if phase == _IN_KEY or index < self._after_required or count < self._min:
            return phase == _END
        return not unbroken or self._avoidance.closing_breaks(unbroken, index)

    def _moves(self, position: _Position) -> Iterable[tuple[Expr, _Position]]:
        phase, index, count, unbroken = position
        if phase == _END or count == self._max:
            return []
        if unbroken and not self._avoidance.can_break(unbroken, index):
            return []
        if phase != _IN_KEY:
            opening = QUOTE if phase == _START else self._separator
            return [(opening, (_IN_KEY, index, count, unbroken))]
        if index == len(self._names):
            return [(self._free_members(count, unbroken), (_END, 0, 0, 0))]
        return self._take_or_skip(index, count, unbroken)

    def _take_or_skip(
        self, index: int, count: int, unbroken: int
    ) -> Iterable[tuple[Expr, _Position]]:
        name, marks = self._names[index], self._writer.marks
        key = text(escape(name) + '"')
        counted = count + 1 if self._max is not None or count < self._min else count
        value = value_at(self._shape, name)
        ways = self._avoidance.values(value, unbroken, index) if unbroken else [(value, 0)]
        for schema, left in ways:
            member = seq(key, marks.colon, self._writer.value(schema), marks.gap)
            if member is NOTHING:
                self._writer.has_empty_member = True
            else:
                yield member, (_AFTER_VALUE, index + 1, counted, left)
        if name not in self._shape.required:
            yield (
                EMPTY,
                (_IN_KEY, index + 1, count, self._avoidance.after_skipping(unbroken, index)),
            )

    def _free_members(self, count: int, unbroken: int) -> Expr:
        """Free keys can repeat and the last wins, so only one counts, and a witness goes last."""
        missing = max(self._min - count, 1)
        if missing > 1 and not self._trusts_free_keys:
            return NOTHING
        room = None if self._max is None else self._max - count - 1
        member = self._free_member
        if not unbroken:
            return seq(member, repeat(seq(self._separator, member), missing - 1, room))
        witness = self._free_keys.member(breaking=self._avoidance.objects(unbroken))
        return seq(repeat(seq(member, self._separator), missing - 1, room), witness)


def known_names(shape: Object, is_open: bool) -> tuple[list[str], dict[str, None]]:
    """The keys to write, in order, and all the keys that a free one must not be."""
    written = dict.fromkeys([*(shape.declared or ()), *shape.required])
    mentioned = dict.fromkeys(shape.properties)
    for other in shape.avoiding:
        mentioned.update(dict.fromkeys([*other.required, *other.properties]))
        # To avoid an object that lacks a key is to ask for that key, as `dependencies` does.
        written.update(
            (name, None)
            for name, value in other.properties.items()
            if value is NEVER and not other.rules
        )
    if is_open or any(rule.invites and rule.value is not NEVER for rule in shape.rules):
        written.update(mentioned)
    return list(written), written | mentioned
