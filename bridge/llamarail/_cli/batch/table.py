"""--table: the input's columns beside the results, for a spreadsheet.

Whatever the file held that the new table lacks is backed up. A batch with no output file leaves no
record of what it wrote, so the two tables are compared.
"""

import csv
import os
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

from llamarail._cli.batch.columns import Column, decimal_paths
from llamarail._cli.batch.records import REVIEW, Json
from llamarail._cli.batch.rows import Row, Rows
from llamarail._cli.console import UsageError, counted, say
from llamarail._cli.exact_json import Spelled
from llamarail._cli.files import has_content
from llamarail._cli.sheets.workbook import WORKBOOK_SUFFIXES, Workbook, WorkbookSheet, is_workbook
from llamarail._cli.sheets.writing import EXCEL_ROWS, is_untouched, write_csv, write_workbook
from llamarail._compiled import Compiled
from llamarail._files import FileError, check_writable, replacing, reporting

_ERROR = "error"
_CONFIDENCE = " confidence"
# It follows the name of a result's column, where the input has one of that name.
_TAKEN = " (result)"


def check_table(path: str, total: int) -> None:
    """Raise, before any work, whatever would stop the table from being written."""
    suffix = Path(path).suffix.lower()
    if suffix == ".xlsx":
        import openpyxl  # noqa: F401 (it may not be installed)

        if total >= EXCEL_ROWS:
            raise UsageError(f"{path}: a sheet cannot hold {total:,} rows; name a .csv file")
    elif suffix in WORKBOOK_SUFFIXES:
        raise UsageError(f"{path}: --table writes .xlsx, .csv or .tsv")
    check_writable(path)
    if has_content(path) and not _is_table_of_results(path):
        raise FileError(f"{path} is not a batch's table, so it is kept; give --table another name")


def write_table(
    path: str, constraint: Compiled[Any], rows: Rows, results: Callable[[], Iterable[Json]]
) -> None:
    """The results are read twice, since the columns are known only once all have been seen."""
    lines = _Columns(constraint, results()).lines(rows, results())
    suffix = Path(path).suffix.lower()
    decimal_point = rows.sheet.decimal_point if rows.sheet else "."
    with replacing(path) as stream:
        if suffix == ".xlsx":
            hidden = rows.sheet.hidden() if isinstance(rows.sheet, WorkbookSheet) else ((), ())
            too_long, fate = write_workbook(stream, lines, *hidden), ", which now end in [cut]"
        else:
            separator = "\t" if suffix == ".tsv" else ";" if decimal_point == "," else ","
            too_long, fate = write_csv(stream, lines, separator, decimal_point), ""
        stream.flush()
        if has_content(path) and not _is_kept_in(path, stream.name):
            say(f"warning: {path} had edits or other results, now in {_back_up(path)}")
    if too_long:
        say(f"warning: {path} has {counted(too_long, 'cell')} longer than Excel can hold{fate}")


class _Columns:
    """The columns that some results need: those that hold something, and each top-level key."""

    def __init__(self, constraint: Compiled[Any], results: Iterable[Json]) -> None:
        self._constraint = constraint
        self._root = root = Column.root_of(constraint)
        self._with_spans: set[Column] = set()
        self._has_confidence = self._has_reviews = False
        seen: set[Column] = set()
        for result in results:
            if "error" not in result:
                columns = [column for column, _ in root.spread(result.get("value"))]
                seen.update(columns)
                self._with_spans.update(column for column in columns if _spans(result, column))
                self._has_confidence |= "confidence" in result
                self._has_reviews |= REVIEW in result
        used = {column.keys[:1] for column in seen}
        unused = [column for column in root.children.values() or [root] if column.keys not in used]
        self._columns = sorted([*seen, *unused], key=lambda column: column.order)

    def lines(self, rows: Rows, results: Iterable[Json]) -> Iterator[list[Any]]:
        inputs = rows.headings
        names = [name for column in self._columns for name in self._headings(column)]
        yield _with_distinct_names(inputs, [*names, *[REVIEW] * self._has_reviews, _ERROR])
        for row, result in zip(rows, results, strict=True):
            yield [*_input_cells(row, inputs), *self._result_cells(result)]

    def _headings(self, column: Column) -> Iterator[str]:
        yield column.name
        if self._has_confidence:
            yield column.name + _CONFIDENCE
        if column in self._with_spans:
            yield f"{column.name} span"

    def _result_cells(self, result: Json) -> Iterator[Any]:
        parts = {} if "error" in result else self._parts(result.get("value"))
        for column in self._columns:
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
            parts |= {it: Spelled(parts[it]) for it in texts if it.keys in paths}
        return parts


