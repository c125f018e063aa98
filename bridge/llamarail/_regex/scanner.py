"""A cursor over a pattern, and the dialects that it may be written in."""

import re
from enum import Enum

from llamarail._errors import ConstraintError


class Dialect(Enum):
    PYTHON = "Python"
    ECMA = "ECMA-262"
    RUST = "Rust"


_BLANKS = re.compile(r"(?:[ \t\n\r\f\v]|#[^\n]*)*")
_RUST_BLANKS = re.compile(r"(?:[^\S\x1c-\x1f]|#[^\n]*)*")


class Scanner:
    def __init__(self, pattern: str, dialect: Dialect) -> None:
        self.pattern = pattern
        self.dialect = dialect
        self.position = 0

    def peek(self) -> str:
        """The next character, or "" at the end."""
        return self.pattern[self.position : self.position + 1]

    def next(self) -> str:
        character = self.peek()
        self.position += len(character)
        return character

    def take(self, literal: str) -> bool:
        found = self.pattern.startswith(literal, self.position)
        self.position += len(literal) * found
        return found

    def match(self, syntax: re.Pattern[str]) -> re.Match[str] | None:
        if found := syntax.match(self.pattern, self.position):
            self.position = found.end()
        return found

    def skip_blanks(self) -> None:
        """Pass what the verbose flag ignores."""
        self.match(_RUST_BLANKS if self.dialect is Dialect.RUST else _BLANKS)

    def error(self, cause: str, position: int) -> ConstraintError:
        shown = self.pattern if len(self.pattern) <= 80 else self.pattern[:77] + "..."
        return ConstraintError(f"{cause}, at position {position} of the regex {shown!r}")
