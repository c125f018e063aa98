"""Reads the calls in a text that keeps to a syntax, or in the start of such a text."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from itertools import takewhile
from typing import NamedTuple

from llamarail._chat.calls.syntax import CallField, Form, Layout
from llamarail._decode.cursor import Cursor
from llamarail._schema.spelling import escape

# Given a tool's name, a text and where the arguments start: their JSON so far, and where they end.
ReadArguments = Callable[[str, str, int], tuple[str, int]]


class WrittenCall(NamedTuple):
    name: str
    # JSON text, which may be unfinished.
    arguments: str


class CallReader:
    def __init__(self, layouts: tuple[Layout, ...], names: Collection[str]) -> None:
        self._patterns = [
            (_pattern(layout.first, names), layout.later and _pattern(layout.later, names))
            for layout in layouts
        ]
        self._openings = tuple(_opening(layout.first, it) for layout in layouts for it in names)

    def may_start(self, text: str) -> bool:
        """Whether a text starts as calls do, as far as it goes."""
        return text.startswith(self._openings) or any(it.startswith(text) for it in self._openings)

    def calls(self, text: str, read_arguments: ReadArguments) -> Iterator[WrittenCall]:
        for first, later in self._patterns:
            head = first.match(text)
            while head:
                name = json.loads(f'"{head[1]}"')
                arguments, end = read_arguments(name, text, head.end())
                yield WrittenCall(name, arguments)
                if not later or not (head := later.match(text, end)):
                    return


def read_json(name: str, text: str, start: int) -> tuple[str, int]:
    cursor = Cursor(text[start:].encode())
    arguments = cursor.text[: cursor.end].decode()
    return arguments, start + len(arguments)


def _pattern(form: Form, names: Collection[str]) -> re.Pattern[str]:
    """A name counts only once something follows it, as it could be the start of another."""
    name = f"({'|'.join(re.escape(escape(name)) for name in names)})(?=[^\\w.-])"

    def piece(part: str | CallField) -> str:
        if part is CallField.NAME:
            return name
        return part.value if isinstance(part, CallField) else re.escape(part)

    return re.compile("".join(map(piece, form)))


def _opening(form: Form, name: str) -> str:
    known = takewhile(lambda part: part not in (CallField.ID, CallField.NUMBER), form)
    return "".join(part if isinstance(part, str) else escape(name) for part in known)
