"""Turns a grammar without recursion into a DFA, resolving look-around on the way.

A thread passes a lookahead at once, and carries it along until the text decides it. In `(?=ab)a.`,
the thread that has read `a` waits at `.` with a pending lookahead that still wants `b`. On any
other character the lookahead fails, and takes the thread with it. Intersection and difference of
DFAs would not do, as a lookahead inside a repeat is no finite expression in that algebra.

A lookbehind is a search for its body, which runs beside the threads from the start of the text.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import ge
from typing import NamedTuple

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.limits import check_states, spend
from llamarail._grammar.machines import Graph, explore, unrolled
from llamarail._grammar.nodes import (
    ANY_CHARACTER,
    ANY_TEXT,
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


def determinize(root: Expr) -> Dfa:
    return Nfa(root).to_dfa()


@dataclass(frozen=True, eq=False, slots=True)
class Look(Expr):
    """Reads nothing. It holds where `body` matches or, if not `positive`, where it does not.

    It may stand only in what is passed to `determinize`, never in a finished grammar.
    """

    body: Expr
    positive: bool


@dataclass(frozen=True, eq=False, slots=True)
class Ahead(Look):
    """`body` starts at this position."""


@dataclass(frozen=True, eq=False, slots=True)
class Behind(Look):
    """`body` ends at this position."""


def ahead(body: Expr, positive: bool = True) -> Expr:
    return nodes.interned(Ahead, False, body, positive)


def behind(body: Expr, positive: bool = True) -> Expr:
    return nodes.interned(Behind, False, body, positive)


TEXT_START = behind(ANY_CHARACTER, positive=False)
TEXT_END = ahead(ANY_CHARACTER, positive=False)


class Bar(NamedTuple):
    """What may not follow a match: these characters, and perhaps the end of the text.

    It includes a character after which only a further one could tell.
    """

    characters: Ranges
    end: bool


class _Pending(NamedTuple):
    """A lookahead that the text so far has not decided."""

    positive: bool
    threads: "_Threads"


# A thread is an NFA state with the lookaheads that it has passed and that are still undecided.
_Thread = tuple[int, frozenset[_Pending]]
_Threads = frozenset[_Thread]
# For each lookbehind, the threads of a search for its body in the text so far.
_Context = tuple[_Threads, ...]
_Subset = tuple[_Threads, _Context]
# A code point, as the numbers of the sets that hold it.
_Input = frozenset[int]

# The NFA's first states. From `_ANY_SUFFIX` every text matches: its epsilon moves go to `_MATCH`,
# and to `_READ_ANY`, which returns.
_MATCH, _READ_ANY, _ANY_SUFFIX = range(3)
_UNCONDITIONAL: frozenset[_Pending] = frozenset()
_MATCHES_ANY_SUFFIX: _Threads = frozenset([(_MATCH, _UNCONDITIONAL), (_READ_ANY, _UNCONDITIONAL)])


class Nfa:
    """The subset construction on a Thompson automaton, computed on demand."""

    def __init__(self, root: Expr) -> None:
        self._nfa = nfa = _Thompson(root)
        self._sets = list(nfa.set_numbers)
        self._moves: dict[tuple[_Subset, int], _Subset] = {}
        self._steps: dict[tuple[_Threads, _Input, _Context], _Threads] = {}
        self._closures: dict[tuple[_Threads, _Context], _Threads] = {}
        self._implications: dict[tuple[_Pending, _Pending], bool] = {}
        context: _Context = ()
        for start in reversed(nfa.searches):
            context = (self._close([(start, _UNCONDITIONAL)], context), *context)
        self._initial: _Subset = (self._close([(nfa.start, _UNCONDITIONAL)], context), context)

    def accepts(self, text: str) -> bool:
        subset = self._initial
        for point in map(ord, text):
            if not subset[0]:
                return False
            if (subset, point) not in self._moves:
                spend(len(self._sets))
                point_sets = frozenset(
                    n for n, ranges in enumerate(self._sets) if charset.contains(ranges, point)
                )
                self._moves[subset, point] = self._advance(subset, point_sets)
            subset = self._moves[subset, point]
        return _is_final(subset[0])

    def to_dfa(self) -> Dfa:
        classes, _, subsets, edges = self._explored()
        finals = [number for number, (threads, _) in enumerate(subsets) if _is_final(threads)]
        return Dfa.minimal(classes, edges, finals)

    def to_prefix_dfas(self) -> dict[Bar, Dfa]:
        """For a match at the start of a longer text: the matches, by what may not follow them."""
        classes, inputs, subsets, edges = self._explored()
        finals = defaultdict(list)
        for number, (threads, context) in enumerate(subsets):
            if waiting := [pending for state, pending in threads if state == _MATCH]:
                pairs = zip(classes, inputs, strict=True)
                allowed = [it for it, point in pairs if self._settles(waiting, point, context)]
                may_end = _is_final(threads)
                if allowed or may_end:
                    barred = charset.complement(charset.union(*allowed))
                    finals[Bar(barred, not may_end)].append(number)
        return {bar: Dfa.minimal(classes, edges, each) for bar, each in finals.items()}

    def _settles(self, waiting: list[frozenset[_Pending]], point: _Input, before: _Context) -> bool:
        """Whether one more character shows that all the lookaheads of some thread hold."""
        context = self._after(before, point)
        return any(
            _undecided(
                it._replace(threads=self._step(it.threads, point, context)) for it in pending
            )
            == _UNCONDITIONAL
            for pending in waiting
        )

    def _explored(self) -> tuple[list[Ranges], list[_Input], list[_Subset], Graph[int]]:
        classes, members = charset.partition(self._sets)
        holders: list[list[int]] = [[] for _ in classes]
        for number, symbols in enumerate(members):
            for symbol in symbols:
                holders[symbol].append(number)
        inputs = list(map(frozenset, holders))
        reads = self._nfa.reads

        def moves(subset: _Subset) -> Iterable[tuple[int, _Subset]]:
            threads, context = subset
            targets = defaultdict(list)
            for state, pending in threads:
                if state != _MATCH:
                    number, target = reads[state]
                    for symbol in members[number]:
                        targets[symbol].append((target, pending))
            if context or any(pending for _, pending in threads):
                for symbol in targets:
                    if (after := self._advance(subset, inputs[symbol]))[0]:
                        yield symbol, after
                return
            for symbol, moved in targets.items():
                spend(len(moved) // 8)
                yield symbol, (self._close(moved, ()), ())

        return classes, inputs, *explore(self._initial, moves)

    def _advance(self, subset: _Subset, point_sets: _Input) -> _Subset:
        """Read one code point."""
        threads, context = subset[0], self._after(subset[1], point_sets)
        # A match is of no use to the next step, and would only tell subsets apart.
        onward = tuple(frozenset(it for it in search if it[0] != _MATCH) for search in context)
        return self._step(threads, point_sets, context), onward

    def _after(self, before: _Context, point_sets: _Input) -> _Context:
        """Inner lookbehinds go first, as the outer ones consult them."""
        context: _Context = ()
        spend(2 + len(before))
        for search in reversed(before):
            context = (self._step(search, point_sets, context), *context)
        return context

    def _step(self, threads: _Threads, point_sets: _Input, context: _Context) -> _Threads:
        if (known := self._steps.get((threads, point_sets, context))) is not None:
            return known
        spend(3 + len(threads))
        moved = []
        for state, pending in threads:
            if state != _MATCH and (read := self._nfa.reads[state])[0] in point_sets:
                if not pending:
                    moved.append((read[1], pending))
                    continue
                spend(2 * len(pending))
                stepped = [
                    _Pending(look.positive, self._step(look.threads, point_sets, context))
                    for look in pending
                ]
                if (undecided := _undecided(stepped)) is not None:
                    moved.append((read[1], undecided))
        after = self._steps[threads, point_sets, context] = self._close(moved, context)
        return after

    def _close(self, seeds: Iterable[_Thread], context: _Context) -> _Threads:
        key = frozenset(seeds), context
        if (closure := self._closures.get(key)) is None:
            closure = self._closures[key] = self._closure(*key)
        return closure

    def _closure(self, seeds: _Threads, context: _Context) -> _Threads:
        nfa = self._nfa
        seen = set(seeds)
        stack = list(seen)
        while stack:
            state, pending = stack.pop()
            if state in nfa.lookaheads or state in nfa.lookbehinds:
                if (undecided := _undecided([self._look(state, context)])) is None:
                    continue
                pending |= undecided
                spend(2 + len(pending))
            for target in nfa.epsilons[state]:
                if (target, pending) not in seen:
                    seen.add((target, pending))
                    stack.append((target, pending))
        spend(2 + len(seen))
        if (_READ_ANY, _UNCONDITIONAL) in seen:
            return _MATCHES_ANY_SUFFIX
        threads = [thread for thread in seen if thread[0] in nfa.reads or thread[0] == _MATCH]
        return frozenset(self._antichain(threads) if nfa.copies or nfa.lookaheads else threads)

    def _look(self, state: int, context: _Context) -> _Pending:
        """What the assertion at a state still asks of the text that follows."""
        if state in self._nfa.lookaheads:
            positive, start = self._nfa.lookaheads[state]
            return _Pending(positive, self._close([(start, _UNCONDITIONAL)], context))
        positive, index = self._nfa.lookbehinds[state]
        # While the context is being built, it holds only the last searches.
        search = context[index - len(self._nfa.searches)]
        conditions = [pending for at, pending in search if at == _MATCH]
        return _Pending(
            positive, frozenset((at, it) for it in conditions for at in (_MATCH, _READ_ANY))
        )

    def _antichain(self, threads: Sequence[_Thread]) -> Sequence[_Thread]:
        """The threads that no other one subsumes.

        A password's lookaheads after `.*` would otherwise give a subset for each set of starts.
        """
        copies = self._nfa.copies
        originals = [copies[state][0] if state in copies else state for state, _ in threads]
        if len(set(originals)) == len(threads):
            return threads
        kept: dict[int, list[_Thread]] = defaultdict(list)
        for original, thread in zip(originals, threads, strict=True):
            alike = kept[original]
            if not any(self._subsumes(other, thread) for other in alike):
                alike[:] = [thread, *(it for it in alike if not self._subsumes(thread, it))]
        return [thread for alike in kept.values() for thread in alike]

    def _subsumes(self, wide: _Thread, narrow: _Thread) -> bool:
        """Whether `wide` matches every text that `narrow` does. It may miss some cases."""
        spend(2)
        if wide[0] != narrow[0]:
            first, second = self._nfa.copies.get(wide[0]), self._nfa.copies.get(narrow[0])
            if not (first and second and first[0] == second[0]):
                return False
            if not all(map(ge, first[1], second[1])):
                return False
        spend(len(wide[1]) * len(narrow[1]) // 4)
        return all(
            any(self._implies(given, wanted) for given in narrow[1])
            for wanted in wide[1] - narrow[1]
        )

    def _implies(self, given: _Pending, wanted: _Pending) -> bool:
        if (given, wanted) not in self._implications:
            narrow, wide = (given, wanted) if given.positive else (wanted, given)
            self._implications[given, wanted] = given.positive == wanted.positive and all(
                any(self._subsumes(other, thread) for other in wide.threads)
                for thread in narrow.threads
            )
        return self._implications[given, wanted]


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


class _Thompson:
    """Thompson's NFA, whose states either read one character or have epsilon moves.

    A counted repeat is unrolled into copies of its body. In `x{0,3}`, whatever can match from the
    third copy can also match from the first, which has more rounds left. `copies` records this, so
    that a subset need keep only the first. Otherwise `.*a.{0,50}b` would have 2**50 subsets.
    """

    def __init__(self, root: Expr) -> None:
        self.epsilons: list[list[int]] = [[], [], [_MATCH, _READ_ANY]]
        # The number of the set that a state reads, and the state after that.
        self.reads: dict[int, tuple[int, int]] = {_READ_ANY: (0, _ANY_SUFFIX)}
        self.set_numbers: dict[Ranges, int] = {charset.ANY: 0}
        # The state that a state is a copy of, and the copy's rank in each repeat around it.
        self.copies: dict[int, tuple[int, tuple[int, ...]]] = {}
        # Whether a state's lookahead is positive, and the state at which its body starts.
        self.lookaheads: dict[int, tuple[bool, int]] = {}
        # Whether a state's lookbehind is positive, and its index into `searches`.
        self.lookbehinds: dict[int, tuple[bool, int]] = {}
        # The body of each lookbehind, and how many others it lies within.
        self._behind: dict[tuple[Expr, int], int] = {}
        self._depth = 0
        self.start = self._build(root, _MATCH)
        # Where a search for each body starts. A body comes before those that lie within it.
        self.searches: list[int] = []
        while len(self.searches) < len(self._behind):
            self._depth += 1
            for body, _ in list(self._behind)[len(self.searches) :]:
                self.searches.append(self._build(nodes.seq(ANY_TEXT, body), _MATCH))

    def _state(self, *epsilons: int) -> int:
        self.epsilons.append(list(epsilons))
        check_states(len(self.epsilons) // 4)
        spend(1)
        return len(self.epsilons) - 1

    def _read(self, ranges: Ranges, then: int) -> int:
        state = self._state()
        self.reads[state] = (self.set_numbers.setdefault(ranges, len(self.set_numbers)), then)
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
                    self.epsilons[state] += [self._build(label, states[to]) for label, to in row]
                return states[0]
            case Except():
                is_free = ahead(nodes.words(word + node.end for word in node.words), False)
                key = nodes.seq(is_free, nodes.repeat(node.char), nodes.text(node.end))
                return self._build(key, then)
            case Ahead():
                state = self._state(then)
                self.lookaheads[state] = (node.positive, self._build(node.body, _ANY_SUFFIX))
                return state
            case Behind():
                state = self._state(then)
                search = self._behind.setdefault((node.body, self._depth), len(self._behind))
                self.lookbehinds[state] = (node.positive, search)
                return state
        raise TypeError(node)

    def _build_repeat(self, node: Repeat, then: int) -> int:
        if (then == _ANY_SUFFIX and not node.min) or (then == _MATCH and node is ANY_TEXT):
            return _ANY_SUFFIX
        # Copies are built from the last to the first, and all from a new state, so they are alike.
        start = after = self._state(then)
        first = len(self.epsilons)
        if node.max is None or then == _ANY_SUFFIX:
            start = self._build(node.body, after)
            self.epsilons[after].append(start)
            for _ in range(node.min - 1):
                start = self._build(node.body, start)
            self._rank(first, range(node.min, 0, -1))  # Fewer required rounds left rank higher.
            return start if node.min else after
        for _ in range(node.max - node.min):
            start = self._state(self._build(node.body, start), after)
        self._rank(first, range(node.max - node.min))
        for _ in range(node.min):
            start = self._build(node.body, start)
        return start

    def _rank(self, first: int, ranks: range) -> None:
        """Note that the states from `first` on are copies of one body, one for each rank.

        A copy of higher rank matches every text that one of lower rank does.
        """
        if len(ranks) < 2 or first == len(self.epsilons):
            return
        size = (len(self.epsilons) - first) // len(ranks)
        spend(size * len(ranks) // 4)
        for state in range(first, first + size):
            if state in self.reads:
                original, inner = self.copies.get(state, (state, ()))
                for copy, rank in zip(range(state, len(self.epsilons), size), ranks, strict=True):
                    self.copies[copy] = (original, (*inner, rank))
