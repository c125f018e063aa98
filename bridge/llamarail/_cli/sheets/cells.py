"""A workbook's cells as text, the way that a person reads them but with no digit hidden."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Self

# Excel writes a character that XML cannot hold as _x000D_, and so escapes an underscore too.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_NEEDS_ESCAPE = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# In a number format: a colour, a locale or a condition, padding, and the marks round literal text.
_DECORATION = re.compile(r'\[[^\]]*\]|[_*].|["\\]')
# Such as 00000, 000-00-0000 or INV-0000.
_DIGIT_MASK = re.compile(r"[^#?.,%@]*0[^#?.,%@]*0[^#?.,%@]*")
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
    pattern = _DECORATION.sub("", number_format.partition(";")[0]).strip()
    if _DIGIT_MASK.fullmatch(pattern) and number >= 0 and number == int(number):
        slots = pattern.count("0")
        digits = str(int(number)).zfill(slots)
        fills = iter([digits[: 1 - slots], *digits[1 - slots :]])
        return re.sub("0", lambda _: next(fills), pattern)
    # A percent sign in quotes or after a backslash is only a label, and does not scale.
    is_scaled = bool(re.search(r"[0#.] ?%", number_format))
    whole, _, fraction = f"{number.scaleb(2) if is_scaled else number:f}".partition(".")
    shape = re.search(r"(0*)\.(0*)", pattern)
    if shape and not re.search("[Ee][-+]", pattern):
        whole = whole.zfill(len(shape[1]) + (number < 0))
        fraction = fraction.ljust(len(shape[2]), "0")
    return whole + (f".{fraction}" if fraction else "") + "%" * ("%" in pattern)
