"""A place where a source spells a number, a date, a time or a duration."""

from collections.abc import Iterable
from typing import NamedTuple


class Reading(NamedTuple):
    """One value that a mention may stand for."""

    # The ways in which a constraint may spell it, without quotation marks, best first.
    forms: tuple[str, ...]
    # The value in words that have only one reading, for asking the model.
    words: str = ""
    # Such as "dMy" or a decimal mark. It is set only where there are several readings, and one
    # convention of the source settles them. Otherwise the first of several is the likeliest.
    convention: str = ""


class Mention(NamedTuple):
    start: int
    end: int
    # The ways in which a model may copy it, as with and without its currency sign.
    copies: tuple[str, ...]
    # There are several only where nothing in the source tells them apart.
    readings: tuple[Reading, ...]
    # All that a careless reader could take it for, as by taking its day for its month.
    misreadings: tuple[Reading, ...] = ()


def settled(readings: dict[str, Reading], convention: str | None) -> tuple[Reading, ...]:
    """The reading under a source's convention if there is one, or else all that differ."""
    if convention in readings:
        return (readings[convention],)
    if len(set(readings.values())) < 2:
        return tuple(readings.values())[:1]
    return tuple(it._replace(convention=name) for name, it in readings.items())


def convention_of(candidates: Iterable[dict[str, Reading]]) -> str | None:
    """The convention that all mentions with a single reading follow, if they agree."""
    seen = {convention for readings in candidates if len(readings) == 1 for convention in readings}
    return seen.pop() if len(seen) == 1 else None
