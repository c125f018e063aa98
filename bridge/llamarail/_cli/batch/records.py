"""The lines that a batch writes. Each starts with its row's id and its stamp."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from llamarail._cli import exact_json
from llamarail._cli.batch.rows import BETWEEN_CELLS, Row, Rows
from llamarail._cli.batch.stamps import Stamp
from llamarail._errors import LlamarailError
from llamarail._quote import Span
from llamarail._tasks.results import Completion

Json = dict[str, Any]

REVIEW = "needs_review"

# JSON needs no escape for these, but many programs take them for line breaks.
_LINE_BREAKS = {ord(char): f"\\u{ord(char):04x}" for char in "\x85\u2028\u2029"}
# In JSON, a raw line break can only be whitespace.
_ONE_LINE = _LINE_BREAKS | {ord("\n"): " ", ord("\r"): " "}


@dataclass(frozen=True)
class Record:
    """One line of output, with its line break."""

    line: bytes
    members: Json
    stamp: Stamp

    @classmethod
    def parse(cls, line: bytes) -> Self | None:
        """The record on a line, or None if it does not hold a whole one."""
        try:
            members = exact_json.loads(line)
        except (ValueError, RecursionError):
            return None
        if not isinstance(members, dict) or not (stamp := Stamp.parse(members.get("stamp"))):
            return None
        return cls(line.rstrip() + b"\n", members, stamp)

    @property
    def failed(self) -> bool:
        return "error" in self.members


@dataclass(frozen=True)
class Recorder:
    """Writes the records of one run, under the hashes of its constraint and its settings."""

    rows: Rows
    constraint: str
    settings: Mapping[str, str]
    is_json: bool

    def success(self, row: Row, completion: Completion[Any]) -> Record:
        # JSON goes in as the model wrote it.
        value = completion.text if self.is_json else exact_json.dumps(completion.text)
        confidence = completion.confidence and {
            pointer: float(f"{chance:.4g}") for pointer, chance in completion.confidence.items()
        }
        details = {
            "reasoning": completion.reasoning,
            "confidence": confidence,
            **_spans_in_cells(completion.spans, row, self.rows),
            REVIEW: completion.needs_review,
            "finish_reason": completion.finish_reason,
            "prompt_tokens": completion.prompt_tokens,
            "completion_tokens": completion.completion_tokens,
        }
        known = {key: it for key, it in details.items() if it is not None}
        return self._record(row, f'"value": {value}, {_members(known)}')

    def failure(self, row: Row, error: Exception) -> Record:
        details = {"type": _public_name(error), "message": str(error)}
        if isinstance(error, LlamarailError) and hasattr(error, "text"):
            details["text"] = error.text
        return self._record(row, _members({"error": details}))

    def reused(self, row: Row, earlier: Record | None) -> Record | None:
        """A good record of this row, stamped anew so that the output that it joins can resume."""
        if not earlier or earlier.failed or earlier.stamp.constraint != self.constraint:
            return None
        if not earlier.stamp.fits(row, self.rows.fields, has_failed=False):
            return None
        kept = {key: it for key, it in earlier.members.items() if key not in ("id", "stamp")}
        if earlier.stamp.settings != Stamp.of(self.constraint, row, self.settings).settings:
            kept.setdefault("reused", str(earlier.stamp))
        return self._record(row, _members(kept))

    def _record(self, row: Row, members: str) -> Record:
        stamp = Stamp.of(self.constraint, row, self.settings)
        line = line_start(row, stamp) + _encode(f'", {members}}}') + b"\n"
        return Record(line, exact_json.loads(line), stamp)


class InputError(Exception):
    """A row of the input cannot be read."""


def line_start(row: Row, stamp: Stamp) -> bytes:
    """A record up to the end of its stamp's text."""
    return _encode(f'{{"id": {exact_json.dumps(row.id)}, "stamp": "{stamp}')


def _spans_in_cells(spans: Mapping[str, Span], row: Row, rows: Rows) -> Json:
    """A record's `spans` and `span_fields`, from offsets that count in the quotable text."""
    if not spans:
        return {}
    starts, offset = {}, 0
    for name, text in (row.quotable or {rows.prompt_name(row): ""}).items():
        starts[offset] = name
        offset += len(text) + len(BETWEEN_CELLS)
    moved, names = {}, {}
    for pointer, (start, end) in spans.items():
        origin = max(it for it in starts if it <= start)
        names[pointer] = name = starts[origin]
        # The model saw a table's cell without the spaces round it.
        cell = row.raw[rows.sheet.positions[name]] if rows.sheet else ""
        shift = len(cell) - len(cell.lstrip()) - origin
        moved[pointer] = [start + shift, end + shift]
    found: Json = {"spans": moved, "span_fields": names}
    if row.document and row.document.breaks:
        found["pages"] = {at: row.document.page_of(start) for at, (start, _) in spans.items()}
    return found


def _public_name(error: Exception) -> str:
    """The error's class, or for a private one the public class that it derives from."""
    if not isinstance(error, LlamarailError):
        return type(error).__name__
    public = (kind for kind in type(error).__mro__ if kind.__module__ == LlamarailError.__module__)
    return next(public).__name__


def _members(fields: Json) -> str:
    return exact_json.dumps(fields)[1:-1]


def _encode(text: str) -> bytes:
    # A lone surrogate can only be inside a string, where Python's escape for it is also JSON's.
    return text.translate(_ONE_LINE).encode(errors="backslashreplace")
