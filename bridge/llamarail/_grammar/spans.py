"""Spells out `Spans` as a machine, for the stages that have no quicker way with it."""

from functools import cache
from itertools import accumulate, count

from llamarail._grammar import nodes
from llamarail._grammar.nodes import Machine, Spans


def as_machine(node: Spans) -> Machine:
    """A chain of the segments. A machine counts edges, so with bounds each character has one."""
    links = [it if node.is_counted else ("".join(it),) for it in node.segments]
    label = cache(nodes.text)
    steps = tuple(zip((label(text) for link in links for text in link), count(1)))
    ends = list(accumulate(map(len, links), initial=0))
    edges = (tuple(steps[ends[start]] for start in node.starts), *zip(steps[1:]), ())
    # A span that starts can always end, so this skips the trimming that `machine` does.
    return Machine(False, edges, frozenset(ends[1:]), node.min, node.max)
