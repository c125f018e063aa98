"""The text that a row's quotes come from, and where in the row's cells each quote lies."""

from collections.abc import Mapping
from typing import Any

from llamarail._cli.batch.rows import Row, Rows
from llamarail._quote import Span

_BETWEEN_CELLS = "\n\n"


def quotable_text(row: Row) -> str | None:
    """None stands for the prompt."""
    return _BETWEEN_CELLS.join(row.quotable.values()) if row.quotable else None


def spans_in_cells(spans: Mapping[str, Span], row: Row, rows: Rows) -> dict[str, Any]:
    """A record's `spans` and `span_fields`, from offsets that count in the quotable text."""
    if not spans:
        return {}
    starts, offset = {}, 0
    for name, text in (row.quotable or {rows.prompt_name(row): ""}).items():
        starts[offset] = name
        offset += len(text) + len(_BETWEEN_CELLS)
    moved, names = {}, {}
    for pointer, (start, end) in spans.items():
        origin = max(it for it in starts if it <= start)
        names[pointer] = name = starts[origin]
        # The model saw a table's cell without the spaces round it.
        cell = row.raw[rows.sheet.positions[name]] if rows.sheet else ""
        shift = len(cell) - len(cell.lstrip()) - origin
        moved[pointer] = [start + shift, end + shift]
    found: dict[str, Any] = {"spans": moved, "span_fields": names}
    if row.document and row.document.breaks:
        found["pages"] = {at: row.document.page_of(start) for at, (start, _) in spans.items()}
    return found
