"""The lengths of a grammar's texts, and how to turn a count within it into bounds on the whole.

`x[a-z]{1,250}` is `x[a-z]*` at lengths from 2 to 251. The first has a DFA of 252 states, which
multiplies whatever it is intersected with. The second has two states and a counter.
Likewise a host name has about 130 states, and 253 times as many with its length folded in.
"""

from itertools import product
from math import inf
from typing import NamedTuple

from llamarail._grammar import nodes
from llamarail._grammar.determinize import Look
from llamarail._grammar.limits import MAX_COUNT, spend_linear
from llamarail._grammar.machines import machine
from llamarail._grammar.nodes import EMPTY, Alt, Chars, Expr, Machine, Repeat, Seq, Text, Words

# A count up to this is cheap enough as states.
LONGEST_UNROLLED = 16
# Each part becomes an automaton of its own.
MAX_PARTS = 4


class Lengths(NamedTuple):
    """A range of lengths, in code points."""

    low: int = 0
    high: int | None = None

    def holds(self, length: int) -> bool:
        return self.low <= length and (self.high is None or length <= self.high)

    def meet(self, other: "Lengths") -> "Lengths | None":
        """The intersection, or None if it is empty."""
        high = min((end for end in (self.high, other.high) if end is not None), default=None)
        both = Lengths(max(self.low, other.low), high)
        return both if both.holds(both.low) else None

    def complement(self) -> "list[Lengths]":
        shorter = [Lengths(0, self.low - 1)] if self.low else []
        is_open = self.high is None or self.high >= MAX_COUNT
        return shorter if is_open else [*shorter, Lengths((self.high or 0) + 1)]


ANY_LENGTH = Lengths()
# The texts of a grammar that have one of these lengths.
Part = tuple[Expr, Lengths]


def length_range(node: Expr) -> tuple[int, float]:
    """Bounds on the length of what a grammar without rules matches. They may be loose."""
    match node:
        case Chars():
            return 1, 1
        case Text():
            return len(node.text), len(node.text)
        case Words():
            return min(map(len, node.words)), max(map(len, node.words))
        case Seq():
            lows, highs = zip(*map(length_range, node.parts), strict=True)
            return sum(lows), sum(highs)
        case Alt() if node.options:
            lows, highs = zip(*map(length_range, node.options), strict=True)
            return min(lows), max(highs)
        case Repeat():
            low, high = length_range(node.body)
            return low * node.min, high and (inf if node.max is None else high * node.max)
        case Machine() if _counts_characters(node):
            return node.min, inf if node.max is None else node.max
        case Look() | Alt():
            return 0, 0
    return 0, inf


def fixed_length(node: Expr) -> int | None:
    shortest, longest = length_range(node)
    return shortest if shortest == longest else None


def without_counts(node: Expr) -> list[Part]:
    """The grammar as a union of parts, each with its long count taken out where that is exact."""
    if type(node) is Machine and _counts_characters(node):
        return [(machine(node.edges, node.finals), Lengths(node.min, node.max))]
    parts: list[Part] = []
    if type(node) is Alt:
        found = [part for option in node.options for part in without_counts(option)]
        parts = [part for part in found if part[1] != ANY_LENGTH]
        if parts and len(parts) < len(found):
            parts.append((nodes.alt(*(it for it, span in found if span == ANY_LENGTH)), ANY_LENGTH))
    elif type(node) is Repeat and node.max == 1:
        parts = without_counts(nodes.alt(EMPTY, node.body))
    elif any(map(is_long_count, items := sequence_of(node))):
        parts = _sequence_without_count(items)
    return parts if 0 < len(parts) <= MAX_PARTS else [(node, ANY_LENGTH)]


def sequence_of(node: Expr) -> tuple[Expr, ...]:
    return node.parts if type(node) is Seq else (node,)


def is_long_count(node: Expr) -> bool:
    return type(node) is Repeat and (node.max or node.min) > LONGEST_UNROLLED


def _sequence_without_count(items: tuple[Expr, ...]) -> list[Part]:
    """Turn a sequence's long count into bounds on its length, or give no parts if that is inexact.

    Every other item must have a fixed length. An `x?` is split into a part with x and one without.
    """
    spend_linear(len(items))
    counts = [(at, it) for at, it in enumerate(items) if type(it) is Repeat and is_long_count(it)]
    index, count = max(counts, key=lambda pair: (pair[1].min != pair[1].max, pair[1].min))
    others = [*items[:index], EMPTY, *items[index + 1 :]]
    choices = [(EMPTY, it.body) if type(it) is Repeat and it.max == 1 else (it,) for it in others]
    width = fixed_length(count.body)
    is_fixed = all(fixed_length(choice[-1]) is not None for choice in choices)
    if not (width and is_fixed) or 2 ** sum(len(choice) - 1 for choice in choices) > MAX_PARTS:
        return []
    parts = []
    for chosen in product(*choices):
        rest = sum(fixed_length(item) or 0 for item in chosen)
        uncounted = nodes.seq(*chosen[:index], nodes.repeat(count.body), *chosen[index:])
        high = None if count.max is None else rest + width * count.max
        parts.append((uncounted, Lengths(rest + width * count.min, high)))
    return parts


def _counts_characters(node: Machine) -> bool:
    return node.is_counted and all(map(nodes.single_characters, nodes.children(node)))
