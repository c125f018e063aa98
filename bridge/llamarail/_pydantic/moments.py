"""Dates, times and datetimes. ISO spellings sort in time order, so a range is a range of texts."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from typing import Any, NamedTuple

from pydantic_core import SchemaValidator, ValidationError

from llamarail._grammar.nodes import NOTHING, Expr, alt, seq, text
from llamarail._pydantic.forms import language, string_in
from llamarail._pydantic.sites import Core, Limits, Site, parts_of
from llamarail._regex.compiler import compile_regex
from llamarail._schema.formats import DATE
from llamarail._schema.languages import Language
from llamarail._schema.numbers import between
from llamarail._schema.shapes import Form

_HOUR_AND_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_CLOCK = f"{_HOUR_AND_MINUTE}:[0-5][0-9]"
_FRACTION = r"(?:\.[0-9]{1,6})?"
_ANY_OFFSET = f"(?:Z|[+-]{_HOUR_AND_MINUTE})"

_SECOND, _DAY = timedelta(seconds=1), timedelta(days=1)
# The wall clock is counted from here, since a timedelta does not overflow at the calendar's ends.
_ORIGIN = datetime.min
# A future moment must still be in the future once it has been written.
_TIME_TO_WRITE = timedelta(minutes=1)


class _Bound(NamedTuple):
    wall_clock: timedelta
    offset: timedelta | None
    inward: int
    exclusive: bool


class _Zone(NamedTuple):
    """A pattern for the UTC offset, and the least and greatest that it spells. None is naive."""

    pattern: str
    offsets: tuple[timedelta, timedelta] | None = None


def day(schema: Core, site: Site) -> Form:
    calendar = language("date", DATE)
    limits = site.limits.plus(schema).plus(_around_now(schema, _now(schema).date(), timedelta(0)))
    bounds = list(converted_bounds(limits, "date"))
    if not bounds:
        return string_in(calendar)
    first, last = 1, date.max.toordinal()
    for value, inward, exclusive in bounds:
        number = value.toordinal() + inward * exclusive
        first, last = (max(first, number), last) if inward > 0 else (first, min(last, number))
    if first > last:
        raise site.unwritable("no date is within its bounds", "Widen them")
    span = between(str(date.fromordinal(first)), str(date.fromordinal(last)))
    return string_in(calendar, Language("date-range", span))


def moment(schema: Core, site: Site) -> Form:
    """A datetime or a time."""
    kind = schema["type"]
    limits = site.limits.plus(schema).plus(_around_now(schema, _now(schema), _TIME_TO_WRITE))
    bounds = [_bound(*bound) for bound in converted_bounds(limits, kind)]
    zones = _zones(schema, site, bounds)
    start = f"{DATE}T{_CLOCK}" if kind == "datetime" else _CLOCK
    if not bounds:
        return string_in(
            language(kind, f"{start}{_FRACTION}(?:{'|'.join(z.pattern for z in zones)})")
        )
    spans = [seq(_span(bounds, zone, kind), compile_regex(zone.pattern)) for zone in zones]
    calendar = language(kind, f"{start}{_FRACTION}{_ANY_OFFSET}?")
    return string_in(calendar, Language(f"{kind}-range", alt(*spans)))


def depends_on_the_clock(schema: Core) -> bool:
    """Whether a core schema has a part such as `FutureDate`, whose bound compiling fixes."""
    return any("now_op" in part for part in parts_of(schema))


def converted_bounds(limits: Limits, kind: Any) -> Iterator[tuple[Any, int, bool]]:
    """The bounds as values of a core type. Any other is meant for a custom validator's result."""
    for value, inward, exclusive in limits.bounds():
        with suppress(ValidationError):
            yield SchemaValidator({"type": kind}).validate_python(value), inward, exclusive


def _now(schema: Core) -> datetime:
    offset = schema.get("now_utc_offset")
    return datetime.now().astimezone(None if offset is None else timezone(offset * _SECOND))


def _around_now(schema: Core, now: date, margin: timedelta) -> Core:
    """The bound that a type such as `PastDate` or `FutureDatetime` stands for."""
    bounds = {"past": {"lt": now}, "future": {"gt": now + margin}}
    return bounds.get(schema.get("now_op", ""), {})


def _bound(value: datetime | time, inward: int, exclusive: bool) -> _Bound:
    dated = datetime.combine(_ORIGIN, value) if isinstance(value, time) else value
    return _Bound(dated.replace(tzinfo=None) - _ORIGIN, value.utcoffset(), inward, exclusive)


def _zones(schema: Core, site: Site, bounds: list[_Bound]) -> list[_Zone]:
    wanted = schema.get("tz_constraint")
    if isinstance(wanted, int):
        return [_fixed_zone(wanted * _SECOND)]
    # Python, unlike Pydantic's core, cannot compare a naive moment with an aware one.
    for value, _, _ in converted_bounds(site.limits, schema["type"]):
        wanted = wanted or ("naive" if value.utcoffset() is None else "aware")
    zones = [_Zone("")] if wanted != "aware" else []
    if wanted != "naive":
        zones.append(_Zone(_ANY_OFFSET, (-_DAY, _DAY)))
        # An arbitrary offset is safe only a day or more inside an aware bound. Closer to it,
        # offer UTC and the bounds' own offsets.
        if offsets := {bound.offset for bound in bounds if bound.offset is not None}:
            whole = {offset for offset in offsets if not offset % timedelta(minutes=1)}
            zones += map(_fixed_zone, sorted({timedelta(0), *whole}))
    return zones


def _fixed_zone(offset: timedelta) -> _Zone:
    spelling = "\\" + time(tzinfo=timezone(offset)).isoformat()[len("00:00:00") :]
    return _Zone(spelling if offset else f"(?:Z|{spelling})", (offset, offset))


def _span(bounds: list[_Bound], zone: _Zone, kind: str) -> Expr:
    """The wall-clock texts that are within the bounds in a zone, to the second."""
    tick = timedelta.resolution
    first, last = timedelta(0), datetime.max - _ORIGIN if kind == "datetime" else _DAY - tick
    for wall_clock, offset, inward, exclusive in bounds:
        # If either side is naive, Pydantic compares the wall clocks.
        if offset is not None and zone.offsets:
            wall_clock += zone.offsets[inward > 0] - offset
        edge = wall_clock + inward * exclusive * tick
        first, last = (max(first, edge), last) if inward > 0 else (first, min(last, edge))
    first += -first % _SECOND
    if first > last:
        return NOTHING

    def spell(wall_clock: timedelta) -> str:
        value = _ORIGIN + wall_clock
        return (value if kind == "datetime" else value.time()).isoformat(timespec="seconds")

    # A fraction could take the last second past the bound.
    last_whole = last + tick - _SECOND
    whole = between(spell(first), spell(last_whole)) if first <= last_whole else NOTHING
    return alt(seq(whole, compile_regex(_FRACTION)), text(spell(last)))
