"""Writes an automaton with bounds on its length, such as a pattern beside `maxLength`.

GBNF has no counter, so the count goes into the rules' names: one rule for each state and length
that is left. Most of this file keeps the states that need such rules few.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from math import inf

from llamarail._errors import ConstraintError
from llamarail._export.gbnf.productions import Option, Production, looped
from llamarail._gbnf.graphs import postorder
from llamarail._grammar import nodes
from llamarail._grammar.limits import MAX_COUNT
from llamarail._grammar.machines import distances_to
from llamarail._grammar.nodes import Expr, Machine

# For all the automata of one export together.
MAX_ALTERNATIVES = 400_000
# llama.cpp follows all the strides of a state side by side, which is cheap only over few tokens.
_NARROW_CLASS = 24
_MAX_STRIDES = 100

# From one counted state to the next: (target, or None for the end; edges taken) and the text.
_Strides = dict[tuple[int | None, int], Option]
# A state, with the fewest and the most edges that are still to be taken.
_Position = tuple[int, int, float]


class CountedMachine:
    """One automaton under any bounds, so that fields with different bounds share their rules.

    `uncounted` has a production for each state, for use where the bounds no longer bind.
    """

    def __init__(
        self,
        node: Machine,
        labels: Mapping[Expr, Option],
        uncounted: Sequence[Production],
        is_pattern: bool,
    ) -> None:
        # The alternatives written so far.
        self.size = 0
        self._uncounted = uncounted
        self._is_pattern = is_pattern
        self._name = uncounted[0].name
        self._part = cache(self._new_part)
        self._shortest = distances_to(node.finals, node.edges)
        self._longest: dict[int, float] = {}
        self._strides: dict[int, _Strides] = {}
        self._loop_heads: set[int] = set()
        self._find_strides(node, labels)
        # Where nothing follows any loop, GBNF's own repeats can do the counting.
        self._repeats = self._loop_heads if all(map(self._is_last_loop, self._loop_heads)) else ()
        self._rules: dict[_Position, Production] = {}

    def between(self, low: int, high: int | None, name: str, allowance: int) -> Production:
        """The paths of `low` to `high` edges, in at most `allowance` more alternatives."""
        # No context is long enough to reach the largest count.
        start = (0, low, inf if high is None or high == MAX_COUNT else high)
        positions = self._new_positions(start, name, allowance)
        for position in positions:
            self._rules[position] = Production(name, is_sealed=self._is_pattern)
        for position in positions:
            self._rules[position].options = self._options(position)
            self.size += len(self._rules[position].options)
        return self._rule(start)

    def _find_strides(self, node: Machine, labels: Mapping[Expr, Option]) -> None:
        """Fold the states that need no count, like the two inside `%2F`, into longer edges."""
        edges = node.edges
        order = postorder([0], lambda state: [target for _, target in edges[state]])
        rank = {state: index for index, state in enumerate(order)}
        self._loop_heads = {to for at in order for _, to in edges[at] if rank[to] >= rank[at]}
        narrow = {state for state in order if all(_is_narrow(label) for label, _ in edges[state])}
        open_to_many = (at for at in order if at not in narrow or at in self._loop_heads)
        entries = {to for at in open_to_many for _, to in edges[at]}
        folded: set[int] = set()
        for state in order:
            ways: dict[tuple[int | None, int], list[Option]] = defaultdict(list)
            for label, target in edges[state]:
                onward = self._strides[target] if target in folded else {(target, 0): ()}
                for (end, length), text in onward.items():
                    ways[end, length + 1].append((*labels[label], *text))
            if state in node.finals:
                ways[None, 0].append(())
            self._strides[state] = {
                way: texts[0] if len(texts) == 1 and len(texts[0]) < 2 else self._part(*texts)
                for way, texts in ways.items()
            }
            lengths = (1 + self._longest.get(target, inf) for _, target in edges[state])
            self._longest[state] = max(lengths, default=0)
            most = _MAX_STRIDES if state in narrow and state not in entries else 1
            has_one_target = len({target for target, _ in ways}) == 1
            if has_one_target and len(ways) <= most and state not in self._loop_heads:
                folded.add(state)

    def _new_part(self, *texts: Option) -> Option:
        return (Production(f"{self._name}-part", list(texts)),)

    def _is_last_loop(self, state: int) -> bool:
        return self._strides[state].keys() == {(state, 1), (None, 0)}

    def _new_positions(self, start: _Position, name: str, allowance: int) -> list[_Position]:
        """Those that still need a rule. Finding them builds nothing, so a refusal is quick."""
        positions = [start] if self._needs_rule(start) else []
        seen = {start}
        for position in positions:
            ways = [((), None)] if position[0] in self._repeats else self._ways_on(position)
            allowance -= len(ways)
            if allowance < 0:
                raise ConstraintError(
                    f"GBNF cannot hold the length bounds of {name!r} together with its pattern "
                    f"or format: the grammar passes the limit of {MAX_ALTERNATIVES:,} "
                    "alternatives. Lower the bounds or remove them"
                )
            for _, after in ways:
                if after and after not in seen:
                    seen.add(after)
                    if self._needs_rule(after):
                        positions.append(after)
        return positions

    def _needs_rule(self, position: _Position) -> bool:
        state, fewest, most = position
        bounds_bind = fewest > self._shortest[state] or most < self._longest[state]
        return bounds_bind and position not in self._rules

    def _ways_on(self, position: _Position) -> list[tuple[Option, _Position | None]]:
        """The strides that can still end within the bounds, each with where it leads."""
        state, fewest, most = position
        ways: list[tuple[Option, _Position | None]] = []
        for (target, length), text in self._strides[state].items():
            low, high = max(fewest - length, 0), most - length
            if target is None:
                if low == 0 <= high:
                    ways.append((text, None))
            elif low <= self._longest[target] and high >= self._shortest[target]:
                ways.append((text, (target, low, high)))
        return ways

    def _options(self, position: _Position) -> list[Option]:
        state, fewest, most = position
        if state in self._repeats:
            high = None if most == inf else int(most)
            return [looped(self._strides[state][state, 1], fewest, high, self._name)]
        return [(*text, self._rule(to)) if to else text for text, to in self._ways_on(position)]

    def _rule(self, position: _Position) -> Production:
        return self._rules.get(position) or self._uncounted[position[0]]


def _is_narrow(label: Expr) -> bool:
    size = sum(high - low + 1 for low, high in nodes.single_characters(label))
    return 0 < size <= _NARROW_CLASS
