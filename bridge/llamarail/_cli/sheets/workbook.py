"""Reads Excel's .xlsx workbooks with openpyxl.

Each cell becomes text, the way that a person reads it but with no digit hidden.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice, takewhile
from typing import IO, Any, Self
from xml.etree.ElementTree import iterparse

from llamarail._cli.console import listed
from llamarail._cli.files import InputFile
from llamarail._cli.sheets.sheet import ROWS_SEARCHED, Line, Sheet, find_header, folded, missing
from llamarail._files import FileError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers")
EXCEL_DIGITS = 15

_TRUE = ("1", "true")
_ZIP_START = b"PK\x03\x04"
# Excel writes a character that XML cannot hold as _x000D_, and so escapes an underscore too.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
# The parts of a number format: literal text, then a colour, a locale or padding, then any code.
_FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|\[[^\]]*\]|[_*].|(.)')


class Typed(str):
    """The text of a number, a date or a boolean, which a workbook can hold as such again."""

    value: Any
    number_format: str

    def __new__(cls, text: str, value: Any, number_format: str) -> Self:
        cell = super().__new__(cls, text)
        cell.value, cell.number_format = value, number_format
        return cell


class _Uncalculated(str):
    """A formula that was saved with no result."""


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

    def hidden(self, title: str) -> tuple[set[int], set[int]]:
        """The numbers of the hidden rows and columns. Read-only, openpyxl does not tell them."""
        rows, columns, number = set[int](), set[int](), 0
        sheet: Any = self._results[title]
        with self._reading(), sheet._get_source() as xml:
            for _, element in iterparse(xml):
                tag, is_hidden = element.tag.rpartition("}")[2], element.get("hidden") in _TRUE
                if tag == "row":
                    number = int(element.get("r", number + 1))
                    rows.update([number] if is_hidden else [])
                    element.clear()
                elif tag == "col" and is_hidden:
                    columns.update(
                        range(int(element.attrib["min"]), int(element.attrib["max"]) + 1)
                    )
        return rows, columns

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

    def hidden(self) -> tuple[set[int], set[int]]:
        """Which rows of data and which columns are hidden, each counted from 1."""
        lines, columns = self._book.hidden(self._title)
        rows = {
            number for number, (line, *_) in enumerate(self if lines else (), 1) if line in lines
        }
        return rows, {it for it in columns if it <= self._width}

    def _rows(self) -> Iterator[Line]:
        return map(self._padded, self._book.rows(self._title))

    def _fault(self, row: Line) -> str | None:
        for name, position in self.positions.items():
            if isinstance(formula := row.cells[position], _Uncalculated):
                from openpyxl.utils import get_column_letter

                return (
                    f"{listed([name])} holds the formula {formula:.60} in cell "
                    f"{get_column_letter(position + 1)}{row.number}, with no result; "
                    "open the workbook in a spreadsheet, and save it"
                )
        if any(isinstance(cell, _Uncalculated) for cell in row.cells):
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
        return _Uncalculated(getattr(formula.value, "text", formula.value))
    value, number_format = result.value, result.number_format or ""
    if value is None or isinstance(value, str):
        text = _ESCAPE.sub(lambda it: chr(int(it[1], 16)), value or "")
        return re.sub(r"\r\n?", "\n", text)
    if isinstance(value, bool):
        text = str(value).upper()
    elif isinstance(value, date | time | timedelta):
        text = _moment(value, number_format)
    else:
        # Sums leave binary noise past the digits that Excel shows, as in 0.30000000000000004.
        digits = f"{value:.{EXCEL_DIGITS}g}" if is_formula else repr(value).removesuffix(".0")
        text = _number(Decimal(digits), number_format)
    return Typed(text, value, number_format)


def _moment(value: date | time | timedelta, number_format: str) -> str:
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime) and value.time() == time() and ":" not in number_format:
        value = value.date()
    return str(value)


def _number(number: Decimal, number_format: str) -> str:
    """A format adds its zeros and its percent sign, but rounds nothing."""
    parts = list(takewhile(lambda it: it[2] != ";", _FORMAT_PART.findall(number_format)))
    codes = "".join(code for *_, code in parts)
    slots = codes.count("0")
    is_mask = slots > 1 and not re.search("[#?.,%@E]", codes)  # Such as 00000 or "INV-"000-00.
    if is_mask and number >= 0 and number == int(number):
        digits = str(int(number)).zfill(slots)
        fills = iter([digits[: 1 - slots], *digits[1 - slots :]])
        return "".join(next(fills) if it[2] == "0" else "".join(it) for it in parts).strip()
    whole, _, fraction = f"{number.scaleb(2 * ('%' in codes)):f}".partition(".")
    if "E" not in codes and (shape := re.search(r"(0*)\.(0*)", codes)):
        whole = whole.zfill(len(shape[1]) + (number < 0))
        fraction = fraction.ljust(len(shape[2]), "0")
    return whole + (f".{fraction}" if fraction else "") + "%" * ("%" in number_format)
