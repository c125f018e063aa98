"""Writes the spans of a source as grammar."""

from bisect import bisect_left, bisect_right
from functools import cache
from itertools import pairwise

from llamarail._grammar import charset, nodes
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.limits import bounded_work, spend
from llamarail._grammar.machines import distances_to, machine
from llamarail._grammar.nodes import NOTHING, Expr, Machine, Spans
from llamarail._grounding.layout import Layout
from llamarail._schema.quotes import Quotation
from llamarail._schema.spelling import escape
from llamarail._schema.strings import sure_values

Rows = list[list[tuple[Expr, int]]]


def spans_for(quotation: Quotation, layout: Layout) -> Expr:
    """The spans that fit, as a layout writes them. Limits apply to the source's own text."""
    shape = quotation.shape
    if shape.values is not None:
        spans = ((it, span) for it in sure_values(shape) for span in layout.find(it))
        listed = (layout.written[a:b] for it, (a, b) in spans if layout.source[a:b] == it)
        return nodes.words(escape("".join(it)) for it in listed)
    if quotation.dfas is None:
        return _any_span(layout, shape.min, shape.max)
    with bounded_work():
        return nodes.alt(*(_fitting_span(layout, dfa, *it) for dfa, it in quotation.dfas.parts))


def _any_span(layout: Layout, low: int, high: int | None) -> Expr:
    """The spans of `low` to `high` code points."""
    low, high = nodes.checked_counts(low if low > 1 else 0, high)
    ends, least = layout.boundaries, max(low, 1)
    # The segments at which some span of a fitting length starts.
    usable = list(range(bisect_right(ends, ends[-1] - least)))
    if high is not None:
        usable = [i for i in usable if ends[bisect_left(ends, ends[i] + least)] - ends[i] <= high]
    spelled = cache(lambda segment: tuple(map(escape, segment)))
    segments = tuple(spelled(layout.written[start:end]) for start, end in pairwise(ends))
    return Spans(False, segments, usable, low, high) if usable else NOTHING


def _fitting_span(layout: Layout, dfa: Dfa, low: int, high: int | None) -> Expr:
    """The spans of `low` to `high` code points that `dfa` accepts."""
    rows, finals = _product(layout, dfa, is_counted=low > 1 or high is not None)
    distances = distances_to(finals, rows)

    def can_finish(state: int) -> bool:
        """Whether a span can end within the bounds. After its first edge it has one path."""
        for _ in range(low - 1):
            if not rows[state]:
                return False
            state = rows[state][0][1]
        return state in distances and (high is None or max(low, 1) + distances[state] <= high)

    rows[0] = [edge for edge in rows[0] if can_finish(edge[1])]
    spans = machine(rows, finals)
    if type(spans) is not Machine or (low <= 1 and high is None):
        return spans
    # Each start that is left has an end within the bounds, so counting leads to no dead end.
    return Machine(
        False, spans.edges, spans.finals, *nodes.checked_counts(low if low > 1 else 0, high)
    )


def _product(layout: Layout, dfa: Dfa, *, is_counted: bool) -> tuple[Rows, list[int]]:
    """The edges and the final states of `dfa` run along the source from every boundary."""
    source, boundaries = layout.source, set(layout.boundaries)
    label = cache(lambda written: nodes.text(escape(written)))
    characters = set(source)
    symbols = {
        character: symbol
        for symbol, ranges in enumerate(dfa.classes)
        for character in characters
        if charset.contains(ranges, ord(character))
    }
    rows: Rows = [[]]
    finals = []
    running: list[tuple[int, int]] = []  # Each is a state of the DFA, and its row.
    for position, character in enumerate(source):
        if position in boundaries:
            running.append((0, 0))
        spend(3 * len(running))
        # A machine that counts its edges can have no empty one, so nothing is left out there.
        written = layout.written[position] or character * is_counted
        reached: dict[int, int] = {}
        for state, row in running:
            if (target := dfa.rows[state].get(symbols.get(character, -1))) is None:
                continue
            if target not in reached:
                reached[target] = len(rows)
                if target in dfa.finals and position + 1 in boundaries:
                    finals.append(len(rows))
                rows.append([])
            rows[row].append((label(written), reached[target]))
        running = list(reached.items())
    return rows, finals
