"""A canonical form of JSON values, so that equal values compare equal however they are spelled.

Unique strings and free keys can therefore keep every escape, and numbers every form.

A string is its bytes as `json.dumps` spells them, with the closing quote and without the opening
one. A number is an int or a float, and `true`, `false` and `null` are themselves as a str.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeAlias


class Container(NamedTuple):
    is_object: bool
    # Each member is a key or an index, with its value.
    members: "frozenset[Member]"


Value: TypeAlias = bytes | int | float | str | Container
Member: TypeAlias = tuple[bytes | int | None, Value]

# What a string holds before its closing quote, short of a last backslash that stands alone.
STRING_BODY = re.compile(rb'(?:[^"\\]+|\\.)*', re.DOTALL)
_ESCAPE = rb'\\["\\/bfnrt]|\\ud[89ab][0-9a-f]{2}\\u[0-9a-f]{4}|\\u(?!d[89ab])[0-9a-f]{4}'
_ESCAPES = re.compile(_ESCAPE, re.IGNORECASE)
_WHOLE_CHARACTERS = re.compile(rb"(?:[^\\]+|%b)*" % _ESCAPE, re.IGNORECASE)
# Decimals that round to one float agree in so many digits, unless a carry runs through them all.
_SURE_DIGITS = 14


def respell(body: bytes) -> tuple[bytes, bytes]:
    """The start of a string as `json.dumps` spells it, and any escape that is still unfinished."""
    if b"\\" not in body:
        return body, b""
    whole = end_of(_WHOLE_CHARACTERS, body)
    return _ESCAPES.sub(_respell_escape, body[:whole]), body[whole:]


def end_of(pattern: re.Pattern[bytes], data: bytes, start: int = 0) -> int:
    found = pattern.match(data, start)
    return found.end() if found else start


def _respell_escape(escape: re.Match[bytes]) -> bytes:
    with suppress(ValueError):  # The text may only look like JSON.
        return json.dumps(json.loads(b'"%b"' % escape[0]), ensure_ascii=False)[1:-1].encode()
    return escape[0]


def bare_value(text: bytes) -> int | float | str:
    """The value of a number or a literal."""
    if text[-1:].isdigit():
        with suppress(ValueError):
            return int(text) if text.lstrip(b"-").isdigit() else float(text)
    return text.decode(errors="replace")


def bare_starts(values: Iterable[Value]) -> set[bytes]:
    """How the numbers and literals among some values can start, for `may_become`."""
    return set().union(*[_starts(it) for it in values if isinstance(it, int | float | str)])


def may_become(text: bytes, starts: set[bytes]) -> bool:
    """Whether the start of a number or a literal could become one of some. It errs towards yes."""
    if text[:1].isalpha():
        return text in starts
    # Every number has the empty start, and an exponent can make anything of the digits before it.
    digits = b"" if b"e" in text.lower() else text.replace(b".", b"").lstrip(b"-0")
    return digits[:_SURE_DIGITS] in starts


@lru_cache(maxsize=4096)
def _starts(value: int | float | str) -> set[bytes]:
    """The prefixes of a literal, or those of a number's significant digits.

    A number also gets those of its neighbours, since 0.49999999999999999 rounds to 0.5.
    """
    if isinstance(value, str):
        return {value[: size + 1].encode() for size in range(len(value))}
    if not 0 < abs(value) <= sys.float_info.max:
        return {b""}
    nearby = (min(abs(value) * (1 + error), sys.float_info.max) for error in (-1e-15, 1e-15))
    spellings = [(b"%.20e" % each).replace(b".", b"") for each in nearby]
    return {digits[:size] for digits in spellings for size in range(_SURE_DIGITS + 1)}


class Seen:
    """An immutable set that shares most of itself with the one that it was made from.

    Its parts merge like the carries of a binary counter, so `plus` copies log n values on average.
    """

    __slots__ = ("parts",)

    def __init__(self, parts: tuple[frozenset[Value], ...] = ()) -> None:
        self.parts = parts

    def __contains__(self, value: Value) -> bool:
        return any(value in part for part in self.parts)

    def __iter__(self) -> Iterator[Value]:
        for part in self.parts:
            yield from part

    def plus(self, value: Value) -> "Seen":
        parts, last = self.parts, frozenset([value])
        while parts and len(parts[-1]) <= len(last):
            parts, last = parts[:-1], parts[-1] | last
        return Seen((*parts, last))
