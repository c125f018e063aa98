"""`Quote`, and which spans of a source may be quoted."""

import re
import unicodedata
from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self, TypeVar

T = TypeVar("T")

# How Unicode's character names begin in the scripts that put no spaces between words.
_UNSPACED = (
    *("CJK ", "IDEOGRAPHIC ", "HIRAGANA ", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO ", "YI "),
    *("THAI ", "LAO ", "KHMER ", "MYANMAR ", "TIBETAN ", "JAVANESE ", "BALINESE ", "TAI "),
    "NEW TAI ",
)
# Matched against the `_kind` of each character: L is a letter, M a combining mark and N a digit.
_SEGMENT = re.compile("L[LM]*|N+|.")


class Quote(str):
    """A string copied from a source, so that `source[quote.start : quote.end] == quote`.

    A span that occurs more than once gets the offsets of the first place where it may be quoted.
    Both are -1 in a value that was validated without a source.
    """

    __module__ = "llamarail"
    start: int
    end: int

    def __new__(cls, text: str = "", start: int = -1) -> Self:
        quote = super().__new__(cls, text)
        quote.start, quote.end = start, -1 if start < 0 else start + len(text)
        return quote

    @classmethod
    def __get_pydantic_core_schema__(cls, annotation: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(locate, core_schema.str_schema())

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        return {**handler(schema), "x-quote": True}


class Source:
    """A text to quote from. A quote is one or more of its segments in a row.

    A segment is a word, a run of digits or any other single character, so "No. 42a" has the
    segments "No", ".", " ", "42" and "a". In a script without spaces, each letter is one.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        kinds = text.translate({ord(character): _kind(character) for character in set(text)})
        self.boundaries = list(accumulate(map(len, _SEGMENT.findall(kinds)), initial=0))
        self.segments = [text[start:end] for start, end in pairwise(self.boundaries)]

    @cached_property
    def boundary_set(self) -> frozenset[int]:
        return frozenset(self.boundaries)

    def find(self, span: str) -> Quote | None:
        """The first place where `span` may be quoted, if there is one."""
        start = self.text.find(span) if span else -1
        while start >= 0:
            if start in self.boundary_set and start + len(span) in self.boundary_set:
                return Quote(span, start)
            start = self.text.find(span, start + 1)
        return None

    def read(self, convert: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Run `convert`, and let the quotes that it reads find their offsets here."""
        token = current_source.set(self)
        try:
            return convert(*arguments, **keywords)
        finally:
            current_source.reset(token)


# Pydantic's validation context is the user's, so the source reaches validators this way.
current_source: ContextVar[Source | None] = ContextVar("source", default=None)


def _kind(character: str) -> str:
    kind = unicodedata.category(character)[0]
    if kind == "N":
        return kind if character.isdecimal() else "."
    return "." if kind == "L" and unicodedata.name(character, "").startswith(_UNSPACED) else kind


def locate(text: str) -> Quote:
    if (source := current_source.get()) is None:
        return Quote(text)
    if (quote := source.find(text)) is None:
        raise ValueError("it is not a span of the source")
    return quote
