"""`Level`: one array or object that is still open, and what it could turn out to repeat."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from llamarail._engine.memory.values import Container, Member, Seen, Value, bare_starts


class _Members(NamedTuple):
    last: Member
    earlier: _Members | None


@dataclass(eq=False, slots=True)
class Level:
    """Nothing changes a level but its caches, so forks and rollbacks can share it."""

    parent: Level | None
    is_object: bool
    # Whether it is within an item that must be distinct, so that its whole value matters.
    is_compared: bool = False
    # The items or keys that must not come again. It is None if there is no such rule.
    seen: Seen | None = None
    members: _Members | None = None
    # The index or the key of the member being written. It is None while a key is awaited.
    place: bytes | int | None = None
    # Whether a member has ended, and no comma has followed yet.
    is_after_member: bool = False
    _rivals: list[Container] | None = None
    _candidates: list[Value] | None = None
    _starts: set[bytes] | None = None

    @property
    def is_watched(self) -> bool:
        """Whether its members matter. In any other level, only the brackets are followed."""
        return self.is_compared or self.seen is not None

    @property
    def keeps_values(self) -> bool:
        return self.is_compared or (self.seen is not None and not self.is_object)

    def opening(self, is_object: bool) -> Level:
        return Level(self, is_object, self.keeps_values, place=None if is_object else 0)

    def with_seen(self, seen: Seen, place: bytes | int | None) -> Level:
        return Level(self.parent, self.is_object, self.is_compared, seen, self.members, place)

    def at(self, place: bytes | int | None) -> Level:
        return Level(self.parent, self.is_object, self.is_compared, self.seen, self.members, place)

    def after_comma(self) -> Level:
        return self.at(self.place + 1 if isinstance(self.place, int) else None)

    def after_value(self, value: Value) -> Level:
        if not self.keeps_values:
            return self
        seen, members = self.seen, self.members
        if seen is not None and not self.is_object:
            seen = seen.plus(value)
        if self.is_compared:
            members = _Members((self.place, value), members)
        return Level(self.parent, self.is_object, self.is_compared, seen, members, self.place, True)

    def value(self) -> Container:
        # Where a key may repeat, the last one wins.
        return Container(self.is_object, frozenset(dict(reversed([*self._newest_first()])).items()))

    def outwards(self) -> Iterator[Level]:
        level: Level | None = self
        while level:
            yield level
            level = level.parent

    def rivals(self) -> list[Container]:
        """The values that this one must not equal, and still could."""
        if self._rivals is None:
            outer = self.parent.candidates() if self.parent and self.is_compared else []
            self._rivals = [
                value
                for value in outer
                if isinstance(value, Container)
                and value.is_object == self.is_object
                and all(member in value.members for member in self._newest_first())
                and (type(self.place) is not bytes or self.place in dict(value.members))
            ]
        return self._rivals

    def candidates(self) -> list[Value]:
        """The keys or values that would keep the text at risk if they came next."""
        if self._candidates is None:
            members = [member for rival in self.rivals() for member in rival.members]
            found: list[Value]
            if self.place is None:
                found = [key for key, _ in members if key is not None]
            else:
                found = [value for place, value in members if place == self.place]
            if self.seen and (self.place is None or not self.is_object):
                found += self.seen
            self._candidates = [] if self.is_after_member else found
        return self._candidates

    def starts(self) -> set[bytes]:
        """How the candidates that are numbers or literals can start."""
        if self._starts is None:
            self._starts = bare_starts(self.candidates())
        return self._starts

    def _newest_first(self) -> Iterator[Member]:
        members = self.members
        while members:
            yield members.last
            members = members.earlier
