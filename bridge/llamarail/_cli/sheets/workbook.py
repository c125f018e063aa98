"""Reads Excel's .xlsx workbooks, with openpyxl."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import IO, Any

from llamarail._cli.console import listed
from llamarail._cli.files.reading import InputFile
from llamarail._cli.sheets.cells import Uncalculated, cell_text
from llamarail._cli.sheets.header import ROWS_SEARCHED, Line, find_header, folded, missing
from llamarail._cli.sheets.sheet import Sheet
from llamarail._files import FileError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers")

_ZIP_START = b"PK\x03\x04"


def is_workbook(stream: IO[bytes]) -> bool:
    stream.seek(0)
    return stream.read(len(_ZIP_START)) == _ZIP_START


class Workbook:
    """It is open twice, as openpyxl gives either the formulas or their results."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        from openpyxl import load_workbook

        self._name = name
        # It warns of the features that it would lose on saving, and nothing is saved.
        warnings.filterwarnings("ignore", module="openpyxl")
        with self._reading():
            self._results, self._formulas = (
                load_workbook(stream, read_only=True, data_only=it, keep_links=False)
                for it in (True, False)
            )
        self.titles = [it.title for it in self._results.worksheets]
        self.visible = [it.title for it in self._results.worksheets if it.sheet_state == "visible"]

    def rows(self, title: str) -> Iterator[Line]:
        """The rows of a sheet that are not empty, each up to its last cell that is not."""
        sheets: list[Any] = [self._results[title], self._formulas[title]]
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs state too small a size, which would cut rows.
        follows_gap = False
        with self._reading():
            for number, (results, formulas) in enumerate(zip(*sheets, strict=True), 1):
                cells = list(map(_text, results, formulas))
                while cells and not cells[-1].strip():
                    cells.pop()
                if cells:
                    yield Line(number, cells, follows_gap)
                follows_gap = not cells

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
            raise FileError(
                f"{self._name}: this cannot be read as an .xlsx workbook ({error}); "
                "save it as one, with no password, or save the sheet as CSV"
            ) from error


class WorkbookSheet(Sheet):
    """The sheet with this `title`, or else the one whose header has the `required` names."""

    def __init__(
        self, file: InputFile, required: list[str], optional: list[str], title: str | None
    ) -> None:
        self._book = book = Workbook(file.name, file.stream)
        titles = book.visible
        if title is not None:
            titles = [it for it in book.titles if folded(it) == folded(title)]
        if not titles:
            raise FileError(f"{file.name} has no such sheet; its sheets are {listed(book.titles)}")
        tops = {it: list(islice(book.rows(it), ROWS_SEARCHED)) for it in titles}
        self._title = _choose_sheet(file.name, tops, required, optional)
        name = f"{file.name}, sheet {listed([self._title])}" if book.titles[1:] else file.name
        header = find_header(name, tops[self._title], required, optional)
        self._width = max(len(row.cells) for row in book.rows(self._title))
        super().__init__(name, self._padded(header), [*required, *optional])

    def _rows(self) -> Iterator[Line]:
        return map(self._padded, self._book.rows(self._title))

    def _fault(self, row: Line) -> str | None:
        for name, position in self.positions.items():
            if isinstance(formula := row.cells[position], Uncalculated):
                from openpyxl.utils import get_column_letter

                return (
                    f"{listed([name])} holds the formula {formula:.60} in cell "
                    f"{get_column_letter(position + 1)}{row.number}, with no result; "
                    "open the workbook in a spreadsheet, and save it"
                )
        if any(isinstance(cell, Uncalculated) for cell in row.cells):
            self._note(row, "read {} with a formula that has no saved result, as its text")
        return None

    def _padded(self, row: Line) -> Line:
        return replace(row, cells=row.cells + [""] * (self._width - len(row.cells)))


def _choose_sheet(
    name: str, tops: dict[str, list[Line]], required: list[str], optional: list[str]
) -> str:
    """Where no sheet has the names, it is the nearest, so that the error shows its columns."""
    # Examples are told from the input by their answers. An id says nothing of which is meant.
    answers = [it for it in optional if it != "id"]

    def distance(row: Line) -> tuple[int, ...]:
        return len(missing(required, row.cells)), len(missing(answers, row.cells))

    distances = {title: min(map(distance, top)) for title, top in tops.items() if top[1:]}
    least = min(distances.values(), default=None)
    nearest = [title for title, it in distances.items() if it == least] or [*tops][:1]
    if nearest[1:] and least and least[0] == 0:
        remedy = "keep the examples in one" if answers else "choose one with --sheet"
        raise FileError(f"{name}: the sheets {listed(nearest)} each have the columns; {remedy}")
    return nearest[0]


def _text(result: Any, formula: Any) -> str:
    is_formula = formula.data_type == "f"
    # A formula whose result is an empty text has no value either, but has that type.
    if is_formula and result.value is None and result.data_type != "str":
        return Uncalculated(getattr(formula.value, "text", formula.value))
    return cell_text(result.value, result.number_format or "", is_calculated=is_formula)
