"""Compiles a set of code points to instructions that read one of them as UTF-8."""

from array import array
from collections.abc import Iterator
from functools import lru_cache

from llamarail._grammar import charset
from llamarail._grammar.charset import Ranges
from llamarail_jit.instructions import RANGES, size_of

# For each length above one: its lead byte's marker, and the code points that have that length.
_FORMS = ((2, 0xC0, (0x80, 0x7FF)), (3, 0xE0, (0x800, 0xFFFF)), (4, 0xF0, (0x10000, 0x10FFFF)))

# (low byte, high byte, how many words before the end of the code the branch goes on)
_Branch = tuple[int, int, int]


@lru_cache(maxsize=256)
def read_character(ranges: Ranges) -> "array[int]":
    """Code that reads one character of the set and goes on at its own end. Do not change it."""
    if ranges[-1][1] < 0x80:
        return _prepend([(low, high, 0) for low, high in ranges], array("i"))
    leads, tails = _multibyte(charset.intersection(ranges, ((0x80, charset.MAX_CODE_POINT),)))
    singles = [(low, high, 0) for low, high in charset.intersection(ranges, ((0, 0x7F),))]
    return _prepend([*singles, *leads], tails)


# Classes such as \w, [\w.-] and [^"] differ only in ASCII, and share this costly part.
@lru_cache(maxsize=64)
def _multibyte(ranges: Ranges) -> tuple[list[_Branch], "array[int]"]:
    """The branches on a lead byte, and the code that reads the continuation bytes."""
    code = array("i")
    known: dict[tuple[Ranges, int], int] = {}

    def continuation(values: Ranges, byte_count: int) -> int:
        nonlocal code
        if byte_count and (values, byte_count) not in known:
            found = branches(values, byte_count - 1, 0x80)
            code = _prepend(found, code)
            known[values, byte_count] = len(code)
        return known.get((values, byte_count), 0)

    def branches(values: Ranges, bytes_after: int, marker: int) -> list[_Branch]:
        found: list[_Branch] = []
        for digit, rest in _by_leading_digit(values, 6 * bytes_after):
            byte, target = marker | digit, continuation(rest, bytes_after)
            if found and found[-1][1:] == (byte - 1, target):
                found[-1] = (found[-1][0], byte, target)
            else:
                found.append((byte, byte, target))
        return found

    leads = [
        branch
        for length, marker, span in _FORMS
        for branch in branches(charset.intersection(ranges, (span,)), length - 1, marker)
    ]
    return leads, code


def _by_leading_digit(values: Ranges, shift: int) -> Iterator[tuple[int, Ranges]]:
    groups: dict[int, list[tuple[int, int]]] = {}
    for low, high in values:
        for digit in range(low >> shift, (high >> shift) + 1):
            base = digit << shift
            groups.setdefault(digit, []).append(
                (max(low - base, 0), min(high - base, (1 << shift) - 1))
            )
    return ((digit, tuple(rest)) for digit, rest in groups.items())


def _prepend(branches: list[_Branch], code: "array[int]") -> "array[int]":
    size = size_of(RANGES, len(branches)) + len(code)
    head = array("i", (RANGES, len(branches)))
    for low, high, before_end in branches:
        head.extend((low, high, size - before_end))
    return head + code
