"""`Automaton`: owns the tables of one lazy DFA, and grows them when a kernel asks.

States that differ only in a count can share a mask.

Take `a{100,5000}`, and a vocabulary whose masks look 10 bytes ahead. Each count is a state of its
own, but a mask depends only on what the guards say during the next 10 rounds:

    count          within 10 rounds                                      mask
    0 to 89        the loop can go on, and cannot stop                   one for all
    90 to 99       it becomes able to stop, at another round for each    one each
    100 to 4989    it can go on, and can stop                            one for all
    4990 to 5000   it must stop, at another round for each               one each

A state's *view* has the least count of each shared range in place of the others, so it is 0 for 57
and 100 for 2,000. Masks are stored by view, and these 5,001 states need 23 of them.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from llamarail._engine.program import Counter, Program
from llamarail._grammar.limits import LimitError
from llamarail_jit import dfa as kernels
from llamarail_jit.compiler import Direct, Result
from llamarail_jit.dfa import DEAD, Ints, Lexicon, Mask, Tables
from llamarail_jit.instructions import ACCEPT, size_of

MAX_TABLE_BYTES = 256 * 2**20
START = 1

_NO_TARGETS = np.empty(0, np.int32)

_advance, _intern, _view = Direct(kernels.advance), Direct(kernels.intern), Direct(kernels.view)
_fill_mask = Direct(kernels.fill_mask)


class Automaton:
    """States are small integers, and the text starts in `START`. It is not thread-safe.

    `lookahead` is the most bytes that a mask looks ahead.
    """

    def __init__(self, program: Program, lookahead: int = 0) -> None:
        counters = [
            _shared_counts(loop, lookahead)
            for loop in program.counters
            if loop.first_high - loop.last_low > lookahead or loop.first_low > lookahead
        ]
        self._tables = Tables(
            code=program.code,
            counters=np.array(counters, np.int32).reshape(-1, kernels.COUNTER_COLUMNS),
            used=np.zeros(kernels.USED_ENTRIES, np.int32),
            sets=np.empty((2048, kernels.SET_COLUMNS), np.int32),
            buckets=np.zeros(2048, np.int32),
            items=np.empty((8192, kernels.ITEM_COLUMNS), np.int32),
            cells=np.empty(65536, np.int32),
            work=np.empty((512, kernels.WORK_COLUMNS), np.int32),
            slots=np.empty(512, np.int32),
            edges=np.empty((512, kernels.EDGE_COLUMNS), np.int32),
            seeds=np.empty((512, kernels.ITEM_COLUMNS), np.int32),
        )
        self._path = np.empty((lookahead + 1, kernels.PATH_COLUMNS), np.int32)
        self._view_stack = np.empty(2048 if counters else 0, np.int32)
        self._tables.sets[DEAD] = 0
        self._tables.used[kernels.SETS] = 1
        self.intern([(0, 0, DEAD)])
        self._string_endings = lru_cache(maxsize=1024)(program.string_endings)
        self._repeated = program.accept + size_of(ACCEPT)
        self.lookahead = lookahead
        self._shares_counts = bool(counters)
        self.size = sum(table.nbytes for table in self._tables)

    def advance(self, state: int, data: bytes) -> tuple[int, int]:
        """Read as much of `data` as fits. Returns the state reached and the bytes read."""
        return self._run(_advance, state, data, False)[:2]

    def advance_to_event(self, state: int, data: bytes) -> tuple[int, int, int]:
        """The same, but it stops at a state that has events, and returns those too."""
        return self._run(_advance, state, data, True)

    def after_repeat(self, state: int) -> int:
        """The state without the threads that wanted the last value to be a new one."""
        return self.intern([*self.items(state), (self._repeated, 0, DEAD)])

    def follows_repeat(self, state: int) -> bool:
        return [self._repeated, 0, DEAD] in self.items(state)

    def is_stuck(self, state: int) -> bool:
        """Whether it can neither read nor accept, as only a state after a repeat may be."""
        return not (self._column(state, kernels.WIDTH) or self.accepts(state))

    def room(self, state: int) -> int:
        """How many plain characters surely fit next, whichever they are."""
        return self._column(state, kernels.ROOM)

    def has_room_to_differ(self, state: int) -> bool:
        """Whether any two plain characters fit next: too many choices for all to be repeats."""
        return self.room(state) > 1

    def is_plain_loop(self, state: int) -> bool:
        """Whether every plain character leads back to the state."""
        has_one_reader = self._column(state, kernels.LOOP) != kernels.UNKNOWN
        return has_one_reader and self.advance(state, b"a") == (state, 1)

    def accepts(self, state: int) -> bool:
        return bool(self._column(state, kernels.ACCEPTS))

    def moves(self, state: int) -> dict[int, int]:
        """The next state for each byte that may follow."""
        row, base = self._column(state, kernels.ROW), self._column(state, kernels.BASE)
        targets = self._tables.cells[row : row + self._column(state, kernels.WIDTH)].tolist()
        return dict(compress(enumerate(targets, base), targets))  # DEAD is 0.

    def string_endings(self, state: int) -> set[bytes] | None:
        """Every way to end the open JSON string, where those are listed, as in an enum."""
        endings: set[bytes] = set()
        for pc, _, _ in self.items(state):
            if (listed := self._string_endings(pc)) is None:
                return None
            endings.update(listed)
        return endings

    def items(self, state: int) -> list[list[int]]:
        """The (pc, count, frame) items of a state or a frame."""
        info = self._tables.sets[state]
        first, size = info[kernels.FIRST], info[kernels.SIZE]
        items: list[list[int]] = self._tables.items[first : first + size].tolist()
        return items

    def keys(self, count: int) -> int:
        """The set of keys that a negative count stands for, with bit k for key k."""
        return sum(1 << key for _, key, _ in self.items(-count))

    def intern(self, items: Sequence[Sequence[int]]) -> int:
        """The state or frame that has these items."""
        return self._run(_intern, np.array(items, np.int32))

    def view(self, state: int) -> int:
        """The state that stands for all those with this one's mask.

        It keeps every frame: a miss at a new depth costs less than tracking how far a walk reached.
        """
        if not self._shares_counts:
            return state
        if len(self._view_stack) <= state:  # A frame is older than any set that refers to it.
            self._view_stack = np.empty(2 * state, np.int32)
        return self._run(_view, state, self._view_stack)

    def fill_mask(
        self, lexicon: Lexicon, state: int, mask: Mask, targets: Ints = _NO_TARGETS
    ) -> bool:
        return self._run(_fill_mask, lexicon, state, self._path, mask, targets)

    def adopt(self, other: "Automaton", state: int) -> int:
        """Copy a state, with all its frames, from another automaton of the same program."""
        copies = {DEAD: DEAD}
        for old in other.frames_under(state):
            items = [
                (pc, -self.intern(other.items(-count)) if count < 0 else count, copies[frame])
                for pc, count, frame in other.items(old)
            ]
            copies[old] = self.intern(items)
        return copies[state]

    def frames_under(self, state: int, skip: Callable[[int], bool] = lambda _: False) -> list[int]:
        """A state and all the frames below it, ordered so that a set follows its own frames."""
        found = {state}
        queue = [state]
        for current in queue:
            for _, _, frame in self.items(current):
                if frame != DEAD and frame not in found and not skip(frame):
                    found.add(frame)
                    queue.append(frame)
        return sorted(found)

    def _column(self, state: int, column: int) -> int:
        if self._tables.sets.item(state, kernels.ROW) == kernels.UNKNOWN:
            self.advance(state, b"")
        value: int = self._tables.sets.item(state, column)
        return value

    def _run(self, kernel: Direct[Result], *arguments: Any) -> Result:
        while True:
            try:
                return kernel.call(self._tables, *arguments)
            except kernels.TableFull as full:
                self._grow(full.args[0])
            except kernels.TooManySteps:
                raise LimitError.past(kernels.MAX_STEPS, "steps for one mask") from None

    def _grow(self, name: str) -> None:
        old = getattr(self._tables, name)
        factor = 4 if old.nbytes < 2**20 else 2
        if self.size + (factor - 1) * old.nbytes > MAX_TABLE_BYTES:
            raise LimitError.past(MAX_TABLE_BYTES, "bytes of automaton for one mask")
        new = np.empty((factor * len(old), *old.shape[1:]), np.int32)
        new[: len(old)] = old
        grown: dict[str, Any] = {name: new}
        if name == "sets":
            grown["buckets"] = np.zeros(len(new), np.int32)
            kernels.rehash(new, len(old), grown["buckets"])
        elif name == "work":
            grown["slots"] = np.empty(len(new), np.int32)
        self._tables = self._tables._replace(**grown)
        self.size = sum(table.nbytes for table in self._tables)


def _shared_counts(loop: Counter, lookahead: int) -> tuple[int, ...]:
    """A row of the kernels' `counters`. The example has 89, 100 and 4989 for the last three."""
    early = min(loop.first_low - 1, loop.first_high) - lookahead
    return loop.start, loop.end, early, loop.last_low, loop.first_high - lookahead