def _input_cells(row: Row, names: list[str]) -> list[Any]:
    if isinstance(row.raw, list):
        return row.raw[: len(names)]
    return [row.cells.get(name) for name in names]


def _with_distinct_names(inputs: list[str], results: list[str]) -> list[str]:
    names = list(inputs)
    for name in results:
        while name.casefold() in map(str.casefold, names):
            name += _TAKEN
        names.append(name)
    return names


def _confidence(chances: dict[str, float], column: Column) -> float | None:
    """A scalar's own confidence, or that of the least certain scalar in a list or an object."""
    inside = [chance for at, chance in chances.items() if at.startswith(f"{column.pointer}/")]
    chance = min(inside, default=chances.get(column.pointer))
    return None if chance is None else round(chance, 3)


def _spans(result: Json, column: Column) -> str:
    """Such as Body[5:8]. A spreadsheet would take 5:8 or 5-8 alone for a time or a date."""
    pages = {pointer: f" on page {page}" for pointer, page in result.get("pages", {}).items()}
    return ", ".join(
        f"{result['span_fields'][pointer]}[{start}:{end}]{pages.get(pointer, '')}"
        for pointer, (start, end) in result.get("spans", {}).items()
        if column.holds(pointer)
    )


def _is_table_of_results(path: str) -> bool:
    with reporting(path), closing(_rows(path)) as rows, suppress(FileError, csv.Error):
        return _is_header(next(rows, []))
    return False


def _is_kept_in(old: str, new: str) -> bool:
    """Whether nothing is lost with the old table. One that cannot be compared is backed up."""
    with open(old, "rb") as stream:
        # Colours, comments and other sheets are edits too.
        if is_workbook(stream) and not is_untouched(stream):
            return False
    with closing(_rows(old)) as old_rows, closing(_rows(new)) as new_rows:
        try:
            return _is_start_of(old_rows, new_rows)
        except (ValueError, FileError, csv.Error):
            return False


def _is_start_of(old: Iterator[list[str]], new: Iterator[list[str]]) -> bool:
    """The new table may have more rows at its end, and more columns anywhere."""
    names, new_names = next(old, []), next(new)
    remaining = enumerate(new_names)
    positions = [next((at for at, it in remaining if it == name), -1) for name in names]
    if not names or -1 in positions:
        return False
    for row in old:
        cells, new_cells = dict(enumerate(row)), dict(enumerate(next(new, [])))
        if len(row) > len(names) or not all(
            _is_same(name, cells.get(at, ""), new_cells.get(new_at, ""))
            for at, (name, new_at) in enumerate(zip(names, positions, strict=True))
        ):
            return False
    return True


def _is_same(name: str, old: str, new: str) -> bool:
    """Confidences move a little from run to run, and nobody would miss the last ones."""
    if old != new and name.endswith(_CONFIDENCE):
        return abs(float(old.replace(",", ".")) - float(new.replace(",", "."))) < 0.1
    return old == new


def _rows(path: str) -> Generator[list[str], None, None]:
    """A table of results, whatever its name. A text file that is no such table has no rows."""
    with open(path, "rb") as stream:
        if is_workbook(stream):
            book = Workbook(path, stream)
            yield from (row.cells for title in book.titles for row in book.rows(title))
            return
    with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for separator in ",;\t":
            file.seek(0)
            rows = csv.reader(file, delimiter=separator)
            if _is_header(header := next(rows, [])):
                yield header
                yield from rows
                return


def _is_header(names: list[str]) -> bool:
    return any(name.split(_TAKEN)[0] == _ERROR for name in names)


def _back_up(path: str) -> Path:
    original = Path(path)
    names = (original.with_stem(f"{original.stem}.backup-{number}") for number in count(1))
    backup = next(name for name in names if not os.path.lexists(name))
    shutil.copy2(original, backup)
    return backup
