"""Finds a shortest text from a place in a program to the end of its routine.

An ending is a *rope*: an immutable text that shares its tail with others, so that one more costs
only what is new in it.
"""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from llamarail._engine.automaton import Automaton
from llamarail._engine.program import Program
from llamarail_jit import instructions as op
from llamarail_jit.dfa import DEAD, UNBOUNDED

# An ending past either limit counts as out of reach, so only a text that needs it is refused.
MAX_ENDING_BYTES = 250_000
_MAX_SEARCH_STEPS = 500_000
# How far a search looks for a better ending once it has met a known one. To prove that there is
# none, it would go through all the remaining rounds again at each token.
_EXTRA_ROUNDS = 4
_CHUNK_BYTES = 32

# Where any byte will do, these come first: vocabularies have long tokens that repeat them.
_FILLERS = b" a0x-A1"
BYTES_BY_PREFERENCE = bytes(dict.fromkeys([*_FILLERS, *range(256)]))


@dataclass(eq=False, slots=True, repr=False)
class Concat:
    head: Rope
    tail: Rope
    length: int

    def __len__(self) -> int:
        return self.length


Rope: TypeAlias = bytes | Concat
# An address and a count. For a set of keys, the count is its bitmask, negated.
Item = tuple[int, int]
# The ending of each (pc, count) that has been searched, or None if it is out of reach.
Known = dict[Item, Rope | None]


class Endings:
    """Knows a shortest text for each routine, and searches from within one.

    An ending respects the vetoes of the routines that it calls, but not those of its own.
    """

    def __init__(self, program: Program) -> None:
        self._code = program.code.data
        self._counters = program.counters
        self._counter_starts = [counter.start for counter in program.counters]
        self._calls: dict[int, Rope] = dict(_shortest_free_keys(program))
        # Recursive rules need each other's answers, so search again whenever a callee's improves.
        pending = dict.fromkeys(entry for entry in program.entries if entry not in self._calls)
        callers: dict[int, dict[int, None]] = defaultdict(dict)
        while pending:
            entry, _ = pending.popitem()
            callees: set[int] = set()
            found = self._search((entry, 0), {}, callees)
            for callee in callees:
                callers[callee][entry] = None
            if found is not None and (
                entry not in self._calls or len(found) < len(self._calls[entry])
            ):
                self._calls[entry] = found
                pending.update(callers[entry])

    def from_item(self, item: Item, known: Known) -> Rope | None:
        """The ending, or None if it is out of reach. What the search learns goes in `known`."""
        if item not in known:
            known[item] = self._search(item, known, set())
        return known[item]

    def leads_to_veto(self, pc: int) -> bool:
        return self._code[self._end_of_text(pc, len(self._code))] == op.VETO

    def _search(self, start: Item, known: Known, callees: set[int]) -> Rope | None:
        """A* search, guided by the rounds that a counted loop still needs.

        An item whose ending is known leads straight to the goal.
        """
        needed = self._rounds_needed(start[0])
        if 5 * (needed - _rounds(start)) > _MAX_SEARCH_STEPS:  # No round takes fewer steps.
            return None
        goal = (-1, needed)
        queue: list[tuple[int, int, int, int, Item, Item, Rope]] = [(0, 0, 0, 0, start, start, b"")]
        came_from: dict[Item, tuple[Item, Rope]] = {}
        reached = set()
        pushed, last_round = 0, UNBOUNDED
        while queue and pushed < _MAX_SEARCH_STEPS:
            *_, length, item, previous, text = heapq.heappop(queue)
            # Of the sets of one size, only the first is followed: it took the cheapest keys.
            rounds = _rounds(item)
            if (item[0], rounds) in reached:
                continue
            reached.add((item[0], rounds))
            came_from[item] = (previous, text)
            if item == goal:
                return self._retrace(came_from, start, goal, known)
            if rounds > last_round:
                continue
            if known.get(item) is not None:
                last_round = min(last_round, rounds + _EXTRA_ROUNDS)
            if self._code[item[0]] == op.CALL:
                callees.add(self._code[item[0] + 1])
            for text, target in self._steps(item, goal, known):
                total, to_go = length + len(text), max(needed - _rounds(target), 0)
                if total <= MAX_ENDING_BYTES:
                    pushed += 1
                    heapq.heappush(queue, (total + to_go, to_go, pushed, total, target, item, text))
        return None

    def _retrace(
        self, came_from: dict[Item, tuple[Item, Rope]], start: Item, item: Item, known: Known
    ) -> Rope:
        """The text of the path to `item`. Later searches stop where they join it."""
        ending: Rope = b""
        while item != start:
            item, text = came_from[item]
            ending = _prepend(text, ending)
            if text or self._code[item[0]] in (op.TICK, op.TAKE):
                known[item] = ending
        return ending

    def _steps(self, item: Item, goal: Item, known: Known) -> Iterator[tuple[Rope, Item]]:
        """The edges of the search that leave an item, each with the text that it reads."""
        pc, count = item
        if item in known:
            if (ending := known[item]) is not None:
                yield ending, goal
            return
        if self._code[pc] == op.PICK:
            yield from ((b"", (target, count)) for target in self._picks(pc, -count))
            return
        word, operands, branches, after = op.decode(self._code, pc)
        if word < op.RANGES:
            # Stopping at fixed addresses lets the searches from within a long text join up.
            end = self._end_of_text(pc, pc - pc % _CHUNK_BYTES + _CHUNK_BYTES)
            yield bytes(self._code[pc:end].tolist()), (end, count)
        elif word == op.RANGES:
            fillers = [(*_filler(low, high), offset) for low, high, offset in branches]
            for _, byte, offset in sorted(fillers):
                yield bytes([byte]), (pc + offset, count)
        elif word == op.FORK:
            yield from ((b"", (pc + offset, count)) for (offset,) in branches)
        elif word == op.JUMP:
            yield b"", (pc + operands[0], count)
        elif word == op.CALL and operands[0] in self._calls:
            yield self._calls[operands[0]], (after, count)
        elif _lets_pass(word, operands, count):
            yield b"", (after, count)
        elif word == op.TICK:
            yield b"", (after, min(count + 1, operands[0]))
        elif word == op.TAKE:
            key = operands[0] + _tally(-count, *operands)
            yield b"", (after, count - (1 << key) if key < operands[1] else count)
        elif word in (op.RETURN, op.ACCEPT):
            yield b"", goal

    def _picks(self, pc: int, keys: int) -> list[int]:
        """The branches worth trying. All required keys must come, so one order will do."""
        head = pc + op.size_of(op.PICK)
        required, max_optional, branch_count = self._code[pc + 1 : head]
        first_missing = (~keys & (keys + 1)).bit_length() - 1
        if first_missing < required:
            return [pc + self._code[head + first_missing]]
        others = (
            range(required, branch_count)
            if _tally(keys, required, UNBOUNDED) < max_optional
            else ()
        )
        return [pc + self._code[head + key] for key in others if not keys >> key & 1]

    def _end_of_text(self, pc: int, limit: int) -> int:
        while pc < limit and self._code[pc] < op.RANGES:
            pc += 1
        return pc

    def _rounds_needed(self, pc: int) -> int:
        place = bisect_right(self._counter_starts, pc) - 1
        is_counted = place >= 0 and pc < self._counters[place].end
        return self._counters[place].last_low if is_counted else 0


