"""A table's header, its rows of data and its cells by name, whatever kind of file holds it.

The names that the user asks for show which row is the header, which character separates and which
sheet is meant. `csv.Sniffer` would guess from a sample, and a wrong guess is silent.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from llamarail._cli.console import counted, listed
from llamarail._files import FileError

ROWS_SEARCHED = 30
_SEPARATOR_LINE = re.compile(r"sep=.?")


@dataclass(frozen=True)
class Line:
    """A row that is not empty. In a text file it may run over several lines."""

    number: int
    cells: list[str]
    follows_gap: bool
    # In a text file: what parts the cells, and the row as it was written.
    separator: str = ""
    text: str = ""

    @property
    def headings(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def may_be_title(self) -> bool:
        return self.headings == [self.cells[0].strip()]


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


def find_header(name: str, top: list[Line], required: list[str], optional: list[str]) -> Line:
    """`top` holds the top rows, as each separator in turn would cut them."""
    matching = [row for row in top if not missing(required, row.cells)]
    if not matching:
        raise _no_header(name, top, required)
    header = min(matching, key=lambda row: (row.may_be_title, row.number, -len(row.cells)))
    below = [it for it in top if it.separator == header.separator and it.number > header.number]
    for row, after in pairwise(below):
        if row not in matching or row.may_be_title or row.headings == header.headings:
            continue
        # A report lists its filters above the table, as in "Subject,all". But a cell of data may
        # spell a column's name too, so the later row must look more like a header.
        starts_block = row.follows_gap and not after.follows_gap
        is_fuller = len(row.headings) > len(header.headings)
        names_more = len(missing(optional, row.cells)) < len(missing(optional, header.cells))
        is_filter = len(missing(required, header.headings[:1])) < len(required)
        if (is_fuller or names_more) and (is_filter or starts_block):
            header = row
        elif starts_block:
            raise FileError(
                f"{name}: lines {header.number} and {row.number} could each be the header; "
                "leave only one table in it, with no such line above"
            )
    return header


def missing(names: Sequence[str], cells: Iterable[str]) -> list[str]:
    present = set(map(folded, cells))
    return [name for name in names if folded(name) not in present]


def folded(name: str) -> str:
    """A name without the differences of case and spacing that nobody means."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _no_header(name: str, top: list[Line], required: list[str]) -> FileError:
    if not top:
        return FileError(f"{name}: there are no prompts in it")
    # The likeliest header is the first row of the width that the most rows have.
    shapes = Counter((row.separator, len(row.cells)) for row in top)

    def likelihood(row: Line) -> tuple[int, ...]:
        alike = shapes[row.separator, len(row.cells)]
        return -len(missing(required, row.cells)), not row.may_be_title, alike, -row.number

    header = max(top, key=likelihood)
    remedy = "pass --input-format text" if header.separator else "add one"
    return FileError(
        f"{name}, line {header.number}: the header has no column "
        f"{listed(missing(required, header.cells), ' or ')}; its columns are "
        f"{listed(header.headings)}. Name them as in --prompt 'Classify: "
        f"{{{header.headings[-1][:60]}}}', or if there is no header, {remedy}"
    )
