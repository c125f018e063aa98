"""Finds the durations in a text: "95 minutes", "2 hours and 30 minutes" and "half an hour"."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

import regex
from pydantic_core import to_jsonable_python

from llamarail._grounding.locales import UNITS, likely_conventions, unit_names
from llamarail._grounding.numbers import numbers_in
from llamarail._grounding.readings import Mention, Reading

_DAY = 86400
# Pydantic too counts 365 days to a year, and 30 to a month.
_LENGTHS = (365 * _DAY, 30 * _DAY, 7 * _DAY, _DAY, 3600, 60, 1)
_SECONDS = dict(zip(UNITS, [*map(Decimal, _LENGTHS), Decimal("0.001")], strict=True))
_IN_ISO_8601 = dict(
    zip(UNITS, ("P{}Y", "P{}M", "P{}W", "P{}D", "PT{}H", "PT{}M", "PT{}S"), strict=False)
)
_AND_A_HALF = r"(?P<half>\sand\sa\shalf)"
_UNIT = regex.compile(rf"(?i){_AND_A_HALF}?[-\s]?(?P<unit>[\p{{L}}\p{{M}}]+){_AND_A_HALF}?")
_ARTICLE = regex.compile(
    r"(?i)\b(?:(?P<half>half\san?|a\shalf)|(?P<quarter>(?:a\s)?quarter\s(?:of\s)?an?)|an?)"
    r"(?=[-\s]\p{L}{3})"
)
_BETWEEN = regex.compile(r",?\s?(?:(?:and|und|et|y|e|en|och|og|i|и|&)\s)?")
_BARE_MINUTES = regex.compile(r"(?<=\dh)[0-5]\d")
_STOPWATCH = regex.compile(r"(?<![\d:])(\d{1,3}):([0-5]\d):([0-5]\d)(?![\d:])")


class _Amount(NamedTuple):
    start: int
    end: int
    number: Decimal
    unit: str
    # With its number in digits, as a model often writes it.
    in_digits: str


def durations_in(text: str, locale: str | None) -> list[Mention]:
    runs: list[list[_Amount]] = []
    for amount in _amounts(text, locale):
        last = runs[-1][-1] if runs else None
        if last and amount.start < last.end:  # It is a part of that one, as in "half an hour".
            continue
        is_smaller = last and _SECONDS[amount.unit] < _SECONDS[last.unit]
        if last and is_smaller and _BETWEEN.fullmatch(text, last.end, amount.start):
            runs[-1].append(amount)
        else:
            runs.append([amount])
    for match in _STOPWATCH.finditer(text):
        parts = zip(match.groups(), ("hour", "minute", "second"), strict=True)
        runs.append([_Amount(*match.span(), Decimal(it), unit, "") for it, unit in parts])
    mentions = []
    for run in runs:
        start, end = run[0].start, run[-1].end
        copies = (text[start:end], " ".join(it.in_digits for it in run).strip())
        with suppress(OverflowError):
            mentions.append(Mention(start, end, tuple(filter(None, copies)), (_reading(run),)))
    return sorted(mentions)


def _amounts(text: str, locale: str | None) -> Iterator[_Amount]:
    mentions = numbers_in(text, locale)
    likely = ["", *likely_conventions(text)]
    numbers = [
        (it.start, it.end, reading.forms[0])
        for it in mentions
        for reading in it.readings
        if reading.convention in likely
    ]
    for it in _ARTICLE.finditer(text):
        numbers.append((*it.span(), "0.5" if it["half"] else "0.25" if it["quarter"] else "1"))
    for start, end, digits in sorted(numbers):
        match = _UNIT.match(text, end)
        if match and (unit := unit_names(locale).get(match["unit"].lower())):
            number = Decimal(digits) + (Decimal("0.5") if match["half"] else 0)
            yield _Amount(start, match.end(), number, unit, f"{number} {match['unit']}")
        elif _BARE_MINUTES.fullmatch(text, start, end):
            yield _Amount(start, end, Decimal(digits), "minute", f"{digits} min")


def _reading(run: list[_Amount]) -> Reading:
    """In the source's own unit if it can be, since a month is not always 30 days."""
    seconds = sum(it.number * _SECONDS[it.unit] for it in run)
    forms = [to_jsonable_python(timedelta(seconds=float(seconds))), f"PT{round(seconds)}S"]
    if len(run) == 1 and run[0].unit in _IN_ISO_8601 and run[0].number == int(run[0].number) >= 0:
        forms.insert(0, _IN_ISO_8601[run[0].unit].format(int(run[0].number)))
    return Reading(tuple(forms if seconds == round(seconds) else forms[:-1]))
