"""`Scanner`: follows JSON text from inside one array or object, with a stack of `Level`s."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from llamarail._engine.memory.values import (
    STRING_BODY,
    Container,
    Member,
    Seen,
    Value,
    bare_starts,
    bare_value,
    end_of,
    may_become,
    respell,
)

QUOTE, BACKSLASH, _COMMA = b'"\\,'
WHITESPACE = b" \t\n\r"
_BARE = re.compile(rb'[^ \t\n\r"\\,:\[\]{}]*')


@dataclass(eq=False, slots=True)
class Scanner:
    """It leaves syntax to the DFA, and must put up with text that is not JSON.

    Such text can come because a scanner may outlive the thread that needed it. Nothing changes a
    scanner but its cache, so forks and rollbacks can share it.
    """

    level: Level
    in_string: bool = False
    # The scalar being written, without its opening quote. It stays empty if nothing compares it.
    text: bytes = b""
    after_backslash: bool = False
    # Whether the last item to end had been seen before.
    was_repeat: bool = False
    _suffixes: list[bytes] | None = None

    def read(self, data: bytes) -> Scanner | None:
        """The scanner after more text, or None once its outermost array or object has closed."""
        level, in_string, text = self.level, self.in_string, self.text
        if in_string and not self.after_backslash and QUOTE not in data and BACKSLASH not in data:
            return self._within_string(data)
        if not (in_string or text or data.strip(WHITESPACE)):
            return self
        at, after_backslash, was_repeat = 0, self.after_backslash, self.was_repeat
        while at < len(data):
            value: Value | None = None
            if in_string:
                end = end_of(STRING_BODY, data, at + after_backslash)
                after_backslash = end < len(data) and data[end] == BACKSLASH
                end += after_backslash
                is_key = level.place is None and level.is_watched
                if is_key or level.keeps_values:
                    text += data[at:end]
                if end < len(data):
                    string, in_string, text = b"".join(respell(text)) + b'"', False, b""
                    level, value = (level.at(string), None) if is_key else (level, string)
                at = end + 1
            elif (end := end_of(_BARE, data, at)) > at:
                text += data[at:end] if level.keeps_values else b""
                at = end
            elif text:
                value, text = bare_value(text), b""
            else:
                byte, at = data[at], at + 1
                if byte == QUOTE:
                    in_string = True
                elif byte == _COMMA and level.is_watched:
                    level = level.after_comma()
                elif byte in b"[{":
                    level = level.opening(is_object=byte in b"{")
                elif byte in b"]}":
                    if level.parent is None:
                        return None
                    level, value = level.parent, level.value() if level.is_compared else None
                elif byte == BACKSLASH:  # Only strings hold one, so it has misread the quotes.
                    return None
            if value is not None and level.keeps_values:
                was_repeat = level.seen is not None and value in level.seen
                level = level.after_value(value)
        return Scanner(level, in_string, text, after_backslash, was_repeat)

    def _within_string(self, data: bytes) -> Scanner:
        """`read`, for the usual token, which neither ends the string nor starts an escape."""
        level, suffixes = self.level, self._suffixes
        if not (level.keeps_values or (level.place is None and level.is_watched)):
            return self
        if suffixes and BACKSLASH in self.text:
            suffixes = None
        elif suffixes:
            suffixes = [suffix[len(data) :] for suffix in suffixes if suffix.startswith(data)]
        return Scanner(level, True, self.text + data, False, self.was_repeat, suffixes)

    @property
    def ends_in_repeat(self) -> bool:
        """Whether the item that ends here is a repeat. A number could still go on."""
        if self.text and self.level.seen:
            return bare_value(self.text) in self.level.seen
        return self.was_repeat

    @property
    def is_at_risk(self) -> bool:
        level = self.level
        if not level.is_watched:
            return False
        if self.in_string:
            return bool(self.rival_suffixes())
        if self.text:
            return may_become(self.text, level.starts())
        return bool(level.candidates() or level.rivals())

    def rival_suffixes(self) -> list[bytes]:
        """What would finish the open string as each rival, from its last whole character on."""
        if self._suffixes is None:
            start = respell(self.text)[0]
            self._suffixes = [
                value[len(start) :]
                for value in self.level.candidates()
                if type(value) is bytes and value.startswith(start)
            ]
        return self._suffixes

    @property
    def is_between_characters(self) -> bool:
        return self.in_string and not respell(self.text)[1]

    def risky_bytes(self) -> set[int] | None:
        """The next bytes that can keep it at risk, or None for any."""
        if self.is_between_characters:
            return {BACKSLASH, *(suffix[0] for suffix in self.rival_suffixes())}
        return None

    def signature(self) -> Hashable:
        """A key for searches. It ignores how values are spelled, and the order of keys."""
        level = self.level
        scalar = respell(self.text) if self.in_string else bare_value(self.text)
        return level.parent, level.value(), level.place, level.is_after_member, scalar


class _Members(NamedTuple):
    last: Member
    earlier: _Members | None


@dataclass(eq=False, slots=True)
class Level:
    """An array or object that is still open, and what it could turn out to repeat.

    Nothing changes a level but its caches, so forks and rollbacks can share it.
    """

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
