"""Timedeltas, as ISO 8601 durations. Every amount here is in microseconds."""

from datetime import timedelta
from functools import lru_cache
from math import lcm

from llamarail._grammar.nodes import EMPTY, NOTHING, Expr, alt, optional, seq, text
from llamarail._pydantic.forms import string_in
from llamarail._pydantic.moments import converted_bounds
from llamarail._pydantic.sites import Core, Site
from llamarail._schema.languages import Language
from llamarail._schema.numbers import decimals, integers, write_number
from llamarail._schema.shapes import Bound, Form, Number

_SECOND = 10**6
_MINUTE, _HOUR, _DAY = 60 * _SECOND, 3600 * _SECOND, 86400 * _SECOND
_YEAR = 365 * _DAY
_LONGEST = 10_000 * _YEAR - 1

# The units that Pydantic writes, largest first, as in P1Y2DT3H4M. Seconds take the rest.
_UNITS = ((_YEAR, "Y"), (_DAY, "D"), (_HOUR, "H"), (_MINUTE, "M"))
# For a duration in one unit, such as PT90M: its prefix, its suffix and the greatest count.
_SINGLE_UNITS = {
    30 * _DAY: ("P", "M", 999),
    7 * _DAY: ("P", "W", 999),
    _DAY: ("P", "D", 99_999),
    _HOUR: ("PT", "H", 99_999),
    _MINUTE: ("PT", "M", 99_999),
    _SECOND: ("PT", "S", 9_999_999),
}


def duration(schema: Core, site: Site) -> Form:
    limits = site.limits.plus(schema)
    low, high = -_LONGEST, _LONGEST
    for value, inward, exclusive in converted_bounds(limits, "timedelta"):
        edge = value // timedelta.resolution + inward * exclusive
        low, high = (max(low, edge), high) if inward > 0 else (low, min(high, edge))
    steps = [
        step if isinstance(step, timedelta) else timedelta(seconds=step)
        for step in limits.all("multiple_of")
        if isinstance(step, timedelta | int | float)
    ]
    step = lcm(*(step // timedelta.resolution for step in steps))
    return string_in(_durations(low, high, step))


@lru_cache(maxsize=64)
def _durations(low: int, high: int, step: int) -> Language:
    spellings = alt(
        alt(text("PT0S"), text("P0D")) if low <= 0 <= high else NOTHING,
        _positive(max(low, 1), high, step),
        seq(text("-"), _positive(max(-high, 1), -low, step)),
    )
    return Language("duration", spellings)


def _positive(low: int, high: int, step: int) -> Expr:
    if low > high:
        return NOTHING
    options = [seq(text("P"), _in_units(low, high, 0))] if step == 1 else []
    for size, (before, after, most) in _SINGLE_UNITS.items():
        first, last, every = -(-low // size), min(high // size, most), lcm(step, size) // size
        if first <= last and every <= last:
            counts = write_number(Number(True, Bound(first), Bound(last), every))
            options.append(seq(text(before), counts, text(after)))
    return alt(*options)


def _in_units(low: int, high: int, index: int, is_after_t: bool = False) -> Expr:
    """The amounts in a range, written in the units from `index` on. Zero may be left out."""
    if low > high:
        return NOTHING
    omitted = NOTHING if low else EMPTY
    if index == len(_UNITS):
        return alt(omitted, seq(decimals(low, high, 6), text("S")))
    size, letter = _UNITS[index]
    if size == _HOUR and not is_after_t:
        return alt(omitted, seq(text("T"), _in_units(max(low, 1), high, index, is_after_t=True)))

    def part(first: int, last: int, least: int, most: int) -> Expr:
        count = seq(integers(first, last), text(letter))
        rest = _in_units(least, most, index + 1, is_after_t)
        return seq(count if first else optional(count), rest)

    (first, least), (last, most) = divmod(low, size), divmod(high, size)
    if first == last:
        return part(first, last, least, most)
    return alt(
        part(first, first, least, size - 1),
        part(first + 1, last - 1, 0, size - 1),
        part(last, last, 0, most),
    )
