"""`Planner`: says with which tokens each state of an automaton can end its text.

A *plan* is the shortest ending in bytes, spelled in the fewest tokens. That is a witness which is
sure to fit, where the true minimum in tokens would need a search over the vocabulary.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np

from llamarail._engine.automaton import Automaton
from llamarail._engine.endings import Concat, Endings, Known, Rope, concat, distinct_moves
from llamarail._engine.lexicon import Flags
from llamarail_jit.compiler import Direct
from llamarail_jit.dfa import DEAD, UNBOUNDED, Ints, Lexicon
from llamarail_jit.tokens import fewest_tokens

# What each thing that is remembered costs, with its key and its place in a dict, but not its data.
_ROPE_BYTES, _ARRAY_BYTES, _SUFFIX_BYTES, _CHUNK_BYTES = 256, 192, 128, 384

_fewest_tokens = Direct(fewest_tokens)


class Planner:
    """An item is completed by the ending of its routine, and then by the completion of its frame.

    Both are remembered and shared, so a new state costs the same at any depth and any count.
    """

    def __init__(
        self,
        automaton: Automaton,
        endings: Endings,
        pieces: Sequence[bytes],
        lexicon: Lexicon,
        spells_every_byte: bool,
    ) -> None:
        self._automaton = automaton
        self._endings = endings
        self._pieces = pieces
        self._lexicon = lexicon
        self._spells_every_byte = spells_every_byte
        self._keys = lru_cache(maxsize=16)(automaton.keys)
        self._by_item: Known = {}
        self._by_set: dict[int, Rope | None] = {DEAD: b""}
        # The states within a free key that could still spell a declared one.
        self._may_be_vetoed: set[int] = set()
        self._past_vetoes: dict[int, Rope | None] = {}
        # A text, with the chunk that follows it -> the chunk that starts the two together.
        self._spelled: dict[tuple[Rope, _Chunk], _Chunk] = {}
        self._successors: dict[int, Ints] = {}
        self._array_bytes = self._reported_bytes = 0

    def shortest(self, state: int) -> Rope | None:
        """A shortest text that completes a state, or None if it is out of reach."""
        text = self._ignoring_vetoes(state)
        if state not in self._may_be_vetoed:
            return text
        if state not in self._past_vetoes:
            self._past_vetoes[state] = self._search_past_vetoes(state)
        return self._past_vetoes[state]

    def spell(self, text: Rope) -> Plan | None:
        """The fewest tokens that spell a text, or None if none do."""
        plan = Plan(self._pieces, self._first_chunk(text) if text else _END)
        return plan if len(plan) < UNBOUNDED else None

    def bytes_fit(self, count: int, budget: int) -> bool:
        """Whether any text of so many bytes surely fits, with no need to spell it."""
        return count <= budget and self._spells_every_byte

    def tokens_over_budget(
        self, state: int, budget: int, reserve: Callable[[int], int]
    ) -> Flags | None:
        """The tokens after which the text cannot end within the budget, or None if there are none.

        `reserve` gives the margin, in tokens, to add to a state's plan.
        """
        targets = None
        if state not in self._successors:
            targets = self._targets(state)
            self._successors[state] = np.unique(targets[targets != DEAD])
            self._array_bytes += _ARRAY_BYTES + self._successors[state].nbytes
        successors = self._successors[state].tolist()
        too_far = [to for to in successors if not self._ends_within(to, budget - reserve(to))]
        if not too_far:
            return None
        return np.isin(self._targets(state) if targets is None else targets, too_far)

    def growth(self) -> int:
        """The bytes of memory taken since the last call."""
        ropes = len(self._by_item) + len(self._by_set) + len(self._past_vetoes)
        size = _ROPE_BYTES * ropes + _SUFFIX_BYTES * len(self._spelled) + self._array_bytes
        before, self._reported_bytes = self._reported_bytes, size
        return size - before

    def _ends_within(self, state: int, budget: int) -> bool:
        if (text := self.shortest(state)) is None:
            return False
        if self.bytes_fit(len(text), budget):
            return True
        plan = self.spell(text)
        return plan is not None and len(plan) <= budget

    def _targets(self, state: int) -> Ints:
        """The state that each token leads to."""
        targets = np.full(len(self._pieces), DEAD, np.int32)
        mask = np.empty_like(self._lexicon.plain_masks[0])
        self._automaton.fill_mask(self._lexicon, state, mask, targets)
        return targets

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

    def _first_chunk(self, text: Rope) -> _Chunk:
        """The fewest tokens from a byte on depend only on what follows it.

        So a text is spelled from its end, and texts that end alike share that work.
        """
        spelled = self._spelled
        pending = [(text, _END)]  # A rope can be deeper than Python's stack.
        while (text, _END) not in spelled:
            rope, rest = pending[-1]
            if not isinstance(rope, Concat):
                spelled[pending.pop()] = self._new_chunk(rope, rest)
            elif (tail := spelled.get((rope.tail, rest))) is None:
                pending.append((rope.tail, rest))
            elif (head := spelled.get((rope.head, tail))) is None:
                pending.append((rope.head, tail))
            else:
                spelled[pending.pop()] = head
        return spelled[text, _END]

    def _new_chunk(self, own: bytes, rest: _Chunk) -> _Chunk:
        reach = self._automaton.lookahead
        text = own + rest.text[:reach]
        counts = np.full(len(text) + 1, UNBOUNDED, np.int32)
        counts[len(own) :] = rest.counts[: reach + 1]
        first_tokens = np.empty(len(own), np.int32)
        _fewest_tokens.call(self._lexicon.everything, text, counts, first_tokens)
        self._array_bytes += _CHUNK_BYTES + len(text) + counts.nbytes + first_tokens.nbytes
        return _Chunk(text, counts, first_tokens, rest)


@dataclass(eq=False, slots=True, repr=False)
class _Chunk:
    """The start of a text. `text` and `counts` run on into `rest`, as far as a token can reach."""

    text: bytes
    counts: Ints  # The fewest tokens from each byte to the end of the whole text.
    first_tokens: Ints  # The first of those, for each of the chunk's own bytes.
    rest: _Chunk | None


_END = _Chunk(b"", np.zeros(1, np.int32), np.empty(0, np.int32), None)


class Plan:
    """A sequence of tokens. Its length, its first token and the rest take constant time."""

    __slots__ = ("_chunk", "_length", "_offset", "_pieces")

    def __init__(self, pieces: Sequence[bytes] = (), chunk: _Chunk = _END, offset: int = 0) -> None:
        while chunk.rest and offset >= len(chunk.first_tokens):
            chunk, offset = chunk.rest, offset - len(chunk.first_tokens)
        self._pieces, self._chunk, self._offset = pieces, chunk, offset
        self._length: int = chunk.counts.item(offset)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        plan = self
        while plan:
            yield plan.first
            plan = plan.rest

    @property
    def first(self) -> int:
        return int(self._chunk.first_tokens.item(self._offset))

    @property
    def rest(self) -> Plan:
        return Plan(self._pieces, self._chunk, self._offset + len(self._pieces[self.first]))
