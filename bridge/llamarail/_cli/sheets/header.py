"""Finds a table's header among its top rows.

The names that the user asks for show which row is the header, which character separates and which
sheet is meant, so none of these has to be guessed.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from llamarail._cli.console import listed
from llamarail._files import FileError

ROWS_SEARCHED = 30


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
