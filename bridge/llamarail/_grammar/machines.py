"""Builds `Machine` nodes that have no dead end, with or without bounds on their length."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from math import inf
from typing import TypeVar

from llamarail._grammar.limits import check_states, spend
from llamarail._grammar.nodes import EMPTY, NOTHING, Edges, Expr, Machine, checked_counts, interned

State = TypeVar("State", bound=Hashable)
Label = TypeVar("Label")
Graph = Sequence[Sequence[tuple[Label, int]]]

_STEPS_PER_CHECK = 256


def explore(
    start: State, moves: Callable[[State], Iterable[tuple[Label, State]]]
) -> tuple[list[State], list[list[tuple[Label, int]]]]:
    """Number the states that `moves` reaches from `start`. Returns them and their edges."""
    states = [start]
    numbers = {start: 0}
    edges = []
    steps = 0
    for state in states:
        row = []
        for label, target in moves(state):
            number = numbers.setdefault(target, len(states))
            if number == len(states):
                states.append(target)
            row.append((label, number))
        edges.append(row)
        steps += 1 + len(row)
        if steps > _STEPS_PER_CHECK:
            check_states(len(states))
            spend(steps)
            steps = 0
    spend(steps)
    return states, edges


def machine(
    edges: Graph[Expr], finals: Collection[int], low: int = 0, high: int | None = None
) -> Expr:
    """The paths from state 0 to a final state that take from `low` to `high` edges."""
    usable = [[edge for edge in row if edge[0] is not NOTHING] for row in edges]
    live = distances_to(finals, usable)
    if 0 not in live:
        return NOTHING
    order = [0]
    numbers = {0: 0}
    rows = []
    for state in order:
        row = []
        for label, target in usable[state]:
            if target in live:
                if target not in numbers:
                    numbers[target] = len(order)
                    order.append(target)
                row.append((label, numbers[target]))
        rows.append(tuple(row))
    kept = tuple(rows)
    ends = frozenset([numbers[state] for state in finals if state in numbers])
    if low or high is not None:
        return _counted(kept, ends, *checked_counts(low, high))
    return interned(Machine, _is_nullable(kept, ends), kept, ends, 0, None) if kept[0] else EMPTY


def unrolled(node: Machine) -> Expr:
    """The same language with the count folded into the states, under the cap on states."""

    def moves(position: tuple[int, int]) -> Iterable[tuple[Expr, tuple[int, int]]]:
        state, count = position
        count = count + 1 if node.max is not None else min(count + 1, node.min)
        for label, target in node.edges[state]:
            if node.max is None or count + shortest[target] <= node.max:
                yield label, (target, count)

    shortest = distances_to(node.finals, node.edges)
    states, edges = explore((0, 0), moves)
    finals = [
        i for i, (state, count) in enumerate(states) if state in node.finals and count >= node.min
    ]
    return machine(edges, finals)


def count_windows(node: Machine) -> list[tuple[int, int | None]]:
    """For each state, the least and the greatest count at which it can still finish."""
    shortest = distances_to(node.finals, node.edges)
    return [
        (int(max(0, node.min - longest)), None if node.max is None else node.max - shortest[state])
        for state, longest in enumerate(longest_paths(node.edges))
    ]


def distances_to(goals: Collection[int], edges: Graph[Label]) -> dict[int, int]:
    """The fewest edges to a goal, for each state that reaches one."""
    sources = _sources(edges)
    distances = dict.fromkeys(goals, 0)
    queue = list(distances)
    for state in queue:
        for source in sources[state]:
            if source not in distances:
                distances[source] = distances[state] + 1
                queue.append(source)
    return distances


def _counted(edges: Edges, finals: frozenset[int], low: int, high: int | None) -> Expr:
    shortest, longest = distances_to(finals, edges)[0], longest_paths(edges)[0]
    if low > longest or (high is not None and high < max(low, shortest)):
        return NOTHING
    low = low if low > shortest else 0
    high = high if high is not None and high < longest else None
    node = interned(Machine, low == 0 and 0 in finals, edges, finals, low, high)
    return unrolled(node) if _can_miss_the_bounds(node) else node


def _can_miss_the_bounds(node: Machine) -> bool:
    """Whether the lengths at which some state can finish have a gap that the bounds fit into.

    `(aaa)*` has lengths below 4 and above 5, but none from 4 to 5. Without such a gap,
    `count_windows` says exactly when a state is live.
    """
    if node.max is None or node.min == 0:
        return False
    width = node.max - node.min + 1
    if width >= len(node.edges):  # Cutting a cycle from a path shortens it by at most this much.
        return False
    sources = _sources(node.edges)
    last_length: dict[int, int] = {}
    visits: dict[frozenset[int], int] = {}
    layer, length = node.finals, 0
    while layer and visits.get(layer, 0) < 2:  # The layers are periodic; two rounds show every gap.
        visits[layer] = visits.get(layer, 0) + 1
        if any(length - last_length.get(state, length) > width for state in layer):
            return True
        last_length.update(dict.fromkeys(layer, length))
        spend(len(layer))
        layer = frozenset(source for state in layer for source in sources[state])
        length += 1
    return False


def longest_paths(edges: Graph[Label]) -> list[float]:
    """The most edges from each state to the end, which is infinite wherever a cycle lies ahead."""
    sources = _sources(edges)
    longest = [inf] * len(edges)
    waiting = [len(row) for row in edges]
    ready = [state for state, count in enumerate(waiting) if not count]
    for state in ready:
        longest[state] = max((longest[target] + 1 for _, target in edges[state]), default=0)
        for source in sources[state]:
            waiting[source] -= 1
            if not waiting[source]:
                ready.append(source)
    return longest


def _sources(edges: Graph[Label]) -> list[list[int]]:
    sources: list[list[int]] = [[] for _ in edges]
    for state, row in enumerate(edges):
        for _, target in row:
            sources[target].append(state)
    return sources


def _is_nullable(edges: Edges, finals: frozenset[int]) -> bool:
    reached, _ = explore(0, lambda state: [edge for edge in edges[state] if edge[0].nullable])
    return not finals.isdisjoint(reached)
