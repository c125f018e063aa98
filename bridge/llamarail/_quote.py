"""`Quote` and `Quoted`: the types whose values must come from a source."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Annotated, Any, Self, TypeVar

T = TypeVar("T")
Span = tuple[int, int]


class Quote(str):
    """A string copied from a source, so that `source[quote.start : quote.end] == quote`.

    `places` has every `(start, end)` at which the source has these words, however they are wrapped.
    In a value that was validated without a source it is empty, and both offsets are -1.
    """

    __module__ = "llamarail"
    start: int
    end: int
    places: list[Span]

    def __new__(cls, text: str = "", start: int = -1, places: list[Span] | None = None) -> Self:
        quote = super().__new__(cls, text)
        quote.start, quote.end = start, -1 if start < 0 else start + len(text)
        # Equal quotes share the list, or a common name in a long text would take quadratic memory.
        quote.places = places or [(quote.start, quote.end)] * (start >= 0)
        return quote

    @classmethod
    def __get_pydantic_core_schema__(cls, annotation: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(locate, core_schema.str_schema())

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        return {**handler(schema), "x-quote": True}


class _FromSource:
    """Adds `x-quote` to the JSON Schema of a type."""

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        return {**handler(schema), "x-quote": True}


# `Quoted[date]` is a date that the source spells. The value is a plain `date`.
Quoted = Annotated[T, _FromSource]


class QuoteSupply:
    """Hands a value's quotes to Pydantic, which does not tell a validator where in the value it is.

    Those with the same text come in turn. `find` serves any other text.
    """

    def __init__(self, quotes: Iterable[Quote], find: Callable[[str], Quote | None]) -> None:
        self._by_text: dict[str, list[Quote]] = defaultdict(list)
        for quote in quotes:
            self._by_text[quote].append(quote)
        self._find = find
        self._taken: Counter[str] = Counter()

    def take(self, text: str) -> Quote | None:
        if not (quotes := self._by_text.get(text)):
            return self._find(text)
        self._taken[text] += 1
        quote = quotes[(self._taken[text] - 1) % len(quotes)]
        return Quote(quote, quote.start, quote.places)

    def restart(self) -> set[str]:
        """Start again, and say which texts were not taken once each, as when a union retries."""
        taken, self._taken = self._taken, Counter()
        return {text for text, quotes in self._by_text.items() if taken[text] != len(quotes)}


# Pydantic's validation context is the user's, so the quotes reach validators this way.
current_supply: ContextVar[QuoteSupply | None] = ContextVar("quotes", default=None)


def locate(text: str) -> Quote:
    if (supply := current_supply.get()) is None:
        return Quote(text)
    if (quote := supply.take(text)) is None:
        raise ValueError("it is not a span of the source")
    return quote
