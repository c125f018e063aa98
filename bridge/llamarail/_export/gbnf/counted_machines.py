"""Writes an automaton with bounds on its length, such as a pattern beside `maxLength`.

GBNF has no counter, so the count goes into the rules' names: one rule for each state and length
that is left. Most of this file keeps the states that need such rules few.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from math import inf

from llamarail._errors import ConstraintError
from llamarail._export.gbnf.portability import starts_with_free_text
from llamarail._export.gbnf.productions import Loop, Option, Production, looped
from llamarail._grammar import charset, nodes
from llamarail._grammar.graphs import postorder
from llamarail._grammar.limits import MAX_COUNT, spend_linear, steps_left
from llamarail._grammar.machines import distances_to, longest_paths
from llamarail._grammar.nodes import Expr, Machine

# For all the automata of one export together.
MAX_ALTERNATIVES = 400_000
# llama.cpp follows all the paths of a state side by side. That is cheap only where few tokens get
# that far, so many paths are allowed only over small classes of characters.
_NARROW_CLASS = 24
_MAX_PATHS = 100
# This many rules or more are a *table*. Nobody will read it, and tidying its rules one by one would
# take most of the time, so later passes skip them. See `Production.summary`.
_TABLE_RULES = 300

# From one counted state to the next: (target, or None for the end; edges taken) and the text.
_Paths = dict[tuple[int | None, int], Option]
# A state, with the fewest and the most edges that are still to be taken.
_Position = tuple[int, int, float]
# Texts, each with the position that it leads to, or None for the end.
_Ways = list[tuple[Option, _Position | None]]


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
        self._longest = longest_paths(node.edges)
        self._paths: dict[int, _Paths] = {}
        self._loop_heads: set[int] = set()
        self._find_paths(node, labels)
        # Where nothing follows any loop, GBNF's own repeats can do the counting.
        self._repeats = self._loop_heads if all(map(self._is_last_loop, self._loop_heads)) else ()
        self._rules: dict[_Position, Production] = {}

    def between(
        self, low: int, high: int | None, name: str, allowance: int, summarize: bool
    ) -> Production:
        """The paths of `low` to `high` edges, in at most `allowance` more alternatives."""
        # No context is long enough to reach the largest count.
        start = (0, low, inf if high is None or high == MAX_COUNT else high)
        positions = self._new_positions(start, name, allowance)
        rules = {position: Production(name, is_sealed=self._is_pattern) for position in positions}
        self._rules |= rules
        for rule, ways in zip(rules.values(), positions.values(), strict=True):
            rule.options = [(*text, self._rule(to)) if to else text for text, to in ways]
            self.size += len(rule.options)
        if summarize and self._is_pattern and len(rules) >= _TABLE_RULES:
            _summarize([rule for at, rule in rules.items() if at[0] not in self._repeats], name)
        return self._rule(start)

    def _find_paths(self, node: Machine, labels: Mapping[Expr, Option]) -> None:
        """Fold the states that need no count, like the two inside `%2F`, into longer edges."""
        edges = node.edges
        order = list(postorder([0], lambda state: [target for _, target in edges[state]]))
        rank = {state: index for index, state in enumerate(order)}
        self._loop_heads = {to for at in order for _, to in edges[at] if rank[to] >= rank[at]}
        narrow = {state for state in order if all(_is_narrow(label) for label, _ in edges[state])}
        open_to_many = (at for at in order if at not in narrow or at in self._loop_heads)
        entries = {to for at in open_to_many for _, to in edges[at]}
        folded: set[int] = set()
        for state in order:
            ways: dict[tuple[int | None, int], list[Option]] = defaultdict(list)
            for label, target in edges[state]:
                onward = self._paths[target] if target in folded else {(target, 0): ()}
                for (end, length), text in onward.items():
                    ways[end, length + 1].append((*labels[label], *text))
            spend_linear(10 + 5 * sum(map(len, ways.values())))
            if state in node.finals:
                ways[None, 0].append(())
            self._paths[state] = {way: self._part(*texts) for way, texts in ways.items()}
            most = _MAX_PATHS if state in narrow and state not in entries else 1
            has_one_target = len({target for target, _ in ways}) == 1
            if has_one_target and len(ways) <= most and state not in self._loop_heads:
                folded.add(state)

    def _new_part(self, *texts: Option) -> Option:
        """A choice of texts as at most one item.

        A loop gets a production of its own, as `split_long_counts` skips the rules of a table.
        """
        if len(texts) == 1 and len(texts[0]) < 2 and not any(type(i) is Loop for i in texts[0]):
            return texts[0]
        return (Production(f"{self._name}-part", list(texts)),)

    def _is_last_loop(self, state: int) -> bool:
        return self._paths[state].keys() == {(state, 1), (None, 0)}

    def _new_positions(self, start: _Position, name: str, allowance: int) -> dict[_Position, _Ways]:
        """Those that still need a rule, with the ways on from each."""
        found = {}
        positions = [start] if self._needs_rule(start) else []
        seen = {start}
        # The least that later passes will spend on these rules, so that a refusal comes early.
        steps_to_come = 0
        for position in positions:
            ways = found[position] = self._ways_on(position)
            allowance -= len(ways)
            spend_linear(3 + 2 * len(self._paths[position[0]]))
            steps_to_come += 5 + 2 * len(ways)
            if allowance < 0 or steps_to_come > steps_left():
                raise ConstraintError(
                    f"GBNF cannot hold the length bounds of {name!r} together with its pattern "
                    "or format: they need too many alternatives. Lower the bounds or remove them"
                )
            for _, after in ways:
                if after and after not in seen:
                    seen.add(after)
                    if self._needs_rule(after):
                        positions.append(after)
        return found

    def _needs_rule(self, position: _Position) -> bool:
        state, fewest, most = position
        bounds_bind = fewest > self._shortest[state] or most < self._longest[state]
        return bounds_bind and position not in self._rules

    def _ways_on(self, position: _Position) -> _Ways:
        """The paths that can still end within the bounds, each with where it leads."""
        state, fewest, most = position
        if state in self._repeats:
            bound = None if most == inf else int(most)
            return [(looped(self._paths[state][state, 1], fewest, bound, self._name), None)]
        ways: _Ways = []
        for (target, length), text in self._paths[state].items():
            low, high = fewest - length if fewest > length else 0, most - length
            if target is None:
                if low == 0 <= high:
                    ways.append((text, None))
            elif low <= self._longest[target] and high >= self._shortest[target]:
                ways.append((text, (target, low, high)))
        return ways

    def _rule(self, position: _Position) -> Production:
        return self._rules.get(position) or self._uncounted[position[0]]


def _summarize(rules: list[Production], name: str) -> None:
    """Put a table's rules in their final shape, and give them one summary."""
    summary = Production(name, is_sealed=True)
    is_free_text = cache(lambda item: starts_with_free_text((item,)))
    for rule in rules:
        rule.summary = summary
        rule.options.sort(key=lambda option: bool(option) and is_free_text(option[0]))
    used = dict.fromkeys(item for rule in rules for option in rule.options for item in option)
    outside = (
        item for item in used if not isinstance(item, Production) or item.summary is not summary
    )
    # Twice each, since what is mentioned only once gets written out in place.
    summary.options = [(item, item) for item in outside]


def _is_narrow(label: Expr) -> bool:
    return 0 < charset.size(nodes.single_characters(label)) <= _NARROW_CLASS
