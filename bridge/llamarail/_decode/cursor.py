"""`Cursor`: where in its value a JSON text is, as that text grows."""

import json
import re
from typing import NamedTuple

from llamarail._schema.instances import pointer_to

_QUOTE, _BACKSLASH, _COMMA = b'"\\,'
_PLAIN_RUN = re.compile(rb'[^"\\]*')


class Scalar(NamedTuple):
    """A string, a number or a constant, with its offsets in bytes."""

    pointer: str
    start: int
    end: int


class Cursor:
    """It leaves syntax to the masks, and puts up with text that is not JSON."""

    def __init__(self, text: bytes = b"") -> None:
        self.text = bytearray()
        self.in_string = self.is_escaped = False
        # Those that have ended. A number ends only at the byte after it.
        self.scalars: list[Scalar] = []
        # By pointer, where each value that has ended starts and ends, arrays and objects too.
        self.spans: dict[str, tuple[int, int]] = {}
        # Where the outermost string, array or object ended, once it has.
        self.end: int | None = None
        # An index for each open array, and for each open object its key, or None before that.
        self._path: list[int | str | None] = []
        self._openings: list[int] = []
        # Where the open scalar or key starts.
        self._start: int | None = None
        self.read(text)

    @property
    def in_number(self) -> bool:
        return self.text[-1:].isdigit() and not self.in_string

    @property
    def _pointer(self) -> str:
        return pointer_to(step for step in self._path if step is not None)

    def read(self, piece: bytes) -> None:
        at = len(self.text)
        self.text += piece
        while at < len(self.text):
            at = self._read_in_string(at) if self.in_string else self._read_outside(at)

    def _read_in_string(self, at: int) -> int:
        if self.is_escaped or self.text[at] == _BACKSLASH:
            self.is_escaped = not self.is_escaped
        elif self.text[at] == _QUOTE:
            self.in_string = False
            self._end_scalar(at + 1)
            self._check_for_end(at + 1)
        elif run := _PLAIN_RUN.match(self.text, at):
            return run.end()
        return at + 1

    def _read_outside(self, at: int) -> int:
        byte, path = self.text[at], self._path
        if byte not in b'"[]{},: \t\r\n':
            self._start = at if self._start is None else self._start
            return at + 1
        self._end_scalar(at)
        if byte == _QUOTE:
            self.in_string, self._start = True, at
        elif byte in b"[{":
            path.append(0 if byte in b"[" else None)
            self._openings.append(at)
        elif byte in b"]}" and path:
            path.pop()
            self.spans[self._pointer] = self._openings.pop(), at + 1
            self._check_for_end(at + 1)
        elif byte == _COMMA and path:
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        return at + 1

    def _end_scalar(self, end: int) -> None:
        start, self._start = self._start, None
        if start is None:
            return
        if self._path and self._path[-1] is None:
            self._path[-1] = _key(self.text[start:end].decode(errors="replace"))
        else:
            self.scalars.append(Scalar(pointer := self._pointer, start, end))
            self.spans[pointer] = start, end

    def _check_for_end(self, at: int) -> None:
        if not self._path and self.end is None:
            self.end = at


def _key(text: str) -> str:
    try:
        return str(json.loads(text))
    except ValueError:
        return text
