"""How a locale spells dates, numbers and units, from Unicode's CLDR through Babel.

Where no locale and no other value settles that, a text's language and currency give a guess.
Asked whether 3.175 is three or three thousand, or what 04/05/2022 means, a small model does no
better than a coin.
"""

from collections.abc import Iterator
from functools import cache

import regex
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


# The commonest words of the languages that write a decimal point, and of those that write a comma.
# All of the latter put a date's day before its month.
_WITH_POINT = regex.compile(
    r"\b(?:the|is|are|was|were|has|have|of|and|to|for|with|at|in|it|see|what|how)\b"
    r"|(?<!R)[$£]|[\p{Han}\p{Hangul}]{2,4}"
)
_WITH_COMMA = regex.compile(
    r"\b(?:der|die|das|und|ist|von|mit|für|wie|le|la|les|et|est|des|du|pour|une|el|los|las|es|del"
    r"|por|una|de|il|di|è|che|della|os|da|em|é|uma|het|een|van|voor|och|og|är|det|på|jest|się|je"
    r"|ve|bir|dan|yang|и|в|на|не|[Ee]uros?)\b|€"
)
_SENTENCE_START = regex.compile(r"(?<=(?:^|[.!?\n])\s{0,2})\p{Lu}(?=\p{Ll})")


def mark_of_language(text: str) -> str | None:
    """The decimal mark that goes with a text's words, if they tell."""
    # Elsewhere a capital is more likely a name, as in "Las Vegas".
    text = _SENTENCE_START.sub(lambda found: found[0].lower(), text)
    point, comma = (len(it.findall(text)) for it in (_WITH_POINT, _WITH_COMMA))
    return "," if comma > max(point, 1) else "." if point > comma else None


def likely_conventions(text: str) -> list[str]:
    """Those that the text's language and currency suggest, as `Reading` names them.

    With no hint, a number is read as JSON would read it.
    """
    if mark_of_language(text) == ",":
        return [",", "dMy"]
    # Few countries but the United States put the month first.
    signs = "|".join(map(regex.escape, currency_signs()))
    amount = rf"(?<!\p{{L}})(?:{signs})\)?:?\s?\d|\d\s?(?:{signs})(?!\p{{L}})"
    return [".", "dMy"] if regex.search(amount, text) else ["."]