def _rounds(item: Item) -> int:
    """The count, or the size of the set of keys."""
    return item[1] if item[1] >= 0 else item[1].bit_count()


def _tally(keys: int, start: int, stop: int) -> int:
    return (keys >> start).bit_count() - (keys >> stop).bit_count()


def _lets_pass(word: int, operands: Sequence[int], count: int) -> bool:
    """Whether a thread goes straight on. Repeats are left to `closing.py`."""
    if word == op.GUARD:
        return operands[0] <= count <= operands[1]
    if word == op.TALLY:
        return operands[2] <= _tally(-count, *operands[:2]) <= operands[3]
    return op.INSTRUCTIONS[word].is_label or word in (op.ITEM_END, op.KEY_END)


def distinct_moves(automaton: Automaton, state: int) -> dict[int, int]:
    """Each state that one byte leads to, with the best such byte, and the best first."""
    moves = automaton.moves(state)
    best: dict[int, int] = {}
    for byte in filter(moves.__contains__, BYTES_BY_PREFERENCE):
        best.setdefault(moves[byte], byte)
    return best


def _shortest_free_keys(program: Program) -> Iterator[tuple[int, bytes]]:
    """A shortest text for each routine with vetoes, by breadth-first search through the DFA."""
    automaton = Automaton(program)
    accept = automaton.intern([(program.accept, 0, DEAD)])
    for entry in program.free_keys:
        start = automaton.intern([(entry + op.size_of(op.ENTER), 0, accept)])
        texts, queue = {start: b""}, [start]
        for state in queue:
            if automaton.accepts(state):
                yield entry, texts[state]
                break
            for target, byte in distinct_moves(automaton, state).items():
                if target not in texts:
                    texts[target] = texts[state] + bytes([byte])
                    queue.append(target)


def _filler(low: int, high: int) -> tuple[int, int]:
    """The rank of the best byte in a range, and that byte."""
    for rank, byte in enumerate(_FILLERS):
        if low <= byte <= high:
            return rank, byte
    return len(_FILLERS), low


def concat(head: Rope, tail: Rope) -> Rope:
    return Concat(head, tail, len(head) + len(tail)) if head and tail else head or tail


def flatten(rope: Rope) -> bytes:
    parts, pending = [], [rope]
    while pending:
        part = pending.pop()
        if isinstance(part, Concat):
            pending += part.tail, part.head
        else:
            parts.append(part)
    return b"".join(parts)


def _prepend(head: Rope, tail: Rope) -> Rope:
    """The same text as `concat` gives, with short pieces merged into one chunk."""
    first, rest = (tail.head, tail.tail) if isinstance(tail, Concat) else (tail, b"")
    if (
        isinstance(head, bytes)
        and isinstance(first, bytes)
        and 0 < len(head) <= _CHUNK_BYTES - len(first)
    ):
        return concat(head + first, rest)
    return concat(head, tail)
