"""Joins lexemes, so that none is followed by a character that it bars.

In `NAME NAME`, the first name bars a letter from following. Each node is thus written in versions:
by the characters that it may start with, and by the bars that it may not end in. So `X Y` is

    X, ending in anything      Y, starting with no letter
    X, barring no letter       Y, starting with a letter

Where nothing is barred there is one version, and the grammar keeps its form.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, reduce
from operator import or_

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.determinize import Bar
from llamarail._grammar.limits import spend
from llamarail._grammar.machines import explore, machine
from llamarail._grammar.nodes import EMPTY, NOTHING, Alt, Expr, Repeat, Rule, Seq
from llamarail._grammar.rewrite import trim
from llamarail._lark.reader import Outside
from llamarail._lark.terminals import Lexeme

# Sets of classes of characters, and sets of bars, are the bits of an int.
Classes = int
Bars = int
ALL = -1


def joined(root: Expr) -> Expr:
    """`root` is trimmed and has no left recursion. Its leaves are `Lexeme` and `Outside`."""
    return _Joiner(root).grammar()


class _Joiner:
    def __init__(self, root: Expr) -> None:
        self._root = root
        # The rule that is being written, whose name its parts get.
        self._name = "start"
        everything = nodes.descendants(root)
        lexemes = [node for node in everything if type(node) is Lexeme]
        self._bars = list(dict.fromkeys(bar for it in lexemes for bar in it.matches if any(bar)))
        self._classes, members = charset.partition([bar.characters for bar in self._bars])
        # For each class, the bars that hold it. The last stands for `Outside`, which none bars.
        self._bars_of = [
            _bits(at for at, each in enumerate(members) if symbol in each)
            for symbol in range(len(self._classes) + 1)
        ]
        self._first = _AtOneEnd(everything, self._first_of_leaf, lambda parts: parts)
        self._last = _AtOneEnd(everything, self._last_of_leaf, reversed)
        self._version = cache(self._new_version)
        self._undefined: list[tuple[Rule, Rule, Classes, Bars, bool]] = []

    def grammar(self) -> Expr:
        at_the_end = _bits(at for at, bar in enumerate(self._bars) if bar.end)
        root = self._of(self._root, ALL, at_the_end)
        while self._undefined:
            version, rule, starts, barred, empty = self._undefined.pop()
            self._name = rule.name
            version.define(self._of(rule.body, starts, barred, empty=empty))
        return trim(root)

    def _of(self, node: Expr, starts: Classes, barred: Bars, *, empty: bool = True) -> Expr:
        """A node's texts that have one of these starts and none of these bars, and perhaps ""."""
        if not (starts := starts & self._first[node]):
            return EMPTY if empty and node.nullable else NOTHING
        return self._version(node, starts, barred & self._last[node], empty and node.nullable)

    def _new_version(self, node: Expr, starts: Classes, barred: Bars, empty: bool) -> Expr:
        spend(30)
        match node:
            case Outside():
                return node.grammar
            case Lexeme():
                bars = [bar for bar in node.matches if not barred & self._bit_of(bar)]
                allowed = charset.union(*(self._classes[at] for at in _members(starts)))
                return node.texts(allowed, bars) if bars else NOTHING
            case Rule():
                version = nodes.declare(node.name, empty)
                self._undefined.append((version, node, starts, barred, empty))
                return version
            case Alt():
                return nodes.alt(
                    *(self._of(it, starts, barred, empty=empty) for it in node.options)
                )
            case Seq():
                return self._sequence(node.parts, starts, barred, empty)
            case Repeat():
                return self._repeat(node, starts, barred, empty)
        raise TypeError(node)

    def _sequence(
        self, parts: tuple[Expr, ...], starts: Classes, barred: Bars, empty: bool
    ) -> Expr:
        """Halves keep the recursion shallow."""
        middle = len(parts) // 2 if len(parts) >= 16 else 1
        left, right = nodes.seq(*parts[:middle]), nodes.seq(*parts[middle:])
        sequels = self._sequels(left, right)
        # Whether the left half ends in the same ways when the right one is empty.
        own = barred & self._last[left] if right.nullable else None
        # Where the left half is optional and bars nothing, the right one needs no second version.
        is_open = starts & self._first[right] == self._first[right] and empty == right.nullable
        if left.nullable and is_open and not (any(sequels) or own):
            return nodes.seq(self._of(left, starts, 0), self._of(right, ALL, barred))
        if own is not None:
            sequels.setdefault(own, 0)
        ways = [
            nodes.seq(
                self._shared(self._of(left, starts, bars, empty=False), len(sequels) > 1),
                self._shared(self._of(right, after, barred, empty=bars == own), left.nullable),
            )
            for bars, after in sequels.items()
        ]
        alone = self._of(right, starts, barred, empty=empty) if left.nullable else NOTHING
        return nodes.alt(*ways, self._shared(alone, True))

    def _repeat(self, node: Repeat, starts: Classes, barred: Bars, empty: bool) -> Expr:
        """A machine whose state is what the next round may start with, and whether it may end."""
        body, own = node.body, barred & self._last[node.body]
        sequels = self._sequels(body, body) if node.max != 1 else {}
        sequels.setdefault(own, 0)
        if node.max == 1 or (sequels.keys() == {0} and starts == self._first[body]):
            rounds = self._of(body, starts, own, empty=False)
            return nodes.repeat(rounds, max(node.min, int(not empty)), node.max)

        def moves(state: tuple[Classes, bool]) -> Iterator[tuple[Expr, tuple[Classes, bool]]]:
            for bars, after in sequels.items():
                yield self._of(body, state[0], bars, empty=False), (after, bars == own)

        states, edges = explore((starts, empty), moves)
        finals = [number for number, (_, may_end) in enumerate(states) if may_end]
        return machine(edges, finals, node.min, node.max)

    def _sequels(self, left: Expr, right: Expr) -> dict[Bars, Classes]:
        """The starts of one node, by the bars at the end of the one before that hold them."""
        sequels: dict[Bars, Classes] = defaultdict(int)
        for symbol in _members(self._first[right]):
            sequels[self._bars_of[symbol] & self._last[left]] |= 1 << symbol
        return sequels

    def _shared(self, node: Expr, is_used_twice: bool) -> Expr:
        """As a rule it is shared, where copies could double at each step."""
        return nodes.rule(self._name, node) if is_used_twice and type(node) in (Seq, Alt) else node

    def _first_of_leaf(self, leaf: Expr) -> Classes:
        if type(leaf) is not Lexeme:
            return 1 << len(self._classes) if type(leaf) is Outside else 0
        first: Ranges = leaf.first
        return _bits(at for at, it in enumerate(self._classes) if charset.intersection(it, first))

    def _last_of_leaf(self, leaf: Expr) -> Bars:
        return reduce(or_, map(self._bit_of, leaf.matches), 0) if type(leaf) is Lexeme else 0

    def _bit_of(self, bar: Bar) -> Bars:
        return 1 << self._bars.index(bar) if any(bar) else 0


class _AtOneEnd(dict[Expr, int]):
    """For each node, the union over the leaves that can stand first, or last, in it."""

    def __init__(
        self,
        everything: list[Expr],
        of_leaf: Callable[[Expr], int],
        order: Callable[[tuple[Expr, ...]], Iterable[Expr]],
    ) -> None:
        self._order = order
        parents = defaultdict(list)
        for node in everything:
            self[node] = of_leaf(node)
            for child in self._outermost(node):
                parents[child].append(node)
        changed = [node for node in everything if self[node]]
        while changed:
            child = changed.pop()
            spend(1 + len(parents[child]))
            for parent in parents[child]:
                if self[child] & ~self[parent]:
                    self[parent] |= self[child]
                    changed.append(parent)

    def __missing__(self, part_of_a_sequence: Expr) -> int:
        return reduce(or_, (self[it] for it in self._outermost(part_of_a_sequence)), 0)

    def _outermost(self, node: Expr) -> Iterable[Expr]:
        if type(node) is Seq:
            return nodes.leading_parts(list(self._order(node.parts)))
        return nodes.children(node)


def _bits(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in numbers)


def _members(bits: int) -> Iterator[int]:
    return (number for number in range(bits.bit_length()) if bits >> number & 1)
