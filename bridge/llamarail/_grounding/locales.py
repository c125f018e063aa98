"""What Unicode's CLDR says of how a locale spells dates, numbers and units, through Babel."""

from collections.abc import Iterator
from functools import cache

from babel import Locale, UnknownLocaleError
from babel.core import get_global
from babel.numbers import get_currency_symbol, get_decimal_symbol, get_territory_currencies
from babel.units import format_unit

# Names of months and units are known in these languages whatever the locale.
_LANGUAGES = "en de fr es it pt nl sv da nb fi pl cs sk hu ro el tr ru uk ar he hi id ms"
UNITS = ("year", "month", "week", "day", "hour", "minute", "second", "millisecond")
# Between them, these counts take every plural form.
_COUNTS = (1, 2, 3, 5, 11, 100, 1.5)


def standard_name(name: object) -> str:
    """A locale's name in the form `en_GB`."""
    if not isinstance(name, str):
        raise TypeError(f"locale must be a str, not {type(name).__name__}")
    try:
        return str(Locale.parse(name.replace("-", "_")))
    except (ValueError, UnknownLocaleError):
        raise ValueError(f"locale must be a name such as 'en_GB' or 'de', not {name!r}") from None


@cache
def decimal_mark(locale: str) -> str:
    return get_decimal_symbol(locale)


@cache
def date_order(locale: str) -> str:
    """One of "dMy", "Mdy" and "yMd"."""
    pattern = Locale.parse(locale).date_formats["short"].pattern
    return "".join(sorted("dMy", key=pattern.find))


@cache
def month_numbers(*locales: str) -> dict[str, int]:
    """By name, in lower case and without a full stop. If two clash, the earlier locale wins."""
    numbers: dict[str, int] = {}
    for locale in map(Locale.parse, locales):
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                for number, name in locale.months[context][width].items():
                    numbers.setdefault(name.lower().rstrip("."), number)
    return numbers | {"sept": 9}


@cache
def unit_names(locale: str | None) -> dict[str, str]:
    """The unit of time that each word names. Short names clash, so only a few languages' count."""
    names = {"hrs": "hour", "mins": "minute", "secs": "second", "h": "hour", "m": "minute"}
    names |= {"s": "second", "d": "day"}
    for language in languages(locale):
        lengths = ("long", "short") if language in (locale, "en") else ("long",)
        for unit in UNITS:
            for length in lengths:
                for count in _COUNTS:
                    spelled = format_unit(count, f"duration-{unit}", length, locale=language)  # type: ignore[arg-type]
                    names.setdefault(spelled.strip("0123456789., \xa0\u202f").lower(), unit)
    return names


@cache
def scale_words(locale: str | None) -> dict[str, int]:
    """Words such as "million", each with its factor."""
    return {"k": 10**3, "mn": 10**6, "bn": 10**9} | dict(
        pair for language in filter(None, ("en", locale)) for pair in _scales(language)
    )


@cache
def currency_signs() -> list[str]:
    """How the countries that put the day first write their own currencies, such as "£" and "kr"."""
    signs = {"EUR", "GBP", "CHF"}
    for name in ["en_GB", *_LANGUAGES.split()]:
        territory = get_global("likely_subtags").get(name, name).rpartition("_")[2]
        if date_order(name) == "dMy":
            signs.update(
                get_currency_symbol(it, name) for it in get_territory_currencies(territory)
            )
    return sorted(signs)


def languages(locale: str | None) -> list[str]:
    return [*filter(None, [locale]), *_LANGUAGES.split()]


def _scales(locale: str) -> Iterator[tuple[str, int]]:
    for patterns in Locale.parse(locale).compact_decimal_formats["long"].values():
        for size, form in patterns.items():
            if form.pattern.count("0") == 1 and (word := form.pattern.strip("0 \xa0").lower()):
                yield word, int(size)
