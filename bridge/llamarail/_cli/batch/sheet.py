"""Reads CSV and TSV as spreadsheets save them.

The names that the user asks for show which row is the header and which character separates, so
neither has to be guessed.
"""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from llamarail._cli.batch.fields import listed
from llamarail._cli.console import counted
from llamarail._cli.files.errors import FileError
from llamarail._cli.files.reading import TextFile

_SEPARATORS = ",;\t|"
# For a table of one column, where a comma or a semicolon may stand unquoted in a cell.
_NO_SEPARATOR = "\x1f"
_SEPARATOR_LINE = re.compile(r"sep=.?")
_ROWS_SEARCHED = 30
_LONGEST_CELL = 2**31 - 1


@dataclass(frozen=True)
class _Header:
    separator: str
    line: int
    cells: list[str]

    @property
    def headings(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def may_be_title(self) -> bool:
        return self.headings == [self.cells[0].strip()]


class Sheet:
    """A table whose header has the `required` names."""

    def __init__(self, file: TextFile, required: list[str], optional: list[str]) -> None:
        csv.field_size_limit(_LONGEST_CELL)
        self._file = file
        self._header = self._find_header(required)
        self.separator = self._header.separator if len(self._header.cells) > 1 else ","
        # A spreadsheet separates with semicolons where the comma is the decimal point.
        self.decimal_point = "," if self.separator == ";" else "."
        self.headings = [cell.strip() for cell in self._header.cells]
        self._positions = {
            name: position
            for name in (*required, *optional)
            if (position := self._position_of(name)) is not None
        }
        # The lines of the rows that were read in a way that the user should know of.
        self._first_lines: dict[str, int] = {}
        self._counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row of data with its first line. Short rows are padded to the header's width."""
        self._counts.clear()
        width = len(self.headings)
        for line, cells in self._rows(self._header.separator if width > 1 else _NO_SEPARATOR):
            if line < self._header.line:
                if not _SEPARATOR_LINE.fullmatch(cells[0]):
                    self._note(line, "skipped {} above the header")
            elif line == self._header.line:
                continue
            elif width > 1 and [cell.strip() for cell in cells] == self.headings:
                self._note(line, "skipped {} that repeated the header")
            else:
                if len(cells) != width and not "".join(cells[width:]).strip():
                    self._note(line, f"read {{}} that did not have the header's {width} cells")
                    cells = (cells + [""] * width)[:width]
                yield line, cells

    def named(self, cells: list[str]) -> dict[str, str]:
        """The cells that were asked for, by the names that they were asked for by."""
        return {name: cells[position].strip() for name, position in self._positions.items()}

    def check_width(self, cells: list[str]) -> None:
        if len(cells) > len(self.headings):
            raise ValueError(
                f"the row has {len(cells)} cells and the header {len(self.headings)}; "
                f"put quotes round a cell that holds {self.separator!r}"
            )

    def remarks(self) -> Iterator[str]:
        """What the last pass skipped or mended."""
        for remark, count in self._counts.items():
            place = f"{self._file.name}, line {self._first_lines[remark]}"
            yield f"{place}: {remark.format(counted(count, 'row'))}"

    def _note(self, line: int, remark: str) -> None:
        self._first_lines.setdefault(remark, line)
        self._counts[remark] += 1

    def _rows(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not empty."""
        lines = (text for _, text in self._file.lines())
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise _QuoteError(
                f"{self._file.name}, line {line}: a quoted cell does not end properly ({error}); "
                'a quote inside it must be doubled, as in "5"" disk"'
            ) from None

    def _find_header(self, names: list[str]) -> _Header:
        rows: list[_Header] = []
        for separator in _SEPARATORS:
            with suppress(_QuoteError):  # Quotes end at the wrong places for the wrong separator.
                for line, cells in islice(self._rows(separator), _ROWS_SEARCHED):
                    rows.append(_Header(separator, line, cells))
        if matching := [row for row in rows if not _missing(names, row.cells)]:
            return min(matching, key=lambda row: (row.may_be_title, row.line, -len(row.cells)))
        if not rows:
            next(self._rows(_SEPARATORS[0]), None)  # Raise the quoting error, if there was one.
            raise FileError(f"{self._file.name}: there are no prompts in it")
        # The likeliest header is the first row of the width that the most rows have.
        shapes = Counter((row.separator, len(row.cells)) for row in rows)

        def likelihood(row: _Header) -> tuple[int, ...]:
            alike = shapes[row.separator, len(row.cells)]
            return -len(_missing(names, row.cells)), not row.may_be_title, alike, -row.line

        header = max(rows, key=likelihood)
        raise FileError(
            f"{self._file.name}, line {header.line}: the header has no column "
            f"{listed(_missing(names, header.cells), ' or ')}; its columns are "
            f"{listed(header.headings)}. Name them as in --prompt 'Classify: "
            f"{{{header.headings[-1][:60]}}}', or if there is no header, pass --input-format text"
        )

    def _position_of(self, name: str) -> int | None:
        exact = [n for n, heading in enumerate(self.headings) if heading == name]
        found = exact or [n for n, it in enumerate(self.headings) if _folded(it) == _folded(name)]
        if len(found) > 1:
            raise FileError(
                f"{self._file.name}, line {self._header.line}: columns {found[0] + 1} and "
                f"{found[1] + 1} are both named {listed([name])}; rename one"
            )
        return found[0] if found else None


class _QuoteError(FileError):
    """The quotes of a row do not pair up."""


def _missing(names: list[str], cells: Iterable[str]) -> list[str]:
    present = set(map(_folded, cells))
    return [name for name in names if _folded(name) not in present]


def _folded(name: str) -> str:
    """A name without the differences of case and spacing that nobody means."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
