"""A table's rows of data, and its cells by name, whatever kind of file holds it."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator

from llamarail._cli.console import counted, listed
from llamarail._cli.sheets.header import Line, folded
from llamarail._files import FileError

_SEPARATOR_LINE = re.compile(r"sep=.?")


class Sheet(ABC):
    """`names` are the columns to read by name, if the header has them."""

    def __init__(self, name: str, header: Line, names: list[str]) -> None:
        self.name = name
        self._header = header
        self.headings = [cell.strip() for cell in header.cells]
        # A spreadsheet separates with semicolons where the comma is the decimal point.
        self.decimal_point = "," if header.separator == ";" and len(header.cells) > 1 else "."
        self.positions = {it: found for it in names if (found := self._position_of(it)) is not None}
        # The lines of the rows that were read in a way that the user should know of.
        self._first_lines: dict[str, int] = {}
        self._counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[tuple[int, list[str], str | None]]:
        """Each row of data: its first line, at least the header's width of cells, and its fault."""
        self._counts.clear()
        width = len(self.headings)
        for row in self._rows():
            cells = row.cells
            if row.number < self._header.number:
                if not _SEPARATOR_LINE.fullmatch(cells[0]):
                    self._note(row, "skipped {} above the header")
            elif row.number == self._header.number:
                continue
            elif width > 1 and [cell.strip() for cell in cells] == self.headings:
                self._note(row, "skipped {} that repeated the header")
            else:
                if not "".join(cells[width:]).strip():
                    cells = (cells + [""] * width)[:width]
                yield row.number, cells, self._fault(row)

    def named(self, cells: list[str]) -> dict[str, str]:
        """The cells that were asked for, by the names that they were asked for by."""
        return {name: cells[position].strip() for name, position in self.positions.items()}

    def remarks(self) -> Iterator[str]:
        """What the last pass skipped or mended."""
        for remark, count in self._counts.items():
            place = f"{self.name}, line {self._first_lines[remark]}"
            yield f"{place}: {remark.format(counted(count, 'row'))}"

    @abstractmethod
    def _rows(self) -> Iterator[Line]:
        """All the rows that are not empty, from the top of the file."""

    @abstractmethod
    def _fault(self, row: Line) -> str | None:
        """Why a row of data cannot be trusted. What is only untidy gets a note."""

    def _note(self, row: Line, remark: str) -> None:
        self._first_lines.setdefault(remark, row.number)
        self._counts[remark] += 1

    def _position_of(self, name: str) -> int | None:
        exact = [n for n, heading in enumerate(self.headings) if heading == name]
        found = exact or [n for n, it in enumerate(self.headings) if folded(it) == folded(name)]
        if len(found) > 1:
            raise FileError(
                f"{self.name}, line {self._header.number}: columns {found[0] + 1} and "
                f"{found[1] + 1} are both named {listed([name])}; rename one"
            )
        return found[0] if found else None
