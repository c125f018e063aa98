"""Finds the dates and times in a text: "22/12/2017", "the 3rd of July 2015" and "3:45 pm".

Each needs its exact span and all its readings, so it is found by patterns over Babel's names.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time, timedelta, timezone
from itertools import product

import regex

from llamarail._grounding.locales import date_order, languages, mark_of_language, month_numbers
from llamarail._grounding.numbers import numbers_in
from llamarail._grounding.readings import Mention, Reading, convention_of, settled

# As in CLDR, a year of two digits is at most so many years ahead.
_YEARS_AHEAD = 20
_MONTHS = "January February March April May June July August September October November December"

_NUMERIC = regex.compile(
    r"(?<!\d|\d\.)(\d{4}|\d\d?)(?P<mark>\. ?|[-/]| [-/] )(\d\d?)(?P=mark)(\d{4}|\d\d?)(?!\d|\.\d)"
)
_PACKED = regex.compile(r"(?<![\w.])\d{8}(?!\d|\.\d)")
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|º|\.)?"
_MONTH = r"(?P<month>[\p{L}\p{M}]{3,20})\.?"
_YEAR = r"(?P<year>\d{4})(?!\d)"
_GAP = r"(?:[-/]|\s{0,4})"
_WITH_NAMES = [
    regex.compile(pattern, regex.IGNORECASE)
    for pattern in (
        rf"(?<![\d:]){_DAY}(?:\sday)?(?:\s(?:of|de)\b)?{_GAP}{_MONTH},?(?:\s(?:of|del?)\b)?{_GAP}"
        rf"(?:{_YEAR}|['’]?(?P<year>\d\d)(?!\d|[:.,]\d|\s?[ap]\.?m\b))",
        rf"(?<!\p{{L}}){_MONTH}{_GAP}(?:the\s)?{_DAY}(?:,{_GAP}|[-/]|\s{{1,4}})"
        rf"(?:{_YEAR}|['’](?P<year>\d\d)\b)",
        rf"(?<!\d){_YEAR}(?:[-/]|\.\s){_MONTH}{_GAP}(?P<day>\d\d?)(?!\d)",
        rf"(?<!\d){_YEAR}\s?[年년]\s?(?P<month>\d\d?)\s?[月월]\s?(?P<day>\d\d?)\s?[日일号]",
    )
]
_MONTH_FIRST = _WITH_NAMES[1]

# The abbreviations that name only one offset, in hours.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONES |= {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
_ZONES |= {"MEZ": 1, "MESZ": 2, "SAST": 2, "MSK": 3, "HKT": 8, "SGT": 8}
_ZONES |= {"AWST": 8, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
# Other names of zones, such as "IST", "(PT)" or "London time", whose offset is not known.
_OTHER_ZONE = regex.compile(
    r",? ?\(?(?:[ECMP]T|[CIBAN]ST|[AIN]DT|A[CK][SD]T|AET|BRT|ICT|MYT|PHT|PKT|WAT|WIB"
    r"|(?:Eastern|Central|Mountain|Pacific)(?! \p{Lu})|(?:Africa|America|Asia|Australia|Europe)/\w+"
    r"|(?!Greenwich|Coordinated|Universal)(?:\p{Lu}[\p{L}.]+ ){1,3}[Tt]ime|local time)\b(?!:)"
)
_HALF = (
    r"\s{0,3}(?:(?P<half>[AaPp])(?:\.\s?[Mm]\b\.?|[Mm]\b)"
    r"|(?:in\sthe|at)\s(?P<half>morning|afternoon|evening|night))"
)
_OFFSET = r"(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?![\d:])"
_CLOCK = regex.compile(
    rf"(?<![\d:.])(?:(?<=\dT)(?P<iso>))?(?P<hour>\d\d?)(?:"
    rf":(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.(?P<fraction>\d{{1,9}}))?)?(?!:?\d)(?:{_HALF})?"
    rf"|(?:\.(?P<minute>\d\d))?(?:(?:\so['’]clock)?{_HALF}|\s(?:Uhr|uur|o['’]clock)\b)"
    rf"|\s?h(?:\s?(?P<minute>\d\d))?\b"
    rf"|[時时点시]\s?(?:(?P<minute>\d\d?)[分분])?)"
    # After minutes alone, "-11:30" is the end of a range.
    rf"(?:\s?(?:UTC|GMT){_OFFSET}|\s?(?P<zone>{'|'.join(_ZONES)})\b"
    rf"|\s?\((?P<zone>{'|'.join(_ZONES)})\)"
    rf"|(?(second)\s?|(?(iso)|(?=\+))){_OFFSET})?"
    rf"|\b(?i:(?P<noon>(?:12\s)?noon|midday)|(?:12\s)?midnight)\b"
)
_RANGE_END = regex.compile(rf"\s?(?:[-–]|to)\s?(?P<hour>\d\d?)(?::\d\d)?{_HALF}")
_HALF_BEFORE = regex.compile(r"(?r)(?:(?P<a>午前|上午|早上|오전)|(?P<p>午後|下午|晚上|오후))\s?")
# What may stand between a date and its time: punctuation and a few short words.
_BETWEEN = regex.compile(r"[\s,;@|(–-]{0,6}(?:[\p{L}]{1,9}[\s:,]{0,3}){0,3}")


def dates_in(text: str, locale: str | None) -> list[Mention]:
    numeric = [(it, _by_order(it[1], it[3], it[4])) for it in _NUMERIC.finditer(text)]
    numeric += [(it, _unpacked(it[0])) for it in _PACKED.finditer(text)]
    likely = [_likely(each) for _, each in numeric]
    order = date_order(locale) if locale else convention_of(likely)
    # The other reading may be a right answer where the text names its month.
    months = month_numbers(locale or "en", "en") if numeric else {}
    named = set(map(months.get, regex.findall(r"\p{L}{3,}", text.lower())))
    mentions = []
    for (match, readings), candidates in zip(numeric, likely, strict=True):
        # No locale puts full stops in a date that starts with its month.
        own_order = order or ("dMy" if "." in match[0] else None)
        kept = settled(readings if own_order in readings else candidates or readings, own_order)
        others = tuple(it for it in readings.values() if int(it.forms[0][5:7]) not in named)
        mentions += [Mention(*match.span(), (match[0],), kept, others)] * bool(kept)
    return sorted([*mentions, *_named_dates(text, locale)])


def date_order_in(text: str) -> str | None:
    """That of the dates with one reading, if they agree."""
    readings = (_by_order(it[1], it[3], it[4]) for it in _NUMERIC.finditer(text))
    return convention_of(map(_likely, readings))


def names_month_first(text: str) -> bool:
    """Whether it has a date such as "May 4, 2022"."""
    months = month_numbers("en")
    return any(it["month"].lower() in months for it in _MONTH_FIRST.finditer(text))


def _likely(readings: dict[str, Reading]) -> dict[str, Reading]:
    """Most dates with a year of two digits could start with it, and few do."""
    return {order: it for order, it in readings.items() if order != "yMd"}


def times_in(text: str, locale: str | None) -> list[Mention]:
    matches = list(_CLOCK.finditer(text))
    # "7" may be a right answer for "7 pm" where the text has another 7.
    others = {
        it.readings[0].words for it in numbers_in(_CLOCK.sub(" ", text) * bool(matches), locale)
    }
    mentions = []
    for match in matches:
        written = int(match["hour"] or 12 * bool(match["noon"]))
        start, hour = _on_24_hour_clock(match, written)
        with suppress(ValueError):
            readings = (_time_reading(match, hour),)
            may_be_misread = hour != written and str(written) not in others
            misreadings = (_time_reading(match, written),) * may_be_misread
            copy = text[start : match.end()].rstrip()
            mentions.append(Mention(start, start + len(copy), (copy,), readings, misreadings))
    return mentions


def _on_24_hour_clock(match: regex.Match[str], hour: int) -> tuple[int, int]:
    """Where a time starts, with any word before it for the half of the day, and its hour."""
    text, start, half = match.string, match.start(), match["half"]
    if before := _HALF_BEFORE.match(text, max(start - 3, 0), start):
        start, half = before.start(), "a" if before["a"] else "p"
    elif not half and (last := _RANGE_END.match(text, match.end())):
        half = last["half"] if hour % 12 <= int(last["hour"]) % 12 else None
    # In German, "am" means "on".
    is_word = (
        hour == 12
        and half == "a"
        and mark_of_language(text[max(start - 200, 0) : start + 200]) == ","
    )
    if not half or hour > 12 or is_word:
        return start, hour
    is_early = half in ("a", "A", "morning") or (half == "night" and hour % 12 < 6)
    return start, hour % 12 + 12 * (not is_early)


def datetimes_in(text: str, locale: str | None) -> list[Mention]:
    """Each date with a time beside it. In a text with no times, a date stands for its midnight."""
    days, clocks = dates_in(text, locale), times_in(text, locale)
    if not clocks:
        midnight = (Reading(("00:00:00", "00:00:00Z")),)
        return [Mention(*it[:3], *(_joined(each, midnight) for each in it[3:])) for it in days]
    mentions = []
    for day in days:
        index = bisect_left(clocks, day.end, key=lambda it: it.start)
        for clock in clocks[max(index - 1, 0) : index + 1]:
            first, second = sorted((day, clock))
            if first.end <= second.start and _BETWEEN.fullmatch(text, first.end, second.start):
                readings = _joined(day.readings, clock.readings)
                others = _joined(day.readings + day.misreadings, clock.readings + clock.misreadings)
                copies = (text[first.start : second.end], f"{day.copies[0]} {clock.copies[0]}")
                mentions.append(Mention(first.start, second.end, copies, readings, others))
    return mentions


def _named_dates(text: str, locale: str | None) -> Iterator[Mention]:
    for pattern in _WITH_NAMES:
        for match in pattern.finditer(text, overlapped=True):
            name, year = match["month"].lower(), match["year"]
            month = name if name.isdecimal() else month_numbers(locale or "en", "en").get(name)
            # Among so many languages, "3 out 10" would be a date if the year could be short.
            if not month and len(year) == 4:
                month = month_numbers(*languages(locale)).get(name)
            if month and (reading := _date_reading(year, str(month), match["day"])):
                yield Mention(*match.span(), (match[0],), (reading,))


def _by_order(first: str, second: str, third: str) -> dict[str, Reading]:
    fields = {
        "dMy": (third, second, first),
        "Mdy": (third, first, second),
        "yMd": (first, second, third),
    }
    return {order: it for order in fields if (it := _date_reading(*fields[order]))}


def _unpacked(digits: str) -> dict[str, Reading]:
    """Eight digits are a date only with a year of these two centuries."""
    readings = _by_order(digits[:2], digits[2:4], digits[4:])
    readings |= _by_order(digits[:4], digits[4:6], digits[6:])
    return {order: it for order, it in readings.items() if it.forms[0][:2] in ("19", "20")}


def _date_reading(year: str, month: str, day: str) -> Reading | None:
    if len(year) not in (2, 4) or len(month) > 2 or len(day) > 2:
        return None
    latest = date.today().year + _YEARS_AHEAD
    number = int(year) if len(year) == 4 else latest - (latest - int(year)) % 100
    try:
        value = date(number, int(month), int(day))
    except ValueError:
        return None
    words = f"{value.day} {_MONTHS.split()[value.month - 1]} {value.year}"
    # The century before serves a type that refuses this one, as a date of birth may.
    earlier = [f"{number - 100}-{value:%m-%d}"] * (len(year) == 2)
    return Reading((value.isoformat(), *earlier), words)


def _time_reading(match: regex.Match[str], hour: int) -> Reading:
    """A type may demand an offset, or forbid one, so the forms have it both ways."""
    minute, second = (int(match[name] or 0) for name in ("minute", "second"))
    clock = time(hour, minute, second, int((match["fraction"] or "").ljust(6, "0")[:6]))
    forms = [clock.isoformat(), f"{clock.isoformat()}Z"]
    if match["zone"] or match["sign"]:
        hours = _ZONES[match["zone"]] if match["zone"] else int(match["hours"])
        offset = timedelta(hours=hours, minutes=int(match["minutes"] or 0))
        aware = clock.replace(tzinfo=timezone(-offset if match["sign"] == "-" else offset))
        forms = [aware.isoformat().replace("+00:00", "Z"), clock.isoformat()]
    elif _OTHER_ZONE.match(match.string, match.end()):
        forms = [clock.isoformat()]
    return Reading((*forms, *[f"{clock:%H:%M}"] * (not second)))


def _joined(days: tuple[Reading, ...], clocks: tuple[Reading, ...]) -> tuple[Reading, ...]:
    return tuple(
        day._replace(forms=tuple(f"{day.forms[0]}T{form}" for form in clock.forms))
        for day, clock in product(days, clocks)
    )
