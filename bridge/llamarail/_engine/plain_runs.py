"""Finds where a grammar takes any plain text, so that a mask there needs no walk over it."""

from functools import lru_cache

from llamarail._grammar import charset
from llamarail._grammar.machines import distances_to
from llamarail._grammar.nodes import (
    Alt,
    Chars,
    Expr,
    Machine,
    Rule,
    Seq,
    children,
    single_characters,
)
from llamarail_jit.dfa import UNBOUNDED
from llamarail_jit.tokens import PLAIN


def reads_any_plain(node: Expr, depth: int = 4) -> bool:
    """Whether every plain character is, by itself, a match of `node`. It may miss some."""
    if type(node) is Chars:
        return _covers_plain(node.ranges)
    if type(node) is Alt and depth:
        return any(reads_any_plain(option, depth - 1) for option in node.options)
    return type(node) is Rule and depth > 0 and reads_any_plain(node.body, depth - 1)


@lru_cache(maxsize=64)
def _covers_plain(ranges: charset.Ranges) -> bool:
    return charset.intersection(ranges, PLAIN) == PLAIN


def plain_run_states(node: Machine, guards: list[tuple[int, int]] | None) -> dict[int, int]:
    """The states from which any plain text may follow, each with the count at which that ends."""
    if not any(
        type(label) is not Seq and charset.contains(_leading_set(label), PLAIN[-1][1])
        for label in children(node)
    ):
        return {}  # Most machines read no wide class at all.
    if guards and node.max is not None:
        return {
            state: guards[state][1]
            for state, edges in enumerate(node.edges)
            if any(target == state and reads_any_plain(label) for label, target in edges)
        }
    plain_edges = []
    narrow = []
    for state, edges in enumerate(node.edges):
        parts = [(charset.intersection(_leading_set(label), PLAIN), to) for label, to in edges]
        plain_edges.append([edge for edge in parts if edge[0]])
        if charset.union(*(ranges for ranges, _ in parts)) != PLAIN:
            narrow.append(state)
    can_narrow = distances_to(narrow, plain_edges)
    return {state: UNBOUNDED for state in range(len(node.edges)) if state not in can_narrow}


def _leading_set(label: Expr) -> charset.Ranges:
    """Single characters that a DFA's label matches: its first option, as escapes come later."""
    if type(label) is Rule:
        label = label.body
    return single_characters(label.options[0] if type(label) is Alt else label)
