"""The lines that a batch writes. Each starts with its row's id and its stamp."""

import json
from dataclasses import dataclass, replace
from typing import Any

from llamarail._cli.batch.rows import Row, Rows
from llamarail._cli.batch.spans import spans_in_cells
from llamarail._cli.batch.stamps import Stamp, Stamper
from llamarail._cli.files import exact_json
from llamarail._errors import LlamarailError
from llamarail._tasks.results import Completion

REVIEW = "needs_review"

# JSON needs no escape for these, but many programs take them for line breaks.
_LINE_BREAKS = {ord(char): f"\\u{ord(char):04x}" for char in "\x85\u2028\u2029"}
# In JSON, a raw line break can only be whitespace.
_ONE_LINE = _LINE_BREAKS | {ord("\n"): " ", ord("\r"): " "}


@dataclass(frozen=True)
class Record:
    """One line of output, with its line break."""

    line: bytes
    stamp: Stamp
    failed: bool = False
    closed: bool = False
    # Why it failed, if it did so in this run.
    cause: str | None = None
    # Whether this run copied it from an output that had other settings.
    is_borrowed: bool = False

    @classmethod
    def parse(cls, line: bytes) -> "Record | None":
        """The record on a line, or None if it does not hold a whole one."""
        try:
            fields = json.loads(line, parse_int=float)
        except (ValueError, RecursionError):
            return None
        if not isinstance(fields, dict) or not (stamp := Stamp.parse(fields.get("stamp"))):
            return None
        closed = fields.get("finish_reason") == "closed"
        return cls(line.rstrip() + b"\n", stamp, "error" in fields, closed)


class Recorder:
    """Writes the records of one run."""

    def __init__(self, rows: Rows, stamper: Stamper, settings: str, *, is_json: bool) -> None:
        self._rows = rows
        self._stamper = stamper
        self._settings = settings
        self._is_json = is_json

    def success(self, row: Row, completion: Completion[Any]) -> Record:
        # JSON goes in as the model wrote it.
        value = completion.text if self._is_json else exact_json.dumps(completion.text)
        confidence = completion.confidence and {
            pointer: float(f"{chance:.4g}") for pointer, chance in completion.confidence.items()
        }
        details = {
            **({} if completion.reasoning is None else {"reasoning": completion.reasoning}),
            **({} if confidence is None else {"confidence": confidence}),
            **spans_in_cells(completion.spans, row, self._rows),
            **({} if completion.needs_review is None else {REVIEW: completion.needs_review}),
            "finish_reason": completion.finish_reason,
            "prompt_tokens": completion.prompt_tokens,
            "completion_tokens": completion.completion_tokens,
        }
        record = self._record(row, f'"value": {value}, {_members(details)}')
        return replace(record, closed=completion.finish_reason == "closed")

    def failure(self, row: Row, error: Exception) -> Record:
        fields = {"type": _public_name(error), "message": str(error)}
        if isinstance(error, LlamarailError) and hasattr(error, "text"):
            fields["text"] = error.text
        record = self._record(row, _members({"error": fields}))
        return replace(record, failed=True, cause=f"id {exact_json.dumps(row.id)}: {error}")

    def reused(self, row: Row, earlier: Record | None) -> Record | None:
        """A good record of this row, stamped anew so that the output that it joins can resume."""
        if not earlier or earlier.failed:
            return None
        if not self._stamper.fits(earlier.stamp, row, has_failed=False):
            return None
        fields = exact_json.loads(earlier.line)
        if is_borrowed := earlier.stamp.settings != self._settings:
            fields.setdefault("reused", str(earlier.stamp))
        kept = {key: value for key, value in fields.items() if key not in ("id", "stamp")}
        record = self._record(row, _members(kept))
        return replace(record, closed=earlier.closed, is_borrowed=is_borrowed)

    def _record(self, row: Row, members: str) -> Record:
        stamp = self._stamper.stamp(row, self._settings)
        return Record(line_start(row, stamp) + _encode(f'", {members}}}') + b"\n", stamp)


class InputError(Exception):
    """A row of the input cannot be read."""


def line_start(row: Row, stamp: Stamp) -> bytes:
    """A record up to the end of its stamp's text."""
    return _encode(f'{{"id": {exact_json.dumps(row.id)}, "stamp": "{stamp}')


def _public_name(error: Exception) -> str:
    """The error's class, or for a private one the public class that it derives from."""
    if not isinstance(error, LlamarailError):
        return type(error).__name__
    public = (kind for kind in type(error).__mro__ if kind.__module__ == LlamarailError.__module__)
    return next(public).__name__


def _members(fields: dict[str, Any]) -> str:
    return exact_json.dumps(fields)[1:-1]


def _encode(text: str) -> bytes:
    # A lone surrogate can only be inside a string, where Python's escape for it is also JSON's.
    return text.translate(_ONE_LINE).encode(errors="backslashreplace")
