"""Builds `Members` nodes, and spells one out as a machine for the stages that know no objects."""

from collections.abc import Iterable, Iterator

from llamarail._grammar.machines import explore, machine
from llamarail._grammar.nodes import (
    EMPTY,
    NOTHING,
    Entry,
    Expr,
    Marks,
    Members,
    checked_counts,
    interned,
    is_encodable,
    repeat,
    seq,
    text,
)

_START, _BEFORE_KEY, _AFTER_MEMBER, _END = range(4)
# The phase, and the index of the next entry.
_Position = tuple[int, int]


def members(
    entries: Iterable[Entry],
    free: Expr,
    marks: Marks,
    *,
    is_ordered: bool,
    low: int = 0,
    high: int | None = None,
) -> Expr:
    """The inside of an object, with `low` to `high` members.

    `entries` may be lazy: it is read no further than a required one that cannot be written.
    """
    kept, required = [], 0
    for entry in entries:
        key, value, is_required = entry
        if value is not NOTHING and is_encodable(key):
            kept.append(entry)
            required += is_required
        elif is_required:
            return NOTHING
    most = len(kept) if free is NOTHING else None
    if high is not None and (most is None or high < most):
        most = high
    else:
        high = None
    if most is not None and most < max(low, required, 1):
        return NOTHING if low or required else EMPTY
    low, high = checked_counts(low if low > required else 0, high)
    has_one_order = len(kept) + (free is not NOTHING) < 2 and not low and high is None
    is_ordered = is_ordered or has_one_order
    return interned(Members, not (low or required), tuple(kept), free, marks, is_ordered, low, high)


def in_order(node: Members) -> Expr:
    """The texts whose members come as listed, or `NOTHING` if their number is bounded."""
    if node.min or node.max is not None:
        return NOTHING
    opening, colon, after_value, separator = node.marks
    entries = node.entries
    after_required = max((i + 1 for i, entry in enumerate(entries) if entry[2]), default=0)

    def moves(position: _Position) -> Iterator[tuple[Expr, _Position]]:
        phase, index = position
        if phase in (_START, _AFTER_MEMBER):
            yield opening if phase == _START else separator, (_BEFORE_KEY, index)
        elif phase == _BEFORE_KEY and index == len(entries):
            yield seq(node.free, repeat(seq(separator, node.free))), (_END, index)
        elif phase == _BEFORE_KEY:
            key, value, is_required = entries[index]
            yield seq(text(key), colon, value, after_value), (_AFTER_MEMBER, index + 1)
            if not is_required:
                yield EMPTY, (_BEFORE_KEY, index + 1)

    positions, edges = explore((_START, 0), moves)
    finals = [
        number
        for number, (phase, index) in enumerate(positions)
        if phase != _BEFORE_KEY and index >= after_required
    ]
    return machine(edges, finals)
