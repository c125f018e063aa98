"""`Scanner`: follows JSON text from inside one array or object, to the end of that."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass

from llamarail._engine.memory.levels import Level
from llamarail._engine.memory.values import (
    STRING_BODY,
    Value,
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
