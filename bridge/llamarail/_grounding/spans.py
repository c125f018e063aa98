"""Writes the spans of a source as grammar."""

from bisect import bisect_left, bisect_right
from functools import cache
from itertools import accumulate, compress, count, pairwise
from typing import cast

from llamarail._grammar import charset, nodes
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.limits import bounded_work, spend
from llamarail._grammar.nodes import NOTHING, Expr, Segment, Spans
from llamarail._grounding.layout import Layout
from llamarail._schema.quotes import Quotation
from llamarail._schema.spelling import escape
from llamarail._schema.strings import sure_values


def spans_for(quotation: Quotation, layout: Layout) -> Expr:
    """The spans that fit, as a layout writes them. Limits apply to the source's own text."""
    shape = quotation.shape
    if shape.values is not None:
        spans = ((it, span) for it in sure_values(shape) for span in layout.find(it))
        listed = (layout.written[a:b] for it, (a, b) in spans if layout.source[a:b] == it)
        return nodes.words(escape("".join(it)) for it in listed)
    if quotation.dfas is None:
        return _any_span(layout, shape.min, shape.max)
    with bounded_work():
        return nodes.alt(*(_fitting_span(layout, dfa, *it) for dfa, it in quotation.dfas.parts))


def _any_span(layout: Layout, low: int, high: int | None) -> Expr:
    """The spans of `low` to `high` code points."""
    low, high = nodes.checked_counts(low if low > 1 else 0, high)
    ends, least = layout.boundaries, max(low, 1)
    # The segments at which some span of a fitting length starts.
    usable = list(range(bisect_right(ends, ends[-1] - least)))
    if high is not None:
        usable = [i for i in usable if ends[bisect_left(ends, ends[i] + least)] - ends[i] <= high]
    segment = cache(_segment)
    segments = [segment(layout.written[start:end]) for start, end in pairwise(ends)]
    return Spans(False, segments, usable, low, high, {}) if usable else NOTHING


def _segment(written: str | tuple[str, ...], rest: int = 0) -> Segment:
    return Segment(tuple(map(escape, written)), len(written) + rest)


def _fitting_span(layout: Layout, dfa: Dfa, low: int, high: int | None) -> Expr:
    """The spans of `low` to `high` code points that `dfa` accepts."""
    low, high = nodes.checked_counts(low if low > 1 else 0, high)
    product = _Product(layout, dfa, is_bounded=high is not None)
    starts = [it for it in product.starts if product.has_span(it, max(low, 1), high)]
    return Spans(False, product.segments, starts, low, high, product.jumps) if starts else NOTHING


class _Product:
    """A DFA run along a source from each boundary at which a match starts.

    Each run is a chain of segments. It ends with its last match, or jumps into an earlier chain
    that has the same state at the same place.
    """

    def __init__(self, layout: Layout, dfa: Dfa, *, is_bounded: bool) -> None:
        self.segments: list[Segment] = []
        self.jumps: dict[int, int | None] = {}
        self._layout, self._dfa, self._is_bounded = layout, dfa, is_bounded
        self._words = [layout.source[start:end] for start, end in pairwise(layout.boundaries)]
        # A source repeats its words, so each is read once from each state.
        self._symbol, self._moves = cache(self._symbol_of), cache(self._moves_on)
        self._segment = cache(_segment)
        # For each boundary, the states from which a match ends at a later one.
        backwards = reversed(self._words)
        self._live = [*accumulate(backwards, cache(self._live_before), initial=frozenset[int]())][
            ::-1
        ]
        # The index in `segments`, by the place of the word and the state after it.
        self._known: dict[tuple[int, int], int] = {}
        self.starts = [self._run(at) for at, live in enumerate(self._live) if 0 in live]

    def has_span(self, at: int | None, low: int, high: int | None) -> bool:
        length = 0
        while at is not None:
            spellings, to_end = self.segments[at]
            if length + to_end >= low and (high is None or length + to_end <= high):
                return True
            if length + to_end >= low:
                return False
            spend(1)
            length, at = length + len(spellings), self.jumps.get(at, at + 1)
        return False

    def _run(self, start: int) -> int:
        """Add what is new of the chain from a boundary, and give the index of its first segment."""
        first, states = len(self.segments), list[int]()
        state, joined = 0, None
        for at in range(start, len(self._words) + 1):
            if state not in self._live[at]:
                break
            state = self._moves(self._words[at])[state]
            if (joined := self._known.get((at, state))) is not None:
                break
            self._known[at, state] = first + len(states)
            states.append(state)
        spend(1 + 4 * len(states))
        if not states:
            return cast(int, joined)
        self.jumps[first + len(states) - 1] = joined
        to_end, chain = 0 if joined is None else self.segments[joined].to_end, []
        written, ends = self._layout.written, self._layout.boundaries
        for at in reversed(range(start, start + len(states))):
            rest = 0 if states[at - start] in self._dfa.finals else to_end
            # With no maximum, only whether it may end matters, and segments can share their code.
            rest = rest if self._is_bounded else min(rest, 1)
            chain.append(self._segment(written[ends[at] : ends[at + 1]], rest))
            to_end = chain[-1].to_end
        self.segments += reversed(chain)
        return first

    def _live_before(self, later: frozenset[int], word: str) -> frozenset[int]:
        moves, finals = self._moves(word), self._dfa.finals
        spend(2 + len(moves) // 8)
        return frozenset(state for state, to in moves.items() if to in finals or to in later)

    def _moves_on(self, word: str) -> dict[int, int]:
        """The state after a word, for each state that can read it."""
        rows = self._dfa.rows
        moves = {state: state for state in range(len(rows))}
        for symbol in map(self._symbol, word):
            spend(1 + len(moves) // 8)
            if not (
                moves := {it: rows[at][symbol] for it, at in moves.items() if symbol in rows[at]}
            ):
                break
        return moves

    def _symbol_of(self, character: str) -> int:
        holds = (charset.contains(ranges, ord(character)) for ranges in self._dfa.classes)
        return next(compress(count(), holds), -1)
