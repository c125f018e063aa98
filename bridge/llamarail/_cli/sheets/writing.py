"""Writes rows of JSON data as CSV or as a workbook. No text can become a formula in either."""

import codecs
import csv
import math
import os
import re
from collections.abc import Iterable
from contextlib import closing
from decimal import Decimal
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from llamarail._cli import exact_json
from llamarail._cli.sheets.workbook import EXCEL_DIGITS, Typed

EXCEL_ROWS = 2**20
# The comment that ends a workbook's archive. A program that saves the workbook again drops it.
_UNTOUCHED = b"As llamarail wrote it"

_EXCEL_CHARACTERS = 32_767
_CUT_MARK = " [cut]"
# What XML cannot hold, and an underscore that would look like the start of an escape.
_NEEDS_ESCAPE = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# Spreadsheets in East Asian locales also take the full-width signs.
_FORMULA = re.compile(r"\s*[-=+@－＝＋＠]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?%?")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.([0-9]{1,30}))?")


def write_csv(
    stream: IO[bytes], rows: Iterable[list[Any]], separator: str, decimal_point: str
) -> int:
    """Returns how many cells are longer than Excel can hold."""
    # Without the mark, Excel would read the file in the system's legacy encoding.
    text = codecs.getwriter("utf-8-sig")(stream, "backslashreplace")
    # LibreOffice splits at every separator, so an unquoted a;=1+1 would hold a formula.
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
    too_long = 0
    for row in rows:
        cells = [_csv_cell(value, decimal_point) for value in row]
        too_long += sum(map(_is_too_long, cells))
        writer.writerow(cells)
    return too_long


def write_workbook(
    stream: IO[bytes],
    rows: Iterable[list[Any]],
    hidden_rows: Iterable[int],
    hidden_columns: Iterable[int],
) -> int:
    """Returns how many cells were cut to the length that Excel can hold."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter
    from openpyxl.writer.excel import ExcelWriter

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Results")
    sheet.freeze_panes = "A2"
    for number in hidden_rows:
        sheet.row_dimensions[1 + number].hidden = True  # The header comes first.
    for number in hidden_columns:
        sheet.column_dimensions[get_column_letter(number)].hidden = True
    too_long = 0

    def cell_of(value: Any) -> Any:
        nonlocal too_long
        if typed := _typed(value):
            cell = WriteOnlyCell(sheet, typed[0])
            cell.number_format = typed[1]
            return cell
        if not (text := _NEEDS_ESCAPE.sub(lambda it: f"_x{ord(it[0]):04X}_", _text(value))):
            return None
        if _is_too_long(text):
            too_long += 1
            kept = text.encode("utf-16-le")[: 2 * (_EXCEL_CHARACTERS - len(_CUT_MARK))]
            text = kept.decode("utf-16-le", "ignore") + _CUT_MARK
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        cell.quotePrefix = True  # It stays text even after someone edits it.
        return cell

    with closing(sheet):
        for row in rows:
            sheet.append(list(map(cell_of, row)))
    archive = ZipFile(stream, "w", ZIP_DEFLATED)
    archive.comment = _UNTOUCHED
    ExcelWriter(book, archive).save()
    return too_long


def is_untouched(workbook: IO[bytes]) -> bool:
    """Whether `write_workbook` was the last to save it."""
    workbook.seek(max(workbook.seek(0, os.SEEK_END) - len(_UNTOUCHED), 0))
    return workbook.read() == _UNTOUCHED


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return value if isinstance(value, str) else exact_json.dumps(value)


def _csv_cell(value: Any, decimal_point: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    text = _text(value).replace(".", decimal_point) if isinstance(value, float) else _text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _typed(value: Any) -> tuple[Any, str] | None:
    """A value and its number format, unless it is text or Excel would round it."""
    if isinstance(value, Typed):
        is_long = type(value.value) is int and not _fits_excel(str(value.value))
        return None if is_long else (value.value, value.number_format)
    if isinstance(value, bool):
        return value, "General"
    if not isinstance(value, int | float) or not (abs(value) < 1e300 and _fits_excel(_text(value))):
        return None
    if plain := _PLAIN_NUMBER.fullmatch(_text(value)):
        return float(value), "0." + "0" * len(plain[1]) if plain[1] else "0"
    return float(value), "General"


def _fits_excel(number: str) -> bool:
    return Decimal(number) == Decimal(f"{float(number):.{EXCEL_DIGITS}g}")


def _is_too_long(text: str) -> bool:
    return len(text.encode("utf-16-le", "surrogatepass")) > 2 * _EXCEL_CHARACTERS
