"""Spells out `Spans` as a machine, for the stages that have no quicker way with it."""

from functools import cache

from llamarail._grammar import nodes
from llamarail._grammar.nodes import Machine, Spans


def as_machine(node: Spans) -> Machine:
    """A chain of the segments, with a way in before each and a way out after each."""
    labels = map(cache(nodes.text), node.segments)
    steps = tuple(zip(labels, range(1, len(node.segments) + 1), strict=True))
    edges = (steps, *zip(steps[1:]), ())
    # No state is dead, so this skips the trimming that `machine` does.
    return Machine(False, edges, frozenset(range(1, len(edges))), 0, None)
