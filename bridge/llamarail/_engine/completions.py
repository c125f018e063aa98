"""Finds a shortest text that completes a state."""

import heapq
from collections.abc import Iterator
from math import inf

from llamarail._engine.automaton import Automaton
from llamarail._engine.lowering import Program
from llamarail_jit import dfa as op
from llamarail_jit.dfa import DEAD

# An ending past either limit counts as out of reach, so only a text that needs it is refused.
MAX_ENDING_BYTES = 250_000
_MAX_SEARCH_STEPS = 500_000

# Where any byte will do, these come first: vocabularies have long tokens that repeat them.
_FILLERS = b" a0x-A1"
_Item = tuple[int, int]


class Endings:
    """The shortest text from each (pc, count) to the end of its routine. It ignores vetoes."""

    def __init__(self, program: Program) -> None:
        self._code = program.code.tolist()
        self._counters = program.counters
        self._known: dict[_Item, tuple[bytes, int]] = {}
        # Recursive rules need each other's answers, so improve them all until none changes.
        self._calls: dict[int, bytes] = {}
        changed = True
        while changed:
            changed = False
            for entry in reversed(program.entries):
                found = self._search((entry, 0), remember=False)
                if found is not None and (
                    entry not in self._calls or len(found) < len(self._calls[entry])
                ):
                    self._calls[entry], changed = found, True

    def from_item(self, pc: int, count: int) -> bytes | None:
        return self._search((pc, count), remember=True)

    def _search(self, start: _Item, remember: bool) -> bytes | None:
        """A* search, guided by the rounds that a counted loop still needs.

        An item whose ending is known leads straight to the goal.
        """
        needed = next((c.last_low for c in self._counters if c.start <= start[0] < c.end), 0)
        if 5 * (needed - start[1]) > _MAX_SEARCH_STEPS:  # No round takes fewer steps.
            return None
        goal = (-1, needed)
        queue: list[tuple[int, int, int, int, _Item, _Item, bytes]] = [
            (0, 0, 0, 0, start, start, b"")
        ]
        came_from: dict[_Item, tuple[_Item, bytes]] = {}
        pushed = 0
        while queue and goal not in came_from and pushed < _MAX_SEARCH_STEPS:
            *_, length, item, previous, text = heapq.heappop(queue)
            if item in came_from:
                continue
            came_from[item] = (previous, text)
            for text, target in self._steps(item, goal) if item != goal else ():
                total, to_go = length + len(text), max(needed - target[1], 0)
                if total <= MAX_ENDING_BYTES:
                    pushed += 1
                    heapq.heappush(queue, (total + to_go, to_go, pushed, total, target, item, text))
        if goal not in came_from:
            return None
        path, item = [], goal
        while item != start:
            item, text = came_from[item]
            path.append((item, text))
        ending, offset = b"".join(text for _, text in reversed(path)), 0
        for item, text in reversed(path if remember else []):
            self._known[item] = (ending, offset)
            offset += len(text)
        return ending

    def _steps(self, item: _Item, goal: _Item) -> Iterator[tuple[bytes, _Item]]:
        code, (pc, count) = self._code, item
        word = code[pc]
        if item in self._known:
            ending, offset = self._known[item]
            yield ending[offset:], goal
        elif word < op.RANGES:
            end = pc
            while code[end] < op.RANGES:
                end += 1
            yield bytes(code[pc:end]), (end, count)
        elif word == op.RANGES:
            branches = [code[at : at + 3] for at in range(pc + 2, pc + 2 + 3 * code[pc + 1], 3)]
            for _, byte, offset in sorted(
                (*_filler(low, high), offset) for low, high, offset in branches
            ):
                yield bytes([byte]), (pc + offset, count)
        elif word == op.FORK:
            yield from (
                (b"", (pc + offset, count)) for offset in code[pc + 2 : pc + 2 + code[pc + 1]]
            )
        elif word == op.JUMP:
            yield b"", (pc + code[pc + 1], count)
        elif word == op.CALL and code[pc + 1] in self._calls:
            yield self._calls[code[pc + 1]], (pc + 2, count)
        elif word in (op.ENTER, op.WIDE):
            yield b"", (pc + 1 + (word == op.WIDE), count)
        elif word == op.GUARD and code[pc + 1] <= count <= code[pc + 2]:
            yield b"", (pc + 3, count)
        elif word == op.TICK:
            yield b"", (pc + 2, min(count + 1, code[pc + 1]))
        elif word in (op.RETURN, op.ACCEPT):
            yield b"", goal


class Completions:
    """Shortest completions for the states of one automaton."""

    def __init__(self, automaton: Automaton, endings: Endings) -> None:
        self._automaton = automaton
        self._endings = endings
        self._hoped: dict[int, bytes | None] = {DEAD: b""}

    def shortest(self, state: int) -> bytes | None:
        """The text, or None if it is out of reach."""
        text = b""
        while (hoped := self._ignoring_vetoes(state)) is not None:
            state, read = self._automaton.advance(state, hoped)
            if read == len(hoped):
                return text + hoped
            # It spelled a key that is taken. Another character before the quote makes another key.
            byte, state = min(self._automaton.moves(state).items(), key=self._rank_detour)
            text += hoped[:read] + bytes([byte])
        return None

    def _rank_detour(self, move: tuple[int, int]) -> tuple[float, bool, tuple[int, int]]:
        byte, state = move
        hoped = self._ignoring_vetoes(state)
        is_vetoed = hoped is None or self._automaton.advance(state, hoped)[1] < len(hoped)
        return inf if hoped is None else len(hoped), is_vetoed, _filler(byte, byte)

    def _ignoring_vetoes(self, state: int) -> bytes | None:
        if state not in self._hoped:
            for frame in self._automaton.frames_under(state, skip=self._hoped.__contains__):
                options = [
                    ending + rest
                    for pc, count, under in self._automaton.items(frame)
                    if (rest := self._hoped[under]) is not None
                    and (ending := self._endings.from_item(pc, count)) is not None
                ]
                self._hoped[frame] = min(options, key=len, default=None)
        return self._hoped[state]


def _filler(low: int, high: int) -> tuple[int, int]:
    """The rank of the best byte in a range, and that byte."""
    for rank, byte in enumerate(_FILLERS):
        if low <= byte <= high:
            return rank, byte
    return len(_FILLERS), low
