"""The file that --table names. Whatever it holds that the new table lacks is spared.

A batch with no output file leaves no record of what it wrote, so the two tables are compared.
"""

import csv
import os
import shutil
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

from llamarail._cli.console import UsageError, counted, say
from llamarail._cli.sheets.workbook import WORKBOOK_SUFFIXES, Workbook, is_workbook
from llamarail._cli.sheets.writing import EXCEL_ROWS, is_untouched, write_csv, write_workbook
from llamarail._files import FileError, check_writable, replacing, reporting

ERROR = "error"
CONFIDENCE = " confidence"
# It follows the name of a result's column, where the input has one of that name.
TAKEN = " (result)"


class TableFile:
    """Whatever would stop it from being written is raised now, before any work."""

    def __init__(self, path: str, total: int) -> None:
        self._path = path
        self._suffix = suffix = Path(path).suffix.lower()
        if suffix == ".xlsx":
            import openpyxl  # noqa: F401 (it may not be installed)

            if total >= EXCEL_ROWS:
                raise UsageError(f"{path}: a sheet cannot hold {total:,} rows; name a .csv file")
        elif suffix in WORKBOOK_SUFFIXES:
            raise UsageError(f"{path}: --table writes .xlsx, .csv or .tsv")
        check_writable(path)
        if _has_content(path) and not _is_table_of_results(path):
            raise FileError(
                f"{path} is not a batch's table, so it is kept; give --table another name"
            )

    def write(self, rows: Iterable[list[Any]], decimal_point: str) -> None:
        path = self._path
        with replacing(path) as stream:
            if self._suffix == ".xlsx":
                too_long, fate = write_workbook(stream, rows), ", which now end in [cut]"
            else:
                separator = "\t" if self._suffix == ".tsv" else ";" if decimal_point == "," else ","
                too_long, fate = write_csv(stream, rows, separator, decimal_point), ""
            stream.flush()
            if _has_content(path) and not _is_kept_in(path, stream.name):
                say(f"warning: {path} had edits or other results, now in {_back_up(path)}")
        if too_long:
            say(f"warning: {path} has {counted(too_long, 'cell')} longer than Excel can hold{fate}")


def _has_content(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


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
    if old != new and name.endswith(CONFIDENCE):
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
    return any(name.split(TAKEN)[0] == ERROR for name in names)


def _back_up(path: str) -> Path:
    original = Path(path)
    names = (original.with_stem(f"{original.stem}.backup-{number}") for number in count(1))
    backup = next(name for name in names if not os.path.lexists(name))
    shutil.copy2(original, backup)
    return backup
