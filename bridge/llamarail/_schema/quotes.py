"""Writes the spans of a source as grammar, and finds the quotes in a finished value."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any

from llamarail._grammar import charset, nodes
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.machines import distances_to, machine
from llamarail._grammar.nodes import NOTHING, Expr, Machine, Spans
from llamarail._quote import Source
from llamarail._schema.scalars import holds_string
from llamarail._schema.shapes import Array, Object, Schema, String
from llamarail._schema.spelling import escape

Rows = list[list[tuple[Expr, int]]]


def any_span(source: Source, low: int, high: int | None) -> Expr:
    """The spans of `low` to `high` code points."""
    low, high = nodes.checked_counts(low if low > 1 else 0, high)
    ends, least = source.boundaries, max(low, 1)
    # The segments at which some span of a fitting length starts.
    usable = list(range(bisect_right(ends, ends[-1] - least)))
    if high is not None:
        usable = [i for i in usable if ends[bisect_left(ends, ends[i] + least)] - ends[i] <= high]
    spelled = {segment: tuple(map(escape, segment)) for segment in set(source.segments)}
    segments = tuple(map(spelled.__getitem__, source.segments))
    return Spans(False, segments, usable, low, high) if usable else NOTHING


def fitting_span(source: Source, dfa: Dfa, low: int, high: int | None) -> Expr:
    """The spans of `low` to `high` code points that `dfa` accepts."""
    rows, finals = _product(source, dfa)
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


def with_quotes(value: Any, schemas: Iterable[Schema], source: Source) -> Any:
    """JSON data with a `Quote` for each span that stands where one of `schemas` has a quote."""
    shapes = [shape for schema in dict.fromkeys(schemas) for shape in schema.shapes]
    if isinstance(value, str):
        quotes = (shape for shape in shapes if type(shape) is String and shape.is_quote)
        if any(holds_string(shape, value) is not False for shape in quotes):
            return source.find(value) or value
    elif isinstance(value, list):
        arrays = [shape for shape in shapes if type(shape) is Array]
        return [
            with_quotes(item, [array.item(index) for array in arrays], source)
            for index, item in enumerate(value)
        ]
    elif isinstance(value, dict):
        objects = [shape for shape in shapes if type(shape) is Object]
        return {
            key: with_quotes(member, _members(objects, key), source)
            for key, member in value.items()
        }
    return value


def _members(objects: list[Object], key: str) -> Iterable[Schema]:
    for shape in objects:
        if key in shape.properties:
            yield shape.properties[key]
            continue
        for rule in shape.rules:
            names = (each for each in rule.keys.shapes if type(each) is String)
            if any(holds_string(name, key) is not False for name in names):
                yield rule.value


def _labels(texts: Iterable[str]) -> dict[str, Expr]:
    return {text: nodes.text(escape(text)) for text in set(texts)}


def _product(source: Source, dfa: Dfa) -> tuple[Rows, list[int]]:
    """The edges and the final states of `dfa` run along the source from every boundary."""
    labels = _labels(source.text)
    symbols = {
        character: symbol
        for symbol, ranges in enumerate(dfa.classes)
        for character in labels
        if charset.contains(ranges, ord(character))
    }
    rows: Rows = [[]]
    finals = []
    running: list[tuple[int, int]] = []  # Each is a state of the DFA, and its row.
    for position, character in enumerate(source.text):
        if position in source.boundary_set:
            running.append((0, 0))
        reached: dict[int, int] = {}
        for state, row in running:
            if (target := dfa.rows[state].get(symbols.get(character, -1))) is None:
                continue
            if target not in reached:
                reached[target] = len(rows)
                if target in dfa.finals and position + 1 in source.boundary_set:
                    finals.append(len(rows))
                rows.append([])
            rows[row].append((labels[character], reached[target]))
        running = list(reached.items())
    return rows, finals
