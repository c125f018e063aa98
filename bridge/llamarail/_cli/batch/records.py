"""The lines that a batch writes. Every release must be able to resume version 1 of them.

Each line starts with the row's id and its stamp, `version:constraint:row`. The last two parts are
hashes of what the user wrote, never of anything compiled, so they are the same in every release.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from llamarail._cli.batch import version_1
from llamarail._cli.batch.fields import Fields
from llamarail._cli.batch.rows import Row
from llamarail._errors import LlamarailError
from llamarail._tasks.results import Completion

VERSION = "1"

# JSON needs no escape for these, but many programs take them for line breaks.
_LINE_BREAKS = {ord(char): f"\\u{ord(char):04x}" for char in "\x85\u2028\u2029"}
# In JSON, a raw line break can only be whitespace.
_ONE_LINE = _LINE_BREAKS | {ord("\n"): " ", ord("\r"): " "}


@dataclass(frozen=True)
class Record:
    """One line of output, with its line break."""

    line: bytes
    stamp: str
    failed: bool = False
    closed: bool = False
    # Why it failed, if it did so in this run.
    cause: str | None = None

    @classmethod
    def parse(cls, line: bytes) -> "Record | None":
        """The record on a line, or None if it does not hold a whole one."""
        try:
            fields = json.loads(line, parse_int=str)
        except (ValueError, RecursionError):
            return None
        stamp = fields.get("stamp") if isinstance(fields, dict) else None
        if not isinstance(stamp, str) or not stamp.partition(":")[0].isdigit() or ":" not in stamp:
            return None
        closed = fields.get("finish_reason") == "closed"
        return cls(line.rstrip() + b"\n", stamp, "error" in fields, closed)


class Recorder:
    """Writes the records of one constraint."""

    def __init__(self, identity: list[Any], fields: Fields, *, is_json: bool) -> None:
        self._prefix = f"{VERSION}:{_hash(identity)}:"
        self._fields = fields
        self._is_json = is_json

    def stamp(self, row: Row) -> str:
        source = [] if row.source is None else [row.source]
        return self._stamp(row.id, row.content, *source)

    def is_record_of(self, record: Record, row: Row) -> bool:
        """Whether a record is this row's, even if another release read the row differently."""
        readings = version_1.readings(row, self._fields, has_failed=record.failed)
        return any(record.stamp == self._stamp(*reading) for reading in readings)

    def has_same_constraint(self, record: Record) -> bool:
        """Whether a record was written under this constraint."""
        return record.stamp.startswith(self._prefix)

    def head(self, row: Row) -> bytes:
        """How the row's line starts, whatever the outcome."""
        return _encode(f'{{"id": {_json(row.id)}, "stamp": "{self.stamp(row)}", ')

    def success(self, row: Row, completion: Completion[Any]) -> Record:
        # JSON goes in as the model wrote it, since parsing it could round its numbers.
        value = completion.text if self._is_json else _json(completion.text)
        confidence = completion.confidence and {
            pointer: float(f"{chance:.4g}") for pointer, chance in completion.confidence.items()
        }
        details = {
            **({} if completion.reasoning is None else {"reasoning": completion.reasoning}),
            **({} if confidence is None else {"confidence": confidence}),
            "finish_reason": completion.finish_reason,
            "prompt_tokens": completion.prompt_tokens,
            "completion_tokens": completion.completion_tokens,
        }
        line = self._line(row, f'"value": {value}, {_json(details)[1:-1]}')
        return Record(line, self.stamp(row), closed=completion.finish_reason == "closed")

    def failure(self, row: Row, error: Exception) -> Record:
        fields = {"type": _public_name(error), "message": str(error)}
        if isinstance(error, LlamarailError) and hasattr(error, "text"):
            fields["text"] = error.text
        line = self._line(row, f'"error": {_json(fields)}')
        return Record(line, self.stamp(row), failed=True, cause=f"id {_json(row.id)}: {error}")

    def _stamp(self, *reading: Any) -> str:
        return self._prefix + _hash(reading, sort_keys=True)

    def _line(self, row: Row, members: str) -> bytes:
        return self.head(row) + _encode(members) + b"}\n"


class InputError(Exception):
    """A row of the input cannot be read."""


def _public_name(error: Exception) -> str:
    """The error's class, or for a private one the public class that it derives from."""
    if not isinstance(error, LlamarailError):
        return type(error).__name__
    public = (kind for kind in type(error).__mro__ if kind.__module__ == LlamarailError.__module__)
    return next(public).__name__


def _hash(data: Any, *, sort_keys: bool = False) -> str:
    text = json.dumps(data, separators=(",", ":"), sort_keys=sort_keys)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)


def _encode(text: str) -> bytes:
    # A lone surrogate can only be inside a string, where Python's escape for it is also JSON's.
    return text.translate(_ONE_LINE).encode(errors="backslashreplace")
