"""Dates, times, datetimes and timedeltas, as ISO 8601 spells them.

The first three sort in time order as texts, so a range of them is a range of texts. Ranges are
worked out in microseconds, since an integer does not overflow at the calendar's ends.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from functools import lru_cache
from math import lcm
from typing import Any, NamedTuple

from pydantic_core import SchemaValidator, ValidationError

from llamarail._grammar.nodes import EMPTY, NOTHING, Expr, alt, optional, seq, text
from llamarail._pydantic.sites import Core, Limits, Site, parts_of
from llamarail._pydantic.strings import language
from llamarail._regex.compiler import compile_regex
from llamarail._schema.formats import DATE, HOUR_AND_MINUTE
from llamarail._schema.languages import Language
from llamarail._schema.numbers import between, decimals, integers, write_number
from llamarail._schema.shapes import Bound, Number, Schema

_CLOCK = f"{HOUR_AND_MINUTE}:[0-5][0-9]"
_FRACTION = r"(?:\.[0-9]{1,6})?"
_ANY_OFFSET = f"(?:Z|[+-]{HOUR_AND_MINUTE})"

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

# A future moment must still be in the future once it has been written.
_TIME_TO_WRITE = timedelta(minutes=1)

# A bound's value, the sign of the way into the range, and whether it is exclusive.
_Bound = tuple[Any, int, bool]


class _Zone(NamedTuple):
    """A pattern for the UTC offset, and the least and greatest that it spells. None is naive."""

    pattern: str
    offsets: tuple[timedelta, timedelta] | None = None


def day(schema: Core, site: Site) -> Schema:
    calendar = language("date", DATE)
    limits = site.limits.plus(schema).plus(_around_now(schema, _now(schema).date(), timedelta(0)))
    if not (bounds := _bounds(limits, "date")):
        return site.string(calendar)
    first, last = _within(1, date.max.toordinal(), bounds, date.toordinal)
    if first > last:
        raise site.unwritable("no date is within its bounds", "Widen them")
    span = between(str(date.fromordinal(first)), str(date.fromordinal(last)))
    return site.string(calendar, Language("date-range", span))


def moment(schema: Core, site: Site) -> Schema:
    """A datetime or a time."""
    kind = schema["type"]
    limits = site.limits.plus(schema).plus(_around_now(schema, _now(schema), _TIME_TO_WRITE))
    bounds = _bounds(limits, kind)
    zones = _zones(schema, site, bounds)
    start = f"{DATE}T{_CLOCK}" if kind == "datetime" else _CLOCK
    if not bounds:
        return site.string(
            language(kind, f"{start}{_FRACTION}(?:{'|'.join(z.pattern for z in zones)})")
        )
    spans = [seq(_span(bounds, zone, kind), compile_regex(zone.pattern)) for zone in zones]
    calendar = language(kind, f"{start}{_FRACTION}{_ANY_OFFSET}?")
    return site.string(calendar, Language(f"{kind}-range", alt(*spans)))


def depends_on_the_clock(schema: Core) -> bool:
    """Whether a core schema has a part such as `FutureDate`, whose bound compiling fixes."""
    return any("now_op" in part for part in parts_of(schema))


def _bounds(limits: Limits, kind: Any) -> list[_Bound]:
    """The bounds as values of a core type. Any other is meant for a custom validator's result."""
    bounds = []
    for value, inward, exclusive in limits.bounds():
        with suppress(ValidationError):
            converted = SchemaValidator({"type": kind}).validate_python(value)
            bounds.append((converted, inward, exclusive))
    return bounds


def _within(
    first: int, last: int, bounds: list[_Bound], number: Callable[[Any], int]
) -> tuple[int, int]:
    """The part of a range that is within the bounds, whose values `number` makes integers."""
    for value, inward, exclusive in bounds:
        edge = number(value) + inward * exclusive
        first, last = (max(first, edge), last) if inward > 0 else (first, min(last, edge))
    return first, last


def _microseconds(amount: timedelta) -> int:
    return amount // timedelta.resolution


def _now(schema: Core) -> datetime:
    offset = schema.get("now_utc_offset")
    zone = None if offset is None else timezone(timedelta(seconds=offset))
    return datetime.now().astimezone(zone)


def _around_now(schema: Core, now: date, margin: timedelta) -> Core:
    """The bound that a type such as `PastDate` or `FutureDatetime` stands for."""
    bounds = {"past": {"lt": now}, "future": {"gt": now + margin}}
    return bounds.get(schema.get("now_op", ""), {})


def _zones(schema: Core, site: Site, bounds: list[_Bound]) -> list[_Zone]:
    wanted = schema.get("tz_constraint")
    if isinstance(wanted, int):
        return [_fixed_zone(timedelta(seconds=wanted))]
    # Python, unlike Pydantic's core, cannot compare a naive moment with an aware one.
    for value, _, _ in _bounds(site.limits, schema["type"]):
        wanted = wanted or ("naive" if value.utcoffset() is None else "aware")
    zones = [_Zone("")] if wanted != "aware" else []
    if wanted != "naive":
        zones.append(_Zone(_ANY_OFFSET, (timedelta(days=-1), timedelta(days=1))))
        # An arbitrary offset is safe only a day or more inside an aware bound. Closer to it,
        # offer UTC and the bounds' own offsets.
        if offsets := {value.utcoffset() for value, _, _ in bounds} - {None}:
            whole = {offset for offset in offsets if not offset % timedelta(minutes=1)}
            zones += map(_fixed_zone, sorted({timedelta(0), *whole}))
    return zones


def _fixed_zone(offset: timedelta) -> _Zone:
    spelling = "\\" + time(tzinfo=timezone(offset)).isoformat()[len("00:00:00") :]
    return _Zone(spelling if offset else f"(?:Z|{spelling})", (offset, offset))


def _span(bounds: list[_Bound], zone: _Zone, kind: str) -> Expr:
    """The wall-clock texts that are within the bounds in a zone, to the second."""

    def in_zone(value: datetime | time, inward: int) -> int:
        dated = datetime.combine(datetime.min, value) if isinstance(value, time) else value
        wall_clock = dated.replace(tzinfo=None) - datetime.min
        # If either side is naive, Pydantic compares the wall clocks.
        if (offset := value.utcoffset()) is not None and zone.offsets:
            wall_clock += zone.offsets[inward > 0] - offset
        return _microseconds(wall_clock)

    def spell(wall_clock: int) -> str:
        value = datetime.min + timedelta(microseconds=wall_clock)
        return (value if kind == "datetime" else value.time()).isoformat(timespec="seconds")

    end = _microseconds(datetime.max - datetime.min) if kind == "datetime" else _DAY - 1
    edges = [(in_zone(value, inward), inward, exclusive) for value, inward, exclusive in bounds]
    first, last = _within(0, end, edges, int)
    first += -first % _SECOND
    if first > last:
        return NOTHING
    # A fraction could take the last second past the bound.
    last_whole = last + 1 - _SECOND
    whole = between(spell(first), spell(last_whole)) if first <= last_whole else NOTHING
    return alt(seq(whole, compile_regex(_FRACTION)), text(spell(last)))


def duration(schema: Core, site: Site) -> Schema:
    limits = site.limits.plus(schema)
    low, high = _within(-_LONGEST, _LONGEST, _bounds(limits, "timedelta"), _microseconds)
    steps = [
        step if isinstance(step, timedelta) else timedelta(seconds=step)
        for step in limits.all("multiple_of")
        if isinstance(step, timedelta | int | float)
    ]
    return site.string(_durations(low, high, lcm(*map(_microseconds, steps))))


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
