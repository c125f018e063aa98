"""--table: the input's columns beside the results, for a spreadsheet."""

import tempfile
from collections.abc import Iterator
from typing import Any

from llamarail._cli.batch.columns import Column, decimal_paths
from llamarail._cli.batch.records import REVIEW, Record
from llamarail._cli.batch.rows import Row, Rows
from llamarail._cli.batch.table_file import CONFIDENCE, ERROR, TAKEN, TableFile
from llamarail._cli.files import exact_json
from llamarail._compiled import Compiled


class Table:
    """Collects records on disk, since the columns are known only once all have been seen."""

    def __init__(self, file: TableFile, constraint: Compiled[Any]) -> None:
        self._file = file
        self._constraint = constraint
        self._root = Column.root_of(constraint)
        self._records = tempfile.TemporaryFile()  # noqa: SIM115
        self._seen: set[Column] = set()
        self._with_spans: set[Column] = set()
        self._has_confidence = self._has_reviews = False

    def add(self, record: Record) -> None:
        self._records.write(record.line)
        if not record.failed:
            result = exact_json.loads(record.line)
            columns = [column for column, _ in self._root.spread(result.get("value"))]
            self._seen.update(columns)
            self._with_spans.update(column for column in columns if _spans(result, column))
            self._has_confidence |= "confidence" in result
            self._has_reviews |= REVIEW in result

    def close(self) -> None:
        self._records.close()

    def write(self, rows: Rows) -> None:
        self._file.write(self._lines(rows), rows.sheet.decimal_point if rows.sheet else ".")

    def _lines(self, rows: Rows) -> Iterator[list[Any]]:
        inputs, columns = rows.headings, self._columns()
        results = [name for column in columns for name in self._headings(column)]
        yield _with_distinct_names(inputs, [*results, *[REVIEW] * self._has_reviews, ERROR])
        self._records.seek(0)
        for line, row in zip(self._records, rows, strict=True):
            yield [*_input_cells(row, inputs), *self._result_cells(exact_json.loads(line), columns)]

    def _columns(self) -> list[Column]:
        """Those that hold something, and any other key of the top level."""
        used = {column.keys[:1] for column in self._seen}
        top = self._root.children.values() or [self._root]
        unused = [column for column in top if column.keys not in used]
        return sorted([*self._seen, *unused], key=lambda column: column.order)

    def _headings(self, column: Column) -> Iterator[str]:
        yield column.name
        if self._has_confidence:
            yield column.name + CONFIDENCE
        if column in self._with_spans:
            yield f"{column.name} span"

    def _result_cells(self, result: dict[str, Any], columns: list[Column]) -> Iterator[Any]:
        parts = {} if "error" in result else self._parts(result.get("value"))
        for column in columns:
            yield parts.get(column)
            if self._has_confidence:
                yield _confidence(result.get("confidence", {}), column) if column in parts else None
            if column in self._with_spans:
                yield _spans(result, column) if column in parts else None
        if self._has_reviews:  # A row that failed, or was not judged, needs a person too.
            yield result.get(REVIEW, True)
        is_closed = result.get("finish_reason") == "closed"
        note = "the text was steered to an end, and may be wrong" if is_closed else None
        yield result["error"]["message"] if "error" in result else note

    def _parts(self, value: Any) -> dict[Column, Any]:
        """A `Decimal` is a string in JSON, and a number in a table."""
        parts = dict(self._root.spread(value))
        if texts := [it for it in parts if it.may_be_decimal and isinstance(parts[it], str)]:
            paths = decimal_paths(value, self._constraint)
            parts |= {it: exact_json.Spelled(parts[it]) for it in texts if it.keys in paths}
        return parts


def _input_cells(row: Row, names: list[str]) -> list[Any]:
    if isinstance(row.raw, list):
        return row.raw[: len(names)]
    return [row.cells.get(name) for name in names]


def _with_distinct_names(inputs: list[str], results: list[str]) -> list[str]:
    names = list(inputs)
    for name in results:
        while name.casefold() in map(str.casefold, names):
            name += TAKEN
        names.append(name)
    return names


def _confidence(chances: dict[str, float], column: Column) -> float | None:
    """A scalar's own confidence, or that of the least certain scalar in a list or an object."""
    inside = [chance for at, chance in chances.items() if at.startswith(f"{column.pointer}/")]
    chance = min(inside, default=chances.get(column.pointer))
    return None if chance is None else round(chance, 3)


def _spans(result: dict[str, Any], column: Column) -> str:
    """Such as Body[5:8]. A spreadsheet would take 5:8 or 5-8 alone for a time or a date."""
    pages = {pointer: f" on page {page}" for pointer, page in result.get("pages", {}).items()}
    return ", ".join(
        f"{result['span_fields'][pointer]}[{start}:{end}]{pages.get(pointer, '')}"
        for pointer, (start, end) in result.get("spans", {}).items()
        if column.holds(pointer)
    )
