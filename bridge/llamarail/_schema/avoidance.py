"""Tracks, key by key, the objects that a value must not be.

A value avoids an object by breaking it: by lacking a key that it requires, or by holding a value
that it refuses. A set of avoided objects is an integer, with one bit for each.
"""

from collections.abc import Callable

from llamarail._grammar.limits import spend
from llamarail._schema.algebra import both, is_empty, opposite, value_at
from llamarail._schema.shapes import ANYTHING, Object, Schema


class Avoidance:
    """`names` are the keys in writing order. The other known keys, `unwritten`, are absent."""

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
        # By index into `names`: the objects broken by skipping that key, by skipping it and all
        # later ones, and by some choice for it or a later key.
        self._by_skipping = [0] * len(names)
        self._by_closing = [0] * (len(names) + 1)
        self._breakable = [self._bits_where(lambda other: has_free_keys and bool(other.rules))] * (
            len(names) + 1
        )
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
