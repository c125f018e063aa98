"""Finds where a grammar takes any plain text, or any letters, which spares a mask its walk."""

from functools import lru_cache

from llamarail._grammar import charset
from llamarail._grammar.charset import Ranges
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
from llamarail_jit.instructions import LETTER_RUN, PLAIN_RUN
from llamarail_jit.tokens import PLAIN

# The characters of each instruction, the widest first.
_RUNS = {PLAIN_RUN: PLAIN, LETTER_RUN: (*charset.span("A", "Z"), *charset.span("a", "z"))}


def loop_label(body: Expr, limit: int) -> list[int]:
    """The instruction that says what a loop of `body` takes, if any does."""
    return next(([op, limit] for op, run in _RUNS.items() if _reads_any(body, run)), [])


def state_labels(node: Machine, guards: list[tuple[int, int]] | None) -> dict[int, list[int]]:
    """The same for the states of a machine."""
    return {
        state: [op, limit]
        for op, run in reversed(_RUNS.items())
        for state, limit in _run_states(node, guards, run).items()
    }


def _reads_any(node: Expr, run: Ranges, depth: int = 4) -> bool:
    """Whether each of some characters is, by itself, a match of `node`. It may miss some."""
    if type(node) is Chars:
        return _covers(node.ranges, run)
    if type(node) is Alt and depth:
        return any(_reads_any(option, run, depth - 1) for option in node.options)
    return type(node) is Rule and depth > 0 and _reads_any(node.body, run, depth - 1)


@lru_cache(maxsize=128)
def _covers(ranges: Ranges, run: Ranges) -> bool:
    return charset.intersection(ranges, run) == run


def _run_states(node: Machine, guards: list[tuple[int, int]] | None, run: Ranges) -> dict[int, int]:
    """The states from which any text of `run` may follow, each with the count where that ends."""
    labels = {label for label in children(node) if type(label) is not Seq}
    if not any(charset.contains(_leading_set(label), run[-1][1]) for label in labels):
        return {}  # Most machines read no wide class at all.
    if guards and node.max is not None:
        return {
            state: guards[state][1]
            for state, edges in enumerate(node.edges)
            if any(target == state and _reads_any(label, run) for label, target in edges)
        }
    read = {label: charset.intersection(_leading_set(label), run) for label in labels}
    run_edges = [[(read[it], to) for it, to in edges if read.get(it)] for edges in node.edges]
    narrow = [
        state for state, row in enumerate(run_edges) if charset.union(*(it for it, _ in row)) != run
    ]
    can_narrow = distances_to(narrow, run_edges)
    return {state: UNBOUNDED for state in range(len(node.edges)) if state not in can_narrow}


def _leading_set(label: Expr) -> Ranges:
    """Single characters that a DFA's label matches: its first option, as escapes come later."""
    if type(label) is Rule:
        label = label.body
    return single_characters(label.options[0] if type(label) is Alt else label)
