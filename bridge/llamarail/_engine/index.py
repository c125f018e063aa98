"""The token index: each visited state's bitmask, under one memory cap for each vocabulary.

The cap is not for each constraint, since a program may hold thousands of those.
"""

from contextlib import suppress
from functools import cached_property
from threading import Lock
from weakref import WeakKeyDictionary, ref

import numpy as np

from llamarail._engine.automaton import MAX_TABLE_BYTES, START, Automaton
from llamarail._engine.endings import Endings
from llamarail._engine.lexicon import (
    build_lexicon,
    plain_ascii_tokens,
    spells_every_byte,
    writable_characters,
)
from llamarail._engine.lowering import lower
from llamarail._engine.masks import allowed_among, pack
from llamarail._engine.memory.rechecks import CommaFilter, Rechecker
from llamarail._engine.memory.suspects import Suspects
from llamarail._engine.memory.walker import Walker
from llamarail._engine.planner import Planner
from llamarail._engine.vocabulary import Vocabulary, cache_bytes_of
from llamarail._errors import ConstraintError
from llamarail._grammar import charset
from llamarail._grammar.limits import LimitError, bounded_work
from llamarail._grammar.nodes import NOTHING, Expr
from llamarail._grammar.rewrite import restrict
from llamarail_jit.dfa import DEAD, Mask

# In `Epoch.moves`: the token raises an event, so where it leads depends on the matcher's memory.
NEEDS_MEMORY = -2
_ENTRY_BYTES = 128  # What one remembered move or shared mask costs in a dict.


class EmptyMaskError(ConstraintError):
    """The text can go on, but not with any token of the vocabulary."""


class MaskCache:
    """What the indexes of one vocabulary share: its lexicon, and the cap on their memory."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.pieces = vocabulary.pieces
        self.end_tokens = vocabulary.eos_ids
        self.capacity = cache_bytes_of(vocabulary)
        self.lexicon = build_lexicon(self.pieces, self.end_tokens)
        self.writable = writable_characters(self.lexicon)
        self.spells_every_byte = spells_every_byte(self.lexicon)
        self.is_plain_ascii = plain_ascii_tokens(self.pieces, self.lexicon)
        self.lookahead = max(map(len, self.pieces)) + 1
        self.end_mask = pack(np.isin(np.arange(len(self.pieces)), self.end_tokens))
        self.indexes: WeakKeyDictionary[Expr, Index] = WeakKeyDictionary()
        # An upper bound on the bytes in use, as it does not fall when a constraint is dropped.
        self.estimate = 0
        self._epochs: WeakKeyDictionary[Epoch, None] = WeakKeyDictionary()  # By age.
        self._lock = Lock()

    @cached_property
    def suspects(self) -> Suspects:
        return Suspects(self.pieces)

    def add(self, epoch: "Epoch") -> None:
        """Count a new epoch against the cap."""
        with self._lock:
            self._epochs[epoch] = None

    def make_room(self) -> None:
        """Retire the oldest epochs until a quarter of the cap is free."""
        with self._lock:
            living = list(self._epochs)
            self.estimate = sum(epoch.size for epoch in living)
            for epoch in living:
                if self.estimate <= self.capacity * 3 // 4:
                    break
                self.estimate -= epoch.size
                del self._epochs[epoch]
                epoch.retire()


class Epoch:
    """One automaton, with the masks, moves and plans found in it since the cache last dropped it.

    Readers look in `masks` and `moves` without a lock. Retiring empties both, so a matcher soon
    misses, and then carries its state over to the index's next epoch.

    `state_masks` holds each state's mask, ignoring repeats. `masks` holds those of them that need
    no recheck while the matcher remembers no value.
    """

    def __init__(self, index: "Index") -> None:
        self.automaton = Automaton(index.program, index.cache.lookahead)
        self.masks: dict[int, Mask] = {}
        self.moves: dict[tuple[int, int], int] = {}
        # The states that no plain token leaves, as in a free string. `moves` omits those tokens.
        self.plain_loops: set[int] = set()
        # The tokens that could write a repeat with nothing remembered. Few vocabularies have any
        # for keys, and then a state's own mask is always final.
        self._suspects = None
        if memory := index.program.memory:
            suspects = index.cache.suspects
            found = suspects.past_first_value if memory.can_run_out else suspects.into_second_key
            self._suspects = found if found.size else None
        self.state_masks = self.masks if self._suspects is None else {}
        self._memory = memory
        self._commas: CommaFilter | None = None
        self.is_retired = False
        self.size = 0
        self._table_bytes = 0
        self._planner: Planner | None = None
        self._cache = index.cache
        self._index = ref(index)
        index.cache.add(self)

    def find_mask(self, state: int) -> Mask:
        """The state's own mask, which ignores repeats."""
        automaton, cache = self.automaton, self._cache
        view = automaton.view(state)
        mask = self.state_masks.get(view)
        added = _ENTRY_BYTES
        if mask is None:
            mask = np.empty(len(cache.end_mask), np.uint32)
            if not automaton.fill_mask(cache.lexicon, view, mask):
                raise EmptyMaskError("no token of this vocabulary can continue the text")
            added += mask.nbytes
        self.state_masks[state] = self.state_masks[view] = mask
        if self._suspects is not None and all(
            self.find_move(state, token) != NEEDS_MEMORY
            for token in allowed_among(mask, self._suspects).tolist()
        ):
            self.masks[state] = mask
        self.charge(added)
        return mask

    def find_move(self, state: int, token: int) -> int:
        """Find and cache the state after a token, which may be `DEAD` or `NEEDS_MEMORY`."""
        piece = self._cache.pieces[token]
        target, read, events = self.automaton.advance_to_event(state, piece)
        target = NEEDS_MEMORY if events else target if piece and read == len(piece) else DEAD
        if target == state and self.automaton.is_plain_loop(state):
            self.plain_loops.add(state)
        self.moves[state, token] = target
        self.charge(_ENTRY_BYTES)
        return target

    def rechecker(self, walker: Walker) -> Rechecker:
        assert self._memory
        suspects = self._cache.suspects
        commas = self._commas = self._commas or CommaFilter(self.automaton, suspects)
        if added := commas.growth:
            commas.growth = 0
            self.charge(added)
        return Rechecker(walker, suspects, self._memory, commas)

    def planner(self, endings: Endings) -> Planner:
        """The planner that all closers share. They `charge` for what it grows by.

        It needs no lock: if two threads race, each gets a planner that works.
        """
        planner, cache = self._planner, self._cache
        if planner is None:
            planner = self._planner = Planner(
                self.automaton, endings, cache.pieces, cache.lexicon, cache.spells_every_byte
            )
        return planner

    def charge(self, added: int) -> None:
        """Account for `added` bytes, and for whatever the automaton has grown by."""
        cache, table_bytes = self._cache, self.automaton.size
        if table_bytes != self._table_bytes:
            added += table_bytes - self._table_bytes
            self._table_bytes = table_bytes
            if table_bytes > MAX_TABLE_BYTES // 2:
                self.retire()
        self.size += added
        cache.estimate += added
        if cache.estimate > cache.capacity:
            cache.make_room()

    def retire(self) -> None:
        self.is_retired = True
        self.masks.clear()
        self.state_masks.clear()
        self.moves.clear()
        self._commas = None
        self._planner = None
        if (index := self._index()) and index.current is self:
            index.current = None


