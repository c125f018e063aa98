"""Spells out `Spans` as a machine, for the stages that have no quicker way with it."""

from functools import cache
from itertools import accumulate, count

from llamarail._grammar import nodes
from llamarail._grammar.nodes import Machine, Spans


def as_machine(node: Spans) -> Machine:
    """Chains of the segments. A machine counts edges, so with bounds each character has one."""
    links = [it.spellings if node.is_counted else ("".join(it.spellings),) for it in node.segments]
    label = cache(nodes.text)
    steps = tuple(zip((label(text) for link in links for text in link), count(1)))
    ends = list(accumulate(map(len, links), initial=0))
    edges = [tuple(steps[ends[start]] for start in node.starts), *zip(steps[1:]), ()]
    for segment, following in node.jumps.items():
        edges[ends[segment + 1]] = () if following is None else (steps[ends[following]],)
    finals = frozenset(end for end, it in zip(ends[1:], node.segments, strict=True) if it.may_end)
    # A span that starts can always end, so this skips the trimming that `machine` does.
    return Machine(False, tuple(edges), finals, node.min, node.max)
