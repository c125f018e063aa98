"""A workbook's cells as text, the way that a person reads them but with no digit hidden."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import takewhile
from typing import Any, Self

# Excel writes a character that XML cannot hold as _x000D_, and so escapes an underscore too.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_NEEDS_ESCAPE = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# The parts of a number format: literal text, then a colour, a locale or padding, then any code.
_FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|\[[^\]]*\]|[_*].|(.)')
EXCEL_DIGITS = 15


class Typed(str):
    """The text of a number, a date or a boolean, which a workbook can hold as such again."""

    value: Any
    number_format: str

    def __new__(cls, text: str, value: Any, number_format: str) -> Self:
        cell = super().__new__(cls, text)
        cell.value, cell.number_format = value, number_format
        return cell


class Uncalculated(str):
    """A formula that was saved with no result."""


def cell_text(value: Any, number_format: str, *, is_calculated: bool) -> str:
    if value is None or isinstance(value, str):
        text = _ESCAPE.sub(lambda it: chr(int(it[1], 16)), value or "")
        return re.sub(r"\r\n?", "\n", text)
    if isinstance(value, bool):
        text = str(value).upper()
    elif isinstance(value, date | time | timedelta):
        text = _moment(value, number_format)
    else:
        # Sums leave binary noise past the digits that Excel shows, as in 0.30000000000000004.
        digits = f"{value:.{EXCEL_DIGITS}g}" if is_calculated else repr(value).removesuffix(".0")
        text = _number(Decimal(digits), number_format)
    return Typed(text, value, number_format)


def escaped(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda it: f"_x{ord(it[0]):04X}_", text)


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
