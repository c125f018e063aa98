"""Writes an `Object` shape as grammar.

Most objects are plain `Members`. One that counts its members or avoids other objects is a machine
that takes or skips each known key in turn. With `key_order="any"` only exports get that machine.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from llamarail._grammar.limits import spend
from llamarail._grammar.machines import explore, machine
from llamarail._grammar.members import members
from llamarail._grammar.nodes import (
    EMPTY,
    NOTHING,
    Entry,
    Expr,
    Need,
    alt,
    fallback,
    is_encodable,
    repeat,
    seq,
    text,
)
from llamarail._schema.algebra import are_disjoint, both, is_empty, opposite, value_at
from llamarail._schema.free_keys import FreeKeys
from llamarail._schema.shapes import ANYTHING, NEVER, Object, Schema, Unenforced
from llamarail._schema.spelling import QUOTE, escape
from llamarail._schema.values import longest
from llamarail._schema.visitors import ValueWriter

_OPEN, _CLOSE = text("{"), text("}")
# A free key that repeats would be valid, and is only pointless.
_AVOID_REPEATS = Need()
_START, _IN_KEY, _AFTER_VALUE, _END = range(4)
# Past this, the remaining ways to avoid an object are written in the declared order only.
_MAX_CASES = 16

# The phase; the next known key; how many members are written, while that matters; and a bit for
# each avoided object that the members so far still satisfy.
_Position = tuple[int, int, int, int]


def write_object(writer: ValueWriter, shape: Object, pointer: str) -> Expr:
    if shape.avoiding:
        relevant = [other for other in shape.avoiding if not are_disjoint(shape, other)]
        shape = shape._replace(avoiding=tuple(relevant))
    is_open = writer.extra_keys or shape.declared is None
    if shape.avoiding or shape.min > len(shape.required) or shape.max is not None:
        inside = _machine_members(writer, shape, is_open, pointer)
    else:
        inside = _plain_members(writer, shape, is_open)
    return seq(_OPEN, writer.marks.gap, inside, _CLOSE)


def known_names(shape: Object, is_open: bool) -> tuple[list[str], dict[str, None]]:
    """The keys to write, in order, and all the keys that a free one must not be."""
    written = shape.names
    mentioned = dict.fromkeys(shape.properties)
    for other in shape.avoiding:
        mentioned.update(dict.fromkeys([*other.required, *other.properties]))
        # An object that forbids a key is broken by writing that key. `dependencies` relies on it.
        written.update(
            (name, None)
            for name, value in other.properties.items()
            if value is NEVER and not other.rules
        )
    if is_open or any(rule.is_requested and rule.value is not NEVER for rule in shape.rules):
        written.update(mentioned)
    return list(written), written | mentioned


def _plain_members(writer: ValueWriter, shape: Object, is_open: bool) -> Expr:
    names, known = known_names(shape, is_open)
    free = FreeKeys(writer, shape, known, is_open).member(_AVOID_REPEATS)

    def entries() -> Iterator[Entry]:
        for name in names:
            if (value := writer.value(value_at(shape, name))) is NOTHING:
                writer.has_empty_member = True
            yield escape(name) + '"', value, name in shape.required

    spend(5 * len(names))
    is_ordered = writer.key_order == "declared"
    return members(entries(), free, writer.marks.in_object, is_ordered=is_ordered)


def _machine_members(writer: ValueWriter, shape: Object, is_open: bool, pointer: str) -> Expr:
    builder = _MemberMachine(writer, shape, is_open, pointer)
    written = builder.in_order()
    if written is NOTHING and not is_open and (shape.min or shape.avoiding):
        # The declared keys are not enough, so the schema asks for others.
        builder = _MemberMachine(writer, shape, True, pointer)
        written = builder.in_order()
    if builder.needs_distinct_keys:
        counted = builder.in_order(_FreeKeysCount.EACH)
        written = counted if written is NOTHING else fallback(counted, written)
        if (
            written is NOTHING
            and (written := builder.in_order(_FreeKeysCount.REPEATS_TOO)) is not NOTHING
        ):
            writer.report(Unenforced("minProperties", pointer, "too few distinct keys were found"))
            return written
    if written is NOTHING and sum(bool(other.rules) for other in shape.avoiding) > 1:
        writer.maybe_satisfiable.append(pointer)
    if writer.key_order == "any" and written is not NOTHING:
        return fallback(builder.in_any_order(written), written)
    return written


class _FreeKeysCount(Enum):
    """How free keys count towards `minProperties`."""

    # All together as one, which holds even in an export, where they can repeat.
    AS_ONE = auto()
    # One each, while the matcher's memory keeps them distinct.
    EACH = auto()
    # One each, even if they repeat, which leaves the keyword unenforced.
    REPEATS_TOO = auto()


class _MemberMachine:
    """Writes the members of an object that counts them or avoids other objects.

    A state is a `_Position`. The known keys are taken or skipped in order, and free keys come last.
    """

    def __init__(self, writer: ValueWriter, shape: Object, is_open: bool, pointer: str) -> None:
        self._writer = writer
        self._shape = shape
        self._pointer = pointer
        self._counting = _FreeKeysCount.AS_ONE
        self._names, known = known_names(shape, is_open)
        self._free_keys = FreeKeys(writer, shape, known, is_open)
        self._free_member = self._free_keys.member(_AVOID_REPEATS)
        self._members: dict[tuple[str, Schema], Expr] = {}
        self._separator = writer.marks.in_object.separator
        self._min = shape.min if shape.min > len(shape.required) else 0
        self._max = shape.max
        if self._free_member is NOTHING and (shape.max or 0) >= len(self._names):
            self._max = shape.max if shape.max == 0 else None
        self._after_required = max(
            (i + 1 for i, name in enumerate(self._names) if name in shape.required), default=0
        )
        unwritten = known.keys() - self._names
        has_free_keys = self._free_member is not NOTHING
        self._avoidance = _Avoidance(shape.avoiding, self._names, unwritten, has_free_keys)
        self.needs_distinct_keys = has_free_keys and self._min > len(shape.required) + 1

    def in_any_order(self, in_order: Expr) -> Expr:
        """The members that `in_order` has, in every order, as far as that can be written."""
        shape = self._shape
        if len(self._names) + (self._free_member is not NOTHING) < 2:
            return in_order
        options = [self._unordered(case) for case in _plain_cases(shape, self._names)]
        return alt(*options, in_order if shape.avoiding else NOTHING)

    def _unordered(self, case: _Case) -> Expr:
        writer, low, high = self._writer, self._shape.min, self._shape.max
        entries = [
            (escape(name) + '"', writer.value(value), name in case.required)
            for name, value in case.values.items()
        ]
        free = self._free_member
        if low - len(case.required) > 1 and free is not NOTHING:
            declared = sum(value is not NOTHING and is_encodable(key) for key, value, _ in entries)
            free = self._counted_member if len(self._sampled_members) + declared >= low else NOTHING
        return members(entries, free, writer.marks.in_object, is_ordered=False, low=low, high=high)

    @cached_property
    def _sampled_members(self) -> list[str]:
        """Sample free members with distinct keys: as many as the minimum, or all that are found."""
        return self._free_keys.distinct_members(self._shape.min)

    @cached_property
    def _counted_member(self) -> Expr:
        return self._free_keys.member(self._need(self._sampled_members))

    def _need(self, sampled: list[str]) -> Need:
        return self._writer.need("minProperties", self._pointer, longest(sampled) + 1)

    def _member(self, name: str, value: Schema) -> Expr:
        if (name, value) not in self._members:
            key, marks = text(escape(name) + '"'), self._writer.marks
            self._members[name, value] = seq(key, marks.colon, self._writer.value(value), marks.gap)
        return self._members[name, value]

    def in_order(self, counting: _FreeKeysCount = _FreeKeysCount.AS_ONE) -> Expr:
        self._counting = counting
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
        name = self._names[index]
        counted = count + 1 if self._max is not None or count < self._min else count
        value = value_at(self._shape, name)
        ways = self._avoidance.values(value, unbroken, index) if unbroken else [(value, 0)]
        for schema, left in ways:
            member = self._member(name, schema)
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
        """One or more free members. If an avoided object is still unbroken, the last breaks it."""
        missing = max(self._min - count, 1)
        room = None if self._max is None else self._max - count - 1
        if missing == 1:
            member = self._free_member
        elif self._counting is _FreeKeysCount.REPEATS_TOO:
            member = self._free_keys.member(None)
        elif self._counting is _FreeKeysCount.EACH and len(self._sampled_members) >= missing:
            member = self._counted_member
        else:
            return NOTHING
        if not unbroken:
            return seq(member, repeat(seq(self._separator, member), missing - 1, room))
        last = self._breaking_member(self._avoidance.objects(unbroken), missing)
        return seq(repeat(seq(member, self._separator), missing - 1, room), last)

    def _breaking_member(self, avoided: list[Object], missing: int) -> Expr:
        """A free member that breaks every object in `avoided`.

        If few keys can do so, it may repeat an earlier key. Parsers keep the last value, so it
        still breaks them.
        """
        keys = self._free_keys
        if self._counting is _FreeKeysCount.REPEATS_TOO or not keys.never_run_out(avoided):
            is_counted = missing > 1 and self._counting is _FreeKeysCount.EACH
            return NOTHING if is_counted else keys.member(None, avoided)
        sampled = keys.distinct_members(missing, avoided)
        need = self._need(sampled) if missing > 1 else Need(spare_bytes=longest(sampled) + 1)
        return keys.member(need, avoided)


class _Avoidance:
    """Tracks, key by key, the objects that a value must not be.

    A value avoids an object by breaking it: by lacking a key that it requires, or by holding a
    value that it refuses. A set of avoided objects is an integer, with one bit for each.
    `names` are the keys in writing order. The other known keys, `unwritten`, are absent.
    """

    def __init__(
        self,
        avoided: tuple[Object, ...],
        names: list[str],
        unwritten: set[str],
        has_free_keys: bool,
    ) -> None:
        spend(len(avoided) * len(names))
        self._avoided = avoided
        self._names = names
        self.unbroken_at_start = self._bits_where(
            lambda other: unwritten.isdisjoint(other.required)
        )
        by_free_key = self._bits_where(lambda other: has_free_keys and bool(other.rules))
        # By index into `names`: the objects broken by skipping that key, by skipping it and all
        # later ones, and by some choice for it or a later key.
        self._by_skipping = [0] * len(names)
        self._by_closing = [0] * (len(names) + 1)
        self._breakable = [by_free_key] * (len(names) + 1)
        for index in reversed(range(len(names) if avoided else 0)):
            self._fill_tables(index)

    def can_break(self, unbroken: int, index: int) -> bool:
        return not unbroken & ~self._breakable[index]

    def closing_breaks(self, unbroken: int, index: int) -> bool:
        return not unbroken & ~self._by_closing[index]

    def after_skipping(self, unbroken: int, index: int) -> int:
        return unbroken & ~self._by_skipping[index]

    def objects(self, unbroken: int) -> list[Object]:
        return [other for bit, other in enumerate(self._avoided) if unbroken >> bit & 1]

    def values(self, schema: Schema, unbroken: int, index: int) -> list[tuple[Schema, int]]:
        """The parts of a key's schema, each with the objects that it leaves unbroken."""
        ways = [(schema, unbroken)]
        for bit, other in enumerate(self._avoided):
            if (
                unbroken >> bit & 1
                and (tolerated := value_at(other, self._names[index])) is not ANYTHING
            ):
                can_wait = self.can_break(1 << bit, index + 1)
                ways = [
                    (part, left & ~(breaks << bit))
                    for whole, left in ways
                    for part, breaks in _split(whole, tolerated, can_wait)
                ]
        return ways

    def _fill_tables(self, index: int) -> None:
        name = self._names[index]
        by_skipping = self._by_skipping[index] = self._bits_where(
            lambda other: name in other.required
        )
        by_value = self._bits_where(lambda other: value_at(other, name) is not ANYTHING)
        self._by_closing[index] = self._by_closing[index + 1] | by_skipping
        self._breakable[index] = self._breakable[index + 1] | by_skipping | by_value

    def _bits_where(self, test: Callable[[Object], bool]) -> int:
        return sum([test(other) << bit for bit, other in enumerate(self._avoided)])


