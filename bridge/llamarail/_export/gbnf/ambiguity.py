"""Finds the parts of a pattern that can match one text in many ways, and makes DFAs of them.

llama.cpp tries each way for each token, so `([a-z]+ " "?)*` or `.* "x" .*` is many times slower
than its DFA. The tests here only choose a shape: the language is the same either way.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby, pairwise

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.determinize import determinize
from llamarail._grammar.limits import LimitError, at_most, spend, steps_left
from llamarail._grammar.nodes import Alt, Except, Expr, Machine, Repeat, Rule, Seq, Words
from llamarail._grammar.tokens import Token

# For all the DFAs of one export together. The patterns that come after are kept as written.
_DFA_STEPS = 1_400_000
_MAX_DFA_STATES = 3_000
# An optional part that shares fewer characters than this with what follows costs next to nothing.
_WIDE_OVERLAP = 16
# The spelling of one character is a rule or two deep at most.
_SPELLING_DEPTH = 2


class Disambiguator:
    def __init__(self) -> None:
        self._steps = _DFA_STEPS
        self._failures = 0
        self._first = nodes.FirstCharacters()
        self._follow_last = cache(self._follow_last_characters)
        self._as_dfa = cache(self._determinized)
        self.is_pattern = cache(self._is_pattern)

    def unambiguous(self, node: Expr) -> Expr:
        """`node` with a DFA in place of each ambiguous part at its own level."""
        if isinstance(node, Seq):
            return nodes.seq(*self._unambiguous_parts(node.parts))
        is_ambiguous = (
            isinstance(node, Repeat)
            and node.max != 1
            and self.is_pattern(node)
            and bool(charset.intersection(self._follow_last(node.body), self._first[node.body]))
        )
        return self._as_dfa(node) if is_ambiguous else node

    def _unambiguous_parts(self, parts: Sequence[Expr]) -> Iterator[Expr]:
        for is_pattern, group in groupby(parts, self.is_pattern):
            run = list(group)
            start = self._first_clash(run) if is_pattern else None
            if start is None:
                yield from run
            else:
                yield from run[:start]
                yield self._as_dfa(nodes.seq(*run[start:]))

    def _first_clash(self, parts: Sequence[Expr]) -> int | None:
        """The first part that cannot tell from the next character whether it has ended."""
        clash = None
        spend(5 * len(parts))
        following: Ranges = ()
        for index, part in reversed(list(enumerate(parts))):
            overlap = charset.intersection(self._follow_last(part), following)
            is_optional = isinstance(part, Repeat) and part.max == 1 and not _loops(part)
            if charset.size(overlap) >= (_WIDE_OVERLAP if is_optional else 1):
                clash = index
            first = self._first[part]
            following = charset.union(first, following) if part.nullable else first
        return clash

    def _determinized(self, node: Expr) -> Expr:
        before, result = steps_left(), node
        # Each failure halves the next try's share, so that one hard pattern leaves some for others.
        with suppress(LimitError), at_most(self._steps * 3 // 4 >> self._failures):
            if len((dfa := determinize(node)).rows) <= _MAX_DFA_STATES:
                result = dfa.to_expr()
        self._steps -= before - steps_left()
        self._failures += result is node
        spend(60)  # This also raises if it was the whole budget that ran out.
        return result

    def _is_pattern(self, node: Expr, depth: int = _SPELLING_DEPTH) -> bool:
        """Whether a node is made of characters alone, calling only rules that spell one."""
        spend(2)
        if isinstance(node, Rule):
            return depth > 0 and self.is_pattern(node.body, depth - 1) and not _loops(node)
        return not isinstance(node, Except | Token) and all(
            self.is_pattern(child, depth) for child in nodes.children(node)
        )

    def _follow_last_characters(self, node: Expr) -> Ranges:
        """Roughly the FollowLast set: the characters with which a complete match can go on."""
        spend(2)
        match node:
            case Words():
                spend(len(node.words))
                ordered = sorted(node.words)
                pairs = pairwise(ordered)
                return charset.of(b[len(a)] for a, b in pairs if b.startswith(a))
            case Seq():
                return charset.union(*map(self._follow_last, nodes.leading_parts(node.parts[::-1])))
            case Alt():
                shortest = charset.union(*map(nodes.single_characters, node.options))
                longer = self._first.of_any(
                    o for o in node.options if not nodes.single_characters(o)
                )
                is_prefix = node.nullable or charset.intersection(shortest, longer)
                more = self._first[node] if is_prefix else ()
                return charset.union(more, *map(self._follow_last, node.options))
            case Repeat():
                more = self._first[node.body] if node.min != node.max else ()
                return charset.union(more, self._follow_last(node.body))
            case Machine():
                labels = {label for state in node.finals for label, _ in node.edges[state]}
                return self._first.of_any(labels)
            case Rule():
                return self._follow_last(node.body)
        return ()


def _loops(node: Expr) -> bool:
    """Whether a node may match a run of open length."""
    parts = nodes.descendants(node)
    spend(2 * len(parts))
    return any(
        isinstance(part, Machine) or (isinstance(part, Repeat) and part.max not in (1, part.min))
        for part in parts
    )
