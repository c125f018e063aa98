"""`Source`: a text, with the quotes and the values that can be taken from it."""

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import check_source
from llamarail._grammar.nodes import is_encodable
from llamarail._packages import naming_missing_packages
from llamarail._quote import Quote, Span

if TYPE_CHECKING:
    from llamarail._grounding.readings import Mention
    from llamarail._grounding.spans import Layout


# Laying out a text takes some hundred bytes for each character, so a long one goes in pieces.
_WINDOW = 20_000


class SourceError(ConstraintError):
    """One source cannot serve a constraint, though others may."""


class Source:
    """It is searched only for what is asked of it, and only then loads the tables for that."""

    def __init__(self, text: str, locale: str | None = None) -> None:
        if not isinstance(text, str):
            raise TypeError(f"source must be a str, not {type(text).__name__}")
        self.text = text
        self.locale = locale
        self._mentions: dict[str, list[Mention]] = {}
        self._places: dict[str, list[Span]] = {}

    def check(self) -> None:
        check_source(self.text)
        if not is_encodable(self.text):
            raise SourceError("the source holds a lone surrogate, which has no UTF-8 form")

    @cached_property
    def layouts(self) -> "list[Layout]":
        """The first is the text as it stands."""
        with naming_missing_packages():
            from llamarail._grounding.spans import layouts_of

        return layouts_of(self.text)

    def places(self, quote: str) -> list[Span]:
        """Every span that has these words, whatever the white space between them."""
        if quote not in self._places:
            self._places[quote] = sorted({it for each in self.layouts for it in each.find(quote)})
        return self._places[quote]

    def look_up(self, quotes: Collection[str]) -> None:
        """Find the `places` of many quotes in one pass, with level memory."""
        found: dict[str, list[Span]] = {quote: [] for quote in quotes}
        # Room for the longest quote, however it is wrapped.
        margin = 4 * max(map(len, quotes), default=0) + 100
        for start in range(0, len(self.text) * bool(quotes), _WINDOW):
            shift = max(start - margin, 0)
            window = Source(self.text[shift : start + _WINDOW + margin])
            for quote, places in found.items():
                moved = ((shift + low, shift + high) for low, high in window.places(quote))
                places += (it for it in moved if start <= it[0] < start + _WINDOW)
        self._places |= found

    def exact_places(self, quote: str) -> list[Span]:
        return [(start, end) for start, end in self.places(quote) if self.text[start:end] == quote]

    def quote(self, text: str) -> Quote | None:
        """A text as a quote at its first place, or None if it may not be quoted."""
        places = self.exact_places(text)
        return Quote(text, places[0][0], self.places(text)) if places else None

    def places_of_value(self, kind: str, form: str, conventions: Collection[str]) -> list[Span]:
        """Where the text spells the value that a constraint spells as `form`.

        A reading under another convention, or a number in a date, counts only if no other does.
        """
        found = [
            (it, each) for it in self.mentions(kind) for each in it.readings if form in each.forms
        ]
        best = [
            it[:2]
            for it, reading in found
            if reading.convention in ("", *conventions)
            and not (kind == "number" and it.start in self._in_moments)
        ]
        return best or [it[:2] for it, _ in found]

    @cached_property
    def _in_moments(self) -> set[int]:
        """The offsets inside dates and times."""
        mentions = (*self.mentions("date"), *self.mentions("time"))
        return {offset for it in mentions for offset in range(it.start, it.end)}

    def mentions(self, kind: str) -> "list[Mention]":
        """Where the text spells a value of one of the kinds in `_schema/quotes.py`."""
        if kind not in self._mentions:
            with naming_missing_packages():
                from llamarail._grounding import dates, durations, numbers

            finders = {
                "number": numbers.numbers_in,
                "date": dates.dates_in,
                "time": dates.times_in,
                "datetime": dates.datetimes_in,
                "duration": durations.durations_in,
            }
            chosen = [finders[kind]] if kind in finders else finders.values()
            self._mentions[kind] = [it for find in chosen for it in find(self.text, self.locale)]
        return self._mentions[kind]


def checked_locale(locale: str | None) -> str | None:
    if locale is None:
        return None
    with naming_missing_packages():
        from llamarail._grounding.locales import standard_name

    return standard_name(locale)