def _split(schema: Schema, tolerated: Schema, can_wait: bool) -> list[tuple[Schema, bool]]:
    """The values that break an object, and the values that may leave that to a later key."""
    spend(5)
    if is_empty(both(schema, tolerated)):
        return [(schema, True)]
    breaking = both(schema, opposite(tolerated))
    return [(breaking, True)] * (not is_empty(breaking)) + [(schema, False)] * can_wait


class _Case(NamedTuple):
    """An object that is only values and required keys, as keys in any order need.

    To avoid `{"required": ["a"], "properties": {"b": {"const": 1}}}` is to be one of two such
    objects: one with no `a`, or one that requires a `b` other than 1.
    """

    values: dict[str, Schema]
    required: frozenset[str]


def _plain_cases(shape: Object, names: list[str]) -> list[_Case]:
    """The cases that together make up a shape. `names` are the known keys that may be written."""
    cases = [_Case({name: value_at(shape, name) for name in names}, frozenset(shape.required))]
    for avoided in shape.avoiding:
        cases = list(
            islice((way for case in cases for way in _breaking(case, avoided)), _MAX_CASES)
        )
    return cases


def _breaking(case: _Case, avoided: Object) -> Iterable[_Case]:
    spend(5 + len(case.values))
    is_broken = any(case.values.get(name, NEVER) is NEVER for name in avoided.required) or any(
        is_empty(both(value, value_at(avoided, name)))
        for name, value in case.values.items()
        if name in case.required
    )
    return [case] if is_broken else _ways_to_break(case, avoided)


def _ways_to_break(case: _Case, avoided: Object) -> Iterator[_Case]:
    for name in avoided.required:
        if name not in case.required:
            yield _Case(case.values | {name: NEVER}, case.required)
    for name, value in case.values.items():
        tolerated = value_at(avoided, name)
        if tolerated is not ANYTHING and not is_empty(refused := both(value, opposite(tolerated))):
            yield _Case(case.values | {name: refused}, case.required | {name})
