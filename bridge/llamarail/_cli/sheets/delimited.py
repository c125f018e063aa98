"""Reads CSV and TSV, and notices where a stray quote or separator has moved the cells."""

import csv
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from statistics import mode

from llamarail._cli.files import InputFile
from llamarail._cli.sheets.sheet import ROWS_SEARCHED, Line, Sheet, find_header
from llamarail._files import FileError

_SEPARATORS = ",;\t|"
# For a table of one column, where a comma or a semicolon may stand unquoted in a cell.
_NO_SEPARATOR = "\x1f"
_NEVER = "\0"  # No text that was read holds it.
_QUOTED = re.compile(r'"[^"]*"')
_QUOTES_ARE_TEXT = "pass --quoting none if quotes are only text in this file"

csv.field_size_limit(2**31 - 1)


class DelimitedSheet(Sheet):
    """A table whose header has the `required` names. `quoting` is the value of --quoting."""

    def __init__(
        self, file: InputFile, required: list[str], optional: list[str], quoting: str | None
    ) -> None:
        self._file, self._quoting = file, quoting
        top = self._top_rows()
        header = find_header(file.name, top, required, optional)
        super().__init__(file.name, header, [*required, *optional])
        self._width = width = len(header.cells)
        self._separator = separator = header.separator if width > 1 else _NO_SEPARATOR
        # In prose a space follows a comma. Between cells none does, unless the header has one too.
        is_tight = separator in ",;" and f"{separator} " not in _QUOTED.sub("", header.text)
        self._prose_mark = f"{separator} " if is_tight else _NEVER
        below = [it for it in top if it.separator == separator and it.number > header.number]
        widths = [len(row.cells) for row in below] or [width]
        self._usual_width = min(mode(widths), width)
        # Some programs end every row but the header with a separator.
        self._padded_width = min((it for it in widths if it >= width), default=width)
        if quoting is None and any(map(_doubles_quotes, below)):  # Its quotes are all meant.
            self._quoting = "standard"
        self._prompt_position = self.positions[required[0]]

    def _rows(self) -> Iterator[Line]:
        for row in self._cut_at(self._separator):
            if self._quoting is None and (swallowed := self._rows_swallowed_by(row)):
                raise FileError(
                    f"{self.name}, line {row.number}: a quote opens a cell that runs on to line "
                    f"{row.number + swallowed}, over what look like rows of their own; remove it, "
                    f"or {_QUOTES_ARE_TEXT}, or --quoting standard if that is one cell"
                )
            yield row

    def _fault(self, row: Line) -> str | None:
        count, width = len(row.cells), self._width
        if self._is_shifted(row):
            others = f"the header {width}" if count > width else f"most {self._usual_width}"
            return (
                f"the row has {count} cells and {others}; "
                f"put quotes round a cell that holds {self._separator!r}"
            )
        if count != width:
            self._note(row, f"read {{}} that did not have the header's {width} cells")
        if width == 1 and "\n" in row.cells[0] and self._quoting is None:
            self._note(row, "read {} that a quote carried over several lines")
        return None

    def _is_shifted(self, row: Line) -> bool:
        """Whether an unquoted separator may have cut a cell, even if the last cells are empty."""
        count = len(row.cells)
        if count <= self._usual_width:
            return False
        last = max(position for position, cell in enumerate(row.cells) if cell.strip())
        return (
            last >= self._width
            or (count > self._padded_width and last > self._prompt_position)
            or self._prose_mark in _QUOTED.sub("", row.text).rstrip()
        )

    def _rows_swallowed_by(self, row: Line) -> int:
        """How many more lines a row has, if its lines look like whole rows, and else 0."""
        first, *rest = row.text.rstrip("\n").split("\n")
        if not rest or self._width == 1:
            return 0
        widths, is_numbered = (self._width, self._padded_width), row.cells[0].isdigit()
        # Whoever opened the quote may have put a separator after it.
        if not self._width <= self._cells_on(first) <= (math.inf if is_numbered else widths[1]):
            return 0
        whole = [
            self._cells_on(line) in widths and (line[0].isdigit() or not is_numbered)
            for line in rest
            if line.strip()
        ]
        return len(rest) if 2 * sum(whole) > len(whole) else 0

    def _cells_on(self, line: str) -> int:
        return line.count(self._separator) - line.count(self._prose_mark) + 1

    def _top_rows(self) -> list[Line]:
        rows: list[Line] = []
        for separator in _SEPARATORS:
            with suppress(_QuoteError):  # Quotes end at the wrong places for the wrong separator.
                rows.extend(islice(self._cut_at(separator), ROWS_SEARCHED))
        if not rows:
            next(self._cut_at(_SEPARATORS[0]), None)  # Raise the quoting error, if there was one.
        return rows

    def _cut_at(self, separator: str) -> Iterator[Line]:
        written: list[str] = []

        def lines() -> Iterator[str]:
            for _, text in self._file.lines():
                written.append(text)
                yield text

        reader = csv.reader(
            lines(),
            delimiter=separator,
            quoting=csv.QUOTE_NONE if self._quoting == "none" else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        number, follows_gap = 1, False
        try:
            for cells in reader:
                is_empty = not "".join(cells).strip()
                if not is_empty:
                    yield Line(number, cells, follows_gap, separator, "".join(written))
                number, follows_gap = reader.line_num + 1, is_empty
                written.clear()
        except csv.Error as error:
            raise _QuoteError(
                f"{self._file.name}, line {number}: a quoted cell does not end properly ({error}); "
                f'double a quote inside it, as in "5"" disk", or {_QUOTES_ARE_TEXT}'
            ) from None


def _doubles_quotes(row: Line) -> bool:
    return any('"' in cell and cell.replace('"', '""') in row.text for cell in row.cells)


class _QuoteError(FileError):
    """The quotes of a row do not pair up."""