class Index:
    """One grammar over one vocabulary. Hold `lock` to use an epoch's automaton."""

    def __init__(self, grammar: Expr, cache: MaskCache) -> None:
        with bounded_work():
            if cache.writable != charset.ANY:
                grammar = restrict(grammar, cache.writable)
            if grammar is NOTHING:
                raise ConstraintError("every text that matches needs a byte that no token holds")
            self.program = lower(grammar)
        self.cache = cache
        self.lock = Lock()
        self.current: Epoch | None = None

    @cached_property
    def endings(self) -> Endings:
        """The program's endings, found on first use, as only closing needs them."""
        return Endings(self.program)

    def epoch(self) -> Epoch:
        """The epoch in use, which starts afresh after the last one was retired."""
        epoch = self.current
        if epoch is None or epoch.is_retired:
            epoch = self.current = Epoch(self)
        return epoch

    def precompute(self) -> None:
        """Find the mask of every reachable state, unless they pass the cache's cap."""
        with self.lock:
            epoch = self.epoch()
            states = [START]
            seen = {START}
            for state in states:
                with suppress(EmptyMaskError):  # Tokens may only ever pass through this state.
                    epoch.find_mask(state)
                if epoch.is_retired:
                    raise LimitError.past(self.cache.capacity, "bytes of cached masks")
                fresh = set(epoch.automaton.moves(state).values()) - seen
                seen |= fresh
                states += fresh


_caches: WeakKeyDictionary[Vocabulary, MaskCache] = WeakKeyDictionary()
_caches_lock = Lock()


def index_for(grammar: Expr, vocabulary: Vocabulary) -> Index:
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(f"expected a Vocabulary, not {type(vocabulary).__name__}")
    with _caches_lock:
        cache = _caches.get(vocabulary) or _caches.setdefault(vocabulary, MaskCache(vocabulary))
    return cache.indexes.get(grammar) or cache.indexes.setdefault(grammar, Index(grammar, cache))
