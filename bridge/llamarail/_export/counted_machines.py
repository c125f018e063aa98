"""Writes an automaton with bounds on its length, such as a pattern beside `maxLength`.

GBNF has no counter, so the count goes into the rules' names: one rule for each state and count.
Most of this file keeps the states that need such rules few.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf

from llamarail._errors import ConstraintError
from llamarail._export.productions import Option, Production, looped
from llamarail._gbnf.graphs import postorder
from llamarail._grammar import nodes
from llamarail._grammar.limits import MAX_COUNT
from llamarail._grammar.machines import count_windows, distances_to
from llamarail._grammar.nodes import Expr, Machine

MAX_ALTERNATIVES = 400_000
# llama.cpp follows all the strides of a state side by side, which is cheap only over few tokens.
_NARROW_CLASS = 24
_MAX_STRIDES = 100

# From one counted state to the next: (target, or None for the end; edges taken) and the text.
_Strides = dict[tuple[int | None, int], Option]


class CountedMachine:
    """`uncounted` has a production for each state, for use where the bounds no longer bind."""

    def __init__(
        self,
        node: Machine,
        labels: Mapping[Expr, Option],
        uncounted: Sequence[Production],
        is_pattern: bool,
    ) -> None:
        self._node = node
        self._labels = labels
        self._uncounted = uncounted
        self._is_pattern = is_pattern
        self._name = uncounted[0].name
        # No context is long enough to reach the largest count.
        self._max = inf if node.max in (None, MAX_COUNT) else node.max or 0
        self._windows = count_windows(node)
        self._shortest = distances_to(node.finals, node.edges)
        self._longest: dict[int, float] = {}
        self._strides: dict[int, _Strides] = {}
        self._loop_heads: set[int] = set()
        self._find_strides()
        self._loops_come_last = all(map(self._is_last_loop, self._loop_heads))
        self._rules: dict[tuple[int, int], Production] = {}
        self._undefined: list[tuple[int, int]] = []
        self.start = self._rule(0, 0)
        self._define_rules()

    def _find_strides(self) -> None:
        """Fold the states that need no count, like the two inside `%2F`, into longer edges."""
        edges = self._node.edges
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
                    ways[end, length + 1].append((*self._labels[label], *text))
            if state in self._node.finals:
                ways[None, 0].append(())
            self._strides[state] = {
                way: texts[0] if len(texts) == 1 and len(texts[0]) < 2 else self._shared(texts)
                for way, texts in ways.items()
            }
            lengths = (1 + self._longest.get(target, inf) for _, target in edges[state])
            self._longest[state] = max(lengths, default=0)
            most = _MAX_STRIDES if state in narrow and state not in entries else 1
            has_one_target = len({target for target, _ in ways}) == 1
            if has_one_target and len(ways) <= most and state not in self._loop_heads:
                folded.add(state)

    def _shared(self, texts: list[Option]) -> Option:
        return (Production(f"{self._name}-part", texts),)

    def _is_last_loop(self, state: int) -> bool:
        return self._strides[state].keys() == {(state, 1), (None, 0)}

    def _rule(self, state: int, count: int) -> Production:
        is_long_enough = count + self._shortest[state] >= self._node.min
        if is_long_enough and count + self._longest[state] <= self._max:
            return self._uncounted[state]
        if (state, count) not in self._rules:
            self._rules[state, count] = Production(self._name, is_sealed=self._is_pattern)
            self._undefined.append((state, count))
        return self._rules[state, count]

    def _define_rules(self) -> None:
        size = 0
        for state, count in self._undefined:
            options = self._rules[state, count].options = self._options(state, count)
            size += len(options)
            if size > MAX_ALTERNATIVES:
                raise ConstraintError(
                    f"GBNF cannot hold the length bounds of {self._name!r} together with its "
                    f"pattern or format: it passes the limit of {MAX_ALTERNATIVES:,} alternatives. "
                    "Lower the bounds or remove them"
                )

    def _options(self, state: int, count: int) -> list[Option]:
        low, strides = self._node.min, self._strides[state]
        if self._loops_come_last and state in self._loop_heads:
            high = None if self._max == inf else int(self._max) - count
            return [looped(strides[state, 1], max(low - count, 0), high, self._name)]
        options = []
        for (target, length), text in strides.items():
            after = count + length
            if target is None:
                if low <= after <= self._max:
                    options.append(text)
            elif self._windows[target][0] <= after <= self._max - self._shortest[target]:
                options.append((*text, self._rule(target, after)))
        return options


def _is_narrow(label: Expr) -> bool:
    size = sum(high - low + 1 for low, high in nodes.single_characters(label))
    return 0 < size <= _NARROW_CLASS
