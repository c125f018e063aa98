"""Tells whether a valid instance was refused only for the order of its keys."""

import json
from functools import cache
from typing import Any

import llamarail as lr
from llamarail._engine.automaton import START, Automaton
from llamarail._engine.lowering import lower
from llamarail_jit.dfa import DEAD


def matches_in_some_order(constraint: lr.Constraint[Any], value: Any) -> bool:
    """True is proof. False may also mean that the search missed the order."""
    automaton = Automaton(lower(constraint._definition.grammar))
    return any(
        automaton.accepts(state)
        for width in (1, 20, 200)
        for state in _BeamSearch(automaton, width).ends(START, value)
    )


class _BeamSearch:
    def __init__(self, automaton: Automaton, width: int) -> None:
        self._automaton = automaton
        self._width = width
        self._after = cache(self._read)
        self._ends: dict[tuple[int, int], set[int]] = {}

    def ends(self, state: int, value: Any) -> set[int]:
        """The states that the value leads to, with its keys in various orders."""
        if state != DEAD and (state, id(value)) not in self._ends:
            if isinstance(value, dict):
                found = self._object(self._after(state, "{"), value)
            elif isinstance(value, list):
                found = self._array(self._after(state, "["), value)
            else:
                found = {self._after(state, json.dumps(value, ensure_ascii=False))}
            self._ends[state, id(value)] = found - {DEAD}
        return self._ends.get((state, id(value)), set())

    def _array(self, start: int, items: list[Any]) -> set[int]:
        states = {start}
        for index, item in enumerate(items):
            comma = ", " * bool(index)
            states = {end for at in states for end in self.ends(self._after(at, comma), item)}
        return {self._after(state, "]") for state in states}

    def _object(self, start: int, members: dict[str, Any]) -> set[int]:
        values = {json.dumps(name, ensure_ascii=False) + ": ": members[name] for name in members}
        beam = [(start, tuple(values))]
        for unwritten in range(len(values), 0, -1):
            comma = ", " * (unwritten > 1)
            # Each way on, with how many of the keys that could have come instead it shuts out.
            ways: dict[tuple[int, tuple[str, ...]], int] = {}
            for state, keys in beam:
                possible = [key for key in keys if self._after(state, key)]
                for key in possible:
                    rest = tuple(other for other in keys if other != key)
                    for end in self.ends(self._after(state, key), values[key]):
                        if then := self._after(end, comma):
                            ways[then, rest] = sum(
                                not self._after(then, other) for other in possible if other != key
                            )
            beam = sorted(ways, key=ways.__getitem__)[: self._width]
        return {self._after(state, "}") for state, _ in beam}

    def _read(self, state: int, text: str) -> int:
        data = text.encode(errors="replace")
        target, read = self._automaton.advance(state, data)
        return target if read == len(data) else DEAD
