"""Turns a grammar without recursion into a DFA, resolving look-around on the way."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.limits import check_states, spend
from llamarail._grammar.machines import explore, unrolled
from llamarail._grammar.nodes import (
    Alt,
    Chars,
    Except,
    Expr,
    Machine,
    Repeat,
    Rule,
    Seq,
    Text,
    Words,
)


@dataclass(frozen=True, eq=False, slots=True)
class Ahead(Expr):
    """Holds where `body` matches what follows (or, if not `positive`, where it does not).

    Like `Behind`, it may appear only in what is passed to `Nfa`, never in a finished grammar.
    """

    body: Expr
    positive: bool


@dataclass(frozen=True, eq=False, slots=True)
class Behind(Expr):
    """Holds after a code point in `ranges` (or, if not `positive`, everywhere else)."""

    ranges: Ranges
    positive: bool


def ahead(body: Expr, positive: bool = True) -> Expr:
    return nodes.interned(Ahead, False, body, positive)


def behind(ranges: Ranges, positive: bool = True) -> Expr:
    return nodes.interned(Behind, False, ranges, positive)


def determinize(root: Expr) -> Dfa:
    return Nfa(root).to_dfa()


class _Pending(NamedTuple):
    """A lookahead that the text so far has not decided."""

    positive: bool
    threads: "_Threads"


# A thread is an NFA state with the lookaheads that it passed on trust.
_Thread = tuple[int, frozenset[_Pending]]
_Threads = frozenset[_Thread]
# The `Behind` sets that hold the last code point.
_Context = frozenset[Ranges]

_MATCH = 0
_UNCONDITIONAL: frozenset[_Pending] = frozenset()


class Nfa:
    """A Thompson automaton, whose subsets are computed on demand."""

    def __init__(self, root: Expr) -> None:
        self._skips: list[list[int]] = [[]]
        self._reads: dict[int, tuple[int, int]] = {}
        self._lookaheads: dict[int, tuple[bool, int]] = {}
        self._lookbehinds: dict[int, Behind] = {}
        self._set_numbers: dict[Ranges, int] = {}
        self._initial = self._close([(self._build(root, _MATCH), _UNCONDITIONAL)], frozenset())
        self._moves: dict[tuple[_Threads, int], _Threads] = {}
        self._behind_sets = list(dict.fromkeys(look.ranges for look in self._lookbehinds.values()))
        self._sets = list(self._set_numbers)

    def accepts(self, text: str) -> bool:
        threads = self._initial
        for point in map(ord, text):
            if not threads:
                return False
            if (threads, point) not in self._moves:
                spend(len(self._sets))
                holding = {
                    n for n, ranges in enumerate(self._sets) if charset.contains(ranges, point)
                }
                self._moves[threads, point] = self._step(threads, holding, self._context(point))
            threads = self._moves[threads, point]
        return _is_final(threads)

    def to_dfa(self) -> Dfa:
        classes, members = charset.partition(self._sets + self._behind_sets)
        holding: list[set[int]] = [set() for _ in classes]
        for number in range(len(self._sets)):
            for symbol in members[number]:
                holding[symbol].add(number)
        contexts = [self._context(ranges[0][0]) for ranges in classes]

        def plain_moves(threads: _Threads) -> Iterable[tuple[int, _Threads]]:
            targets = defaultdict(list)
            for state, _ in threads:
                if state != _MATCH:
                    number, target = self._reads[state]
                    for symbol in members[number]:
                        targets[symbol].append((target, _UNCONDITIONAL))
            closed: dict[_Threads, _Threads] = {}
            for symbol, moved in targets.items():
                seeds = frozenset(moved)
                if seeds not in closed:
                    closed[seeds] = self._close(seeds, frozenset())
                yield symbol, closed[seeds]

        def guarded_moves(threads: _Threads) -> Iterable[tuple[int, _Threads]]:
            for symbol, context in enumerate(contexts):
                if after := self._step(threads, holding[symbol], context):
                    yield symbol, after

        moves = guarded_moves if self._lookaheads or self._lookbehinds else plain_moves
        states, edges = explore(self._initial, moves)
        return Dfa.minimal(
            classes, edges, [i for i, state in enumerate(states) if _is_final(state)]
        )

    def _context(self, point: int) -> _Context:
        return frozenset(ranges for ranges in self._behind_sets if charset.contains(ranges, point))

    def _step(self, threads: _Threads, holding: set[int], context: _Context) -> _Threads:
        """Read a code point that lies in just the sets numbered in `holding`."""
        spend(1 + len(threads) // 2)
        moved = []
        for state, pending in threads:
            if state != _MATCH and self._reads[state][0] in holding:
                stepped = [
                    _Pending(look.positive, self._step(look.threads, holding, context))
                    for look in pending
                ]
                if (undecided := _undecided(stepped)) is not None:
                    moved.append((self._reads[state][1], undecided))
        return self._close(moved, context)

    def _close(self, seeds: Iterable[_Thread], context: _Context) -> _Threads:
        seen = set(seeds)
        stack = list(seen)
        while stack:
            state, pending = stack.pop()
            if behind := self._lookbehinds.get(state):
                if (behind.ranges in context) != behind.positive:
                    continue
            elif state in self._lookaheads:
                positive, start = self._lookaheads[state]
                look = _Pending(positive, self._close([(start, _UNCONDITIONAL)], context))
                if (undecided := _undecided([look])) is None:
                    continue
                pending |= undecided
                spend(2 + len(pending))
            for target in self._skips[state]:
                if (target, pending) not in seen:
                    seen.add((target, pending))
                    stack.append((target, pending))
        spend(2 + len(seen))
        return frozenset(
            [thread for thread in seen if thread[0] in self._reads or thread[0] == _MATCH]
        )

    def _state(self, *skips: int) -> int:
        self._skips.append(list(skips))
        check_states(len(self._skips) // 4)
        spend(1)
        return len(self._skips) - 1

    def _read(self, ranges: Ranges, then: int) -> int:
        state = self._state()
        self._reads[state] = (self._set_numbers.setdefault(ranges, len(self._set_numbers)), then)
        return state

    def _spell(self, word: str, then: int) -> int:
        for point in map(ord, reversed(word)):
            then = self._read(((point, point),), then)
        return then

    def _build(self, node: Expr, then: int) -> int:
        """Add the states that match `node` and go on to `then`. Returns the first."""
        match node:
            case Text():
                return self._spell(node.text, then)
            case Chars():
                return self._read(node.ranges, then)
            case Words():
                return self._state(*[self._spell(word, then) for word in node.words])
            case Seq():
                for part in reversed(node.parts):
                    then = self._build(part, then)
                return then
            case Alt():
                return self._state(*[self._build(option, then) for option in node.options])
            case Repeat():
                return self._build_repeat(node, then)
            case Rule():
                return self._build(node.body, then)
            case Machine() if node.is_counted:
                return self._build(unrolled(node), then)
            case Machine():
                states = [self._state(*[then] * (i in node.finals)) for i in range(len(node.edges))]
                for state, row in zip(states, node.edges, strict=True):
                    self._skips[state] += [self._build(label, states[to]) for label, to in row]
                return states[0]
            case Except():
                keys = determinize(nodes.repeat(node.char)).without(node.words)
                return self._build(keys.to_expr(), self._spell(node.end, then))
            case Ahead():
                state = self._state(then)
                start = self._build(node.body, self._matched_for_good())
                self._lookaheads[state] = (node.positive, start)
                return state
            case Behind():
                state = self._state(then)
                self._lookbehinds[state] = node
                return state
        raise TypeError(node)

    def _build_repeat(self, node: Repeat, then: int) -> int:
        start, required = then, node.min
        if node.max is None:
            loop = self._state(then)
            body = self._build(node.body, loop)
            self._skips[loop].append(body)
            start, required = (body, required - 1) if required else (loop, 0)
        else:
            for _ in range(node.max - node.min):
                start = self._state(self._build(node.body, start), then)
        for _ in range(required):
            start = self._build(node.body, start)
        return start

    def _matched_for_good(self) -> int:
        """The end of a lookahead's body, which stays matched whatever follows."""
        return self._build(nodes.ANY_TEXT, _MATCH)


def _undecided(looks: Iterable[_Pending]) -> frozenset[_Pending] | None:
    """The lookaheads that are still open, or None if one has failed."""
    remaining = []
    for look in looks:
        matched = (_MATCH, _UNCONDITIONAL) in look.threads
        if look.threads and not matched:
            remaining.append(look)
        elif matched != look.positive:
            return None
    return frozenset(remaining)


def _is_final(threads: _Threads) -> bool:
    return any(
        state == _MATCH and all(_is_final(look.threads) == look.positive for look in pending)
        for state, pending in threads
    )
