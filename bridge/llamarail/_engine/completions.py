"""Finds a shortest text that completes a state."""

import heapq
from functools import lru_cache
from itertools import count

from llamarail._engine.automaton import Automaton
from llamarail._engine.endings import Endings, Known, distinct_moves
from llamarail._engine.rope import Rope, concat
from llamarail_jit.dfa import DEAD

_ENTRY_BYTES = 256  # What one remembered rope costs, with its key and its place in a dict.


class Completions:
    """Shortest completions for the states of one automaton.

    An item is completed by the ending of its routine, and then by the completion of its frame.
    Both are remembered and shared, so a new state costs the same at any depth and any count.
    """

    def __init__(self, automaton: Automaton, endings: Endings) -> None:
        self._automaton = automaton
        self._endings = endings
        self._keys = lru_cache(maxsize=16)(automaton.keys)
        self._by_item: Known = {}
        self._by_set: dict[int, Rope | None] = {DEAD: b""}
        # The states within a free key that could still spell a declared one.
        self._may_be_vetoed: set[int] = set()
        self._past_vetoes: dict[int, Rope | None] = {}

    @property
    def size(self) -> int:
        return _ENTRY_BYTES * (len(self._by_item) + len(self._by_set) + len(self._past_vetoes))

    def shortest(self, state: int) -> Rope | None:
        """The text, or None if it is out of reach."""
        text = self._ignoring_vetoes(state)
        if state not in self._may_be_vetoed:
            return text
        if state not in self._past_vetoes:
            self._past_vetoes[state] = self._search_past_vetoes(state)
        return self._past_vetoes[state]

    def _search_past_vetoes(self, start: int) -> Rope | None:
        """A* search through the DFA, as far as the first state that no veto can reach."""
        order = count()
        queue = [(0, 0, next(order), b"", start)]
        seen = set()
        while queue:
            *_, text, state = heapq.heappop(queue)
            if state in seen or (rest := self._ignoring_vetoes(state)) is None:
                continue
            if state not in self._may_be_vetoed:
                return concat(text, rest)
            seen.add(state)
            for target, byte in distinct_moves(self._automaton, state).items():
                if (rest := self._ignoring_vetoes(target)) is not None:
                    longer = text + bytes([byte])
                    total = len(longer) + len(rest)
                    heapq.heappush(queue, (total, len(rest), next(order), longer, target))
        return None

    def _ignoring_vetoes(self, state: int) -> Rope | None:
        if state not in self._by_set:
            for frame in self._automaton.frames_under(state, skip=self._by_set.__contains__):
                self._by_set[frame] = self._shortest_of_items(frame)
        return self._by_set[state]

    def _shortest_of_items(self, state: int) -> Rope | None:
        options = []
        for pc, register, frame in self._automaton.items(state):
            item = pc, -self._keys(register) if register < 0 else register
            ending = self._endings.from_item(item, self._by_item)
            if ending is None:
                if state not in self._may_be_vetoed and self._endings.leads_to_veto(pc):
                    self._may_be_vetoed.add(state)
            elif (rest := self._by_set[frame]) is not None:
                options.append(concat(ending, rest))
        return min(options, key=len, default=None)
