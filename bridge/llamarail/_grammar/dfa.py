"""Explicit DFAs over classes of code points, and their algebra."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from math import inf

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.limits import spend
from llamarail._grammar.machines import Graph, distances_to, explore, longest_paths, machine
from llamarail._grammar.nodes import Expr

_Rows = list[dict[int, int]]


@dataclass(frozen=True, eq=False)
class Dfa:
    """A DFA with no dead end that starts in state 0. `rows[state]` maps a symbol to the next state.

    A symbol is an index into `classes`. A missing symbol refuses the text.
    """

    classes: Sequence[Ranges]
    rows: Sequence[dict[int, int]]
    finals: frozenset[int]
    _unions: dict[tuple[int, ...], Ranges] = field(default_factory=dict, repr=False)

    @classmethod
    def minimal(
        cls, classes: Sequence[Ranges], edges: Graph[int], finals: Collection[int]
    ) -> "Dfa":
        """The minimal DFA of a deterministic graph, without its dead ends."""
        live = distances_to(finals, edges)
        if 0 not in live:
            return cls(classes, [{}], frozenset())
        rows = {state: {symbol: to for symbol, to in edges[state] if to in live} for state in live}
        block_of = _equivalent_states(rows, set(finals))
        representative = {block: state for state, block in block_of.items()}

        def moves(block: int) -> Iterable[tuple[int, int]]:
            return [
                (symbol, block_of[to]) for symbol, to in sorted(rows[representative[block]].items())
            ]

        blocks, merged = explore(block_of[0], moves)
        ends = frozenset(
            state for state, block in enumerate(blocks) if live[representative[block]] == 0
        )
        return cls(*_with_fewest_classes(classes, merged), ends)

    def edges(self, state: int) -> list[tuple[Ranges, int]]:
        """The ways out of a state, merged by target."""
        by_target = defaultdict(list)
        for symbol, target in self.rows[state].items():
            by_target[target].append(symbol)
        return [(self._union(tuple(symbols)), target) for target, symbols in by_target.items()]

    def _union(self, symbols: tuple[int, ...]) -> Ranges:
        if symbols not in self._unions:
            self._unions[symbols] = charset.union(*[self.classes[symbol] for symbol in symbols])
        return self._unions[symbols]

    def to_expr(
        self, low: int = 0, high: int | None = None, spell: Callable[[Ranges], Expr] = nodes.chars
    ) -> Expr:
        """The texts of `low` to `high` code points, with each set written by `spell`."""
        edges = [self.edges(state) for state in range(len(self.rows))]
        labels = {
            ranges: spell(ranges) for ranges in {ranges for row in edges for ranges, _ in row}
        }
        spend(5 * sum(map(len, edges)))
        return machine(
            [[(labels[ranges], to) for ranges, to in row] for row in edges], self.finals, low, high
        )

    def overlaps(self, other: "Dfa") -> bool:
        """Whether some text is in both. It stops at the first, and builds no product."""
        pairs = [(0, 0)]
        seen = set(pairs)
        for mine, theirs in pairs:
            if mine in self.finals and theirs in other.finals:
                return True
            for (left, a), (right, b) in product(self.edges(mine), other.edges(theirs)):
                spend(3)
                if (a, b) not in seen and charset.intersection(left, right):
                    seen.add((a, b))
                    pairs.append((a, b))
        return False

    def intersection(self, other: "Dfa") -> "Dfa":
        return _product(self, other, is_intersection=True)

    def difference(self, other: "Dfa") -> "Dfa":
        return _product(self, other, is_intersection=False)

    def without(self, words: Collection[str]) -> "Dfa":
        """The same texts other than `words`. It splices in their trie, which takes linear time."""
        letters = sorted({letter for word in words for letter in word})
        classes, (rows,) = _over_shared_classes([self], [charset.of(letter) for letter in letters])
        letter_of = {symbol: chr(ranges[0][0]) for symbol, ranges in enumerate(classes)}
        prefixes = {word[:end] for word in words for end in range(len(word) + 1)}

        def moves(position: tuple[int, str | None]) -> Iterable[tuple[int, tuple[int, str | None]]]:
            state, prefix = position
            for symbol, target in rows[state].items():
                longer = None if prefix is None else prefix + letter_of[symbol]
                yield symbol, (target, longer if longer in prefixes else None)

        start: tuple[int, str | None] = (0, "")
        states, edges = explore(start, moves)
        excluded = set(words)
        finals = [
            i for i, (at, read) in enumerate(states) if at in self.finals and read not in excluded
        ]
        if inf > min(longest_paths([[*row.items()] for row in self.rows])):
            return Dfa.minimal(classes, edges, finals)
        # Every state leads to more texts than there are words, so none has become a dead end.
        return Dfa(classes, list(map(dict, edges)), frozenset(finals))


def _product(left: Dfa, right: Dfa, *, is_intersection: bool) -> Dfa:
    """The pairs of states that the two reach together. None stands for `right` having refused."""
    classes, tables = _over_shared_classes([left, right])

    def moves(pair: tuple[int, int | None]) -> Iterable[tuple[int, tuple[int, int | None]]]:
        theirs = {} if pair[1] is None else tables[1][pair[1]]
        for symbol, target in tables[0][pair[0]].items():
            if symbol in theirs or not is_intersection:
                yield symbol, (target, theirs.get(symbol))

    start: tuple[int, int | None] = (0, 0)
    pairs, edges = explore(start, moves)
    finals = [
        number
        for number, (mine, theirs) in enumerate(pairs)
        if mine in left.finals and (theirs in right.finals) == is_intersection
    ]
    return Dfa.minimal(classes, edges, finals)


def _over_shared_classes(
    dfas: Sequence[Dfa], extra_sets: Sequence[Ranges] = ()
) -> tuple[list[Ranges], list[_Rows]]:
    """One partition that refines every DFA's classes, and each DFA's rows in its terms."""
    sets = [*(ranges for dfa in dfas for ranges in dfa.classes), *extra_sets]
    classes, members = charset.partition(sets)
    tables = []
    for dfa in dfas:
        spend(len(dfa.rows) * len(classes) // 8)
        tables.append(
            [{new: to for old, to in row.items() for new in members[old]} for row in dfa.rows]
        )
        members = members[len(dfa.classes) :]
    return classes, tables


def _with_fewest_classes(
    classes: Sequence[Ranges], edges: Graph[int]
) -> tuple[list[Ranges], _Rows]:
    """Merge the symbols that no state tells apart, since a product pays for every symbol."""
    columns: list[list[tuple[int, int]]] = [[] for _ in classes]
    for state, row in enumerate(edges):
        for symbol, target in row:
            columns[symbol].append((state, target))
    alike = defaultdict(list)
    for ranges, column in zip(classes, columns, strict=True):
        alike[tuple(column)].append(ranges)
    rows: list[dict[int, int]] = [{} for _ in edges]
    for symbol, moves in enumerate(alike):
        for state, target in moves:
            rows[state][symbol] = target
    return [charset.union(*sets) for sets in alike.values()], rows


def _equivalent_states(rows: dict[int, dict[int, int]], finals: set[int]) -> dict[int, int]:
    """Hopcroft's refinement. States that accept the same texts get the same block number."""
    incoming = defaultdict(list)
    for state, row in rows.items():
        for symbol, target in row.items():
            incoming[target].append((symbol, state))
    blocks = [block for block in (finals, set(rows) - finals) if block]
    block_of = {state: number for number, block in enumerate(blocks) for state in block}
    splitters = list(range(len(blocks)))
    while splitters:
        sources = defaultdict(list)
        for target in blocks[splitters.pop()]:
            for symbol, state in incoming[target]:
                sources[symbol].append(state)
        for states in sources.values():
            spend(1 + len(states) // 2)
            touched = defaultdict(set)
            for state in states:
                touched[block_of[state]].add(state)
            for number, inside in touched.items():
                block = blocks[number]
                if len(inside) < len(block):
                    smaller = inside if 2 * len(inside) <= len(block) else block - inside
                    block -= smaller
                    block_of.update(dict.fromkeys(smaller, len(blocks)))
                    splitters.append(len(blocks))
                    blocks.append(smaller)
    return block_of


@lru_cache(maxsize=32)
def before_marker(marker: str) -> Dfa:
    """The texts t for which the first `marker` in `t + marker` is the one at the end.

    As in Knuth, Morris and Pratt's search, a state is how much of the marker the text ends with.
    """
    letters = sorted(set(marker))
    classes = [*map(charset.of, letters), charset.complement(charset.of(letters))]

    def state_after(text: str) -> int:
        return next(size for size in range(len(text), -1, -1) if text.endswith(marker[:size]))

    starts = [marker[:size] for size in range(len(marker))]
    edges = [
        [
            *((n, state_after(start + it)) for n, it in enumerate(letters) if start + it != marker),
            (len(letters), 0),
        ]
        for start in starts
    ]
    finals = [len(start) for start in starts if (start + marker).index(marker) == len(start)]
    return Dfa.minimal(classes, edges, finals)
