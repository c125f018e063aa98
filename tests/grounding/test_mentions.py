"""The values that a text spells. Babel and `strftime`, which write such texts, are the judges."""

import random
from datetime import date, time, timedelta
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_currency, format_decimal
from pydantic import TypeAdapter

from llamarail._grounding.source import Source

LOCALES = ["en_US", "en_GB", "en_IN", "de", "de_CH", "fr", "es", "pt_BR", "nl", "pl", "fi", "ja"]


def values(kind, text, locale=None):
    mentions = Source(text, locale).mentions(kind)
    return [[reading.forms[0] for reading in it.readings] for it in mentions]


@pytest.mark.parametrize("locale", LOCALES)
def test_a_locale_reads_what_it_writes(locale):
    rng = random.Random(locale)
    for _ in range(40):
        day = date(1990, 1, 1) + timedelta(rng.randrange(14000))
        for length in ("short", "medium", "long", "full"):
            text = f"({format_date(day, length, locale)})"
            assert values("date", text, locale) == [[str(day)]], text
        number = Decimal(rng.randrange(-(10 ** rng.randint(1, 9)), 10**9)).scaleb(-2)
        for text in (
            format_decimal(number, locale=locale),
            format_currency(number, "EUR", None, locale),
        ):
            assert [Decimal(it) for (it,) in values("number", text, locale)] == [number], text


@pytest.mark.parametrize(
    "form", ["%d %B %Y", "%b %d, %Y", "%d-%b-%y", "%d%b%Y", "%Y/%m/%d", "%d.%m.%Y", "%Y%m%d"]
)
def test_some_dates_need_no_locale(form):
    for day in (date(2024, 2, 29), date(1999, 1, 2), date(2011, 12, 11)):
        assert values("date", f"Due {day:{form}}.") == [[str(day)]]


@pytest.mark.parametrize("form", ["%I:%M %p", "%H:%M", "%I.%M%p", "%Hh%M", "%H:%M:%S"])
def test_times(form):
    for clock in (time(0, 5), time(12, 30), time(9, 0), time(23, 59)):
        assert values("time", f"At {clock:{form}}.") == [[str(clock)]]


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("date", "04/05/2022", [["2022-05-04", "2022-04-05"]]),
        ("date", "04/05/2022 and 13/05/2022", [["2022-05-04"], ["2022-05-13"]]),
        ("date", "04/05/2022 and 05/13/2022", [["2022-04-05"], ["2022-05-13"]]),
        ("date", "the 3rd of July 2015, le 1er août 2020", [["2015-07-03"], ["2020-08-01"]]),
        ("date", "30/02/2022, 10.0.3.17, 5 March 10:30, 3 out 10", []),
        ("number", "1.250", [["1.250", "1250"]]),
        ("number", "1.250, 3,50", [["1250"], ["3.50"]]),
        ("number", "See pages 10,11. The pH is 7.125.", [["10.11"], ["7.125", "7125"]]),
        (
            "number",
            "[300,100] rgb(255,128) Ann,34,120",
            [[it] for it in ["300", "100", "255", "128", "34", "120"]],
        ),
        ("number", "300 K, $2.5M, 5€-10€, –5", [["300"], ["2500000"], ["5"], ["10"], ["-5"]]),
        ("number", "1,250 and 3.5", [["1250"], ["3.5"]]),
        ("number", "1,2,3", [["1"], ["2"], ["3"]]),
        ("number", "5-7, COVID-19, (-3), -$4", [["5"], ["7"], ["19"], ["-3"], ["-4"]]),
        ("number", "2.5 million, twenty-one, a dozen", [["2500000"], ["21"], ["12"]]),
        ("number", "three hundred and six thousand and two", [["306002"]]),
        ("number", "9" * 5000, []),
        ("number", "Net: (234.50)\nDiscount 2.00-", [["-234.50", "234.50"], ["-2.00", "2.00"]]),
        ("number", "Loss $ (1,200) (7.50)", [["-1200", "1200"], ["7.50", "-7.50"]]),
        ("number", "iPhone 15 ($799.00)", [["15"], ["799.00"]]),
        ("number", "4.7 (2,315)\nPizza", [["4.7"], ["2315", "-2315"]]),
        ("number", "A 1,200- to 1,500-word essay, 9.50- only", [["1200"], ["1500"], ["9.50"]]),
        ("number", "Der Saldo ist in der Summe: € (1.200)", [["-1200", "1200"]]),
        ("number", "Reviews (1,200)", [["1200", "-1200"]]),
        ("number", "Dollars ($10.00)\nthe sum (2.50) is due: (3)", [["10.00"], ["2.50"], ["3"]]),
        ("number", "9.00-9.30, 1.50- 2.50", [["9.00"], ["9.30"], ["1.50"], ["2.50"]]),
        ("time", "14:30 WEST ENTRANCE", [["14:30:00"]]),
        ("time", "3pm AEST, 9:00 (CET)", [["15:00:00+10:00"], ["09:00:00+01:00"]]),
        ("time", "10:00-11:30", [["10:00:00"], ["11:30:00"]]),
        (
            "time",
            "1:30-2:30 pm, 11:00 to 1 pm",
            [["13:30:00"], ["14:30:00"], ["11:00:00"], ["13:00:00"]],
        ),
        ("time", "8 o'clock in the evening, 3:45  PM", [["20:00:00"], ["15:45:00"]]),
        ("time", "Das ist um 12:30 am Montag", [["12:30:00"]]),
        ("time", "10:00+02:00, 5T10:00-03:00", [["10:00:00+02:00"], ["10:00:00-03:00"]]),
        ("duration", "3 days or 5 hours", [["P3D"], ["PT5H"]]),
        ("time", "3pm EST, noon, 25:00", [["15:00:00-05:00"], ["12:00:00"]]),
        ("datetime", "8 am on October 2, 2025", [["2025-10-02T08:00:00"]]),
        ("datetime", "2 May 2022. We eat at 5 pm.", []),
        ("datetime", "2 May 2022", [["2022-05-02T00:00:00"]]),
    ],
)
def test_a_text_has_just_these_values(kind, text, expected):
    assert values(kind, text) == expected


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        *((it, 90) for it in ("90 min", "1.5 hours", "1h30m", "an hour and a half", "1:30:00")),
        *((it, 150) for it in ("2 hours and 30 minutes", "2 Stunden 30 Minuten")),
        *((it, 90) for it in ("1 1/2 hours", "1h30")),
        *((it, 30) for it in ("half an hour", "1/2 hour")),
        ("a quarter of an hour", 15),
        ("Die Dauer ist 1.500 Minuten", 1500),
        ("a two-day trial", 2880),
    ],
)
def test_durations(text, minutes):
    ((form,),) = values("duration", text)
    assert TypeAdapter(timedelta).validate_python(form) == timedelta(minutes=minutes)


def test_any_text_can_be_searched():
    rng, parts = (
        random.Random(0),
        [*"0019.,:/-+ \n'’$€hme٣²", "May", "pm", "UTC", "years", "ſix"],
    )
    for _ in range(1500):
        text = "".join(rng.choices(parts, k=14))
        source = Source(text)
        assert all(text[it.start : it.end] and it.readings for it in source.mentions("any"))
        assert "".join(source.layouts[0].written) == text
