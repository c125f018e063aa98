"""The token index: each visited state's bitmask, under one memory cap for each vocabulary."""

from contextlib import suppress
from threading import Lock
from weakref import WeakKeyDictionary, ref

import numpy as np

from llamarail._engine.automaton import MAX_TABLE_BYTES, START, Automaton
from llamarail._engine.endings import Endings
from llamarail._engine.lexicon import build_lexicon, pack, spells_every_byte, writable_characters
from llamarail._engine.lowering import lower
from llamarail._engine.planner import Planner
from llamarail._engine.vocabulary import Vocabulary
from llamarail._errors import ConstraintError
from llamarail._grammar import charset
from llamarail._grammar.limits import LimitError, bounded_work
from llamarail._grammar.nodes import NOTHING, Expr
from llamarail._grammar.rewrite import restrict
from llamarail_jit.dfa import DEAD, Mask

_ENTRY_BYTES = 128  # What one remembered move or shared mask costs in a dict.


class EmptyMaskError(ConstraintError):
    """The text can go on, but not with any token of the vocabulary."""


class Shelf:
    """What the indexes of one vocabulary share: its lexicon, and the cap on their memory."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.pieces = vocabulary.pieces
        self.end_tokens = vocabulary.eos_ids
        self.capacity = vocabulary._cache_bytes
        self.lexicon = build_lexicon(self.pieces, self.end_tokens)
        self.writable = writable_characters(self.lexicon)
        self.spells_every_byte = spells_every_byte(self.lexicon)
        self.lookahead = max(map(len, self.pieces)) + 1
        self.end_mask = pack(np.isin(np.arange(len(self.pieces)), self.end_tokens))
        self.indexes: WeakKeyDictionary[Expr, Index] = WeakKeyDictionary()
        # The bytes in use, or more: it does not notice when a constraint is dropped.
        self.estimate = 0
        self._generations: WeakKeyDictionary[Generation, None] = WeakKeyDictionary()  # By age.
        self._lock = Lock()

    def add(self, generation: "Generation") -> None:
        """Count a new generation against the cap."""
        with self._lock:
            self._generations[generation] = None

    def make_room(self) -> None:
        """Retire the oldest generations until a quarter of the cap is free."""
        with self._lock:
            living = list(self._generations)
            self.estimate = sum(generation.size for generation in living)
            for generation in living:
                if self.estimate <= self.capacity * 3 // 4:
                    break
                self.estimate -= generation.size
                del self._generations[generation]
                generation.retire()


class Generation:
    """One automaton, with the masks, moves and plans found in it so far.

    Readers look in `masks` and `moves` without a lock. Retiring empties both, so a matcher soon
    misses, and then carries its state over to the index's next generation.
    """

    def __init__(self, index: "Index") -> None:
        self.automaton = Automaton(index.program, index.shelf.lookahead)
        self.masks: dict[int, Mask] = {}
        self.moves: dict[tuple[int, int], int] = {}
        self.is_retired = False
        self.size = 0
        self._table_bytes = 0
        self._planner: Planner | None = None
        self._shelf = index.shelf
        self._index = ref(index)
        index.shelf.add(self)

    def find_mask(self, state: int) -> Mask:
        automaton, shelf = self.automaton, self._shelf
        view = automaton.view(state) if automaton.clamps_counts else state
        mask = self.masks.get(view)
        added = _ENTRY_BYTES
        if mask is None:
            mask = np.empty(len(shelf.end_mask), np.uint32)
            if not automaton.fill_mask(shelf.lexicon, view, mask):
                raise EmptyMaskError("no token of this vocabulary can continue the text")
            added += mask.nbytes
        self.masks[state] = self.masks[view] = mask
        self.charge(added)
        return mask

    def find_move(self, state: int, token: int) -> int:
        piece = self._shelf.pieces[token]
        target, read = self.automaton.advance(state, piece)
        self.moves[state, token] = target = target if piece and read == len(piece) else DEAD
        self.charge(_ENTRY_BYTES)
        return target

    def planner(self, endings: Endings) -> Planner:
        """The planner that all closers share. They `charge` for what it grows by."""
        planner, shelf = self._planner, self._shelf
        if planner is None:
            planner = self._planner = Planner(
                self.automaton, endings, shelf.pieces, shelf.lexicon, shelf.spells_every_byte
            )
        return planner

    def charge(self, added: int) -> None:
        """Account for `added` bytes, and for whatever the automaton has grown by."""
        shelf, table_bytes = self._shelf, self.automaton.size
        if table_bytes != self._table_bytes:
            added += table_bytes - self._table_bytes
            self._table_bytes = table_bytes
            if table_bytes > MAX_TABLE_BYTES // 2:
                self.retire()
        self.size += added
        shelf.estimate += added
        if shelf.estimate > shelf.capacity:
            shelf.make_room()

    def retire(self) -> None:
        self.is_retired = True
        self.masks.clear()
        self.moves.clear()
        self._planner = None
        if (index := self._index()) and index.current is self:
            index.current = None


class Index:
    """One grammar over one vocabulary. Hold `lock` to use a generation's automaton."""

    def __init__(self, grammar: Expr, shelf: Shelf) -> None:
        with bounded_work():
            if shelf.writable != charset.ANY:
                grammar = restrict(grammar, shelf.writable)
            if grammar is NOTHING:
                raise ConstraintError("every text that matches needs a byte that no token holds")
            self.program = lower(grammar)
        self.shelf = shelf
        self.lock = Lock()
        self.current: Generation | None = None
        self._endings: Endings | None = None

    def endings(self) -> Endings:
        """They are found on first use, as only closing needs them."""
        if self._endings is None:
            self._endings = Endings(self.program)
        return self._endings

    def generation(self) -> Generation:
        """The generation in use, which starts afresh after the last one was retired."""
        generation = self.current
        if generation is None or generation.is_retired:
            generation = self.current = Generation(self)
        return generation

    def precompute(self) -> None:
        with self.lock:
            generation = self.generation()
            states = [START]
            seen = {START}
            for state in states:
                with suppress(EmptyMaskError):  # Tokens may only ever pass through this state.
                    generation.find_mask(state)
                if generation.is_retired:
                    raise LimitError.past(self.shelf.capacity, "bytes of cached masks")
                fresh = set(generation.automaton.moves(state).values()) - seen
                seen |= fresh
                states += fresh


_shelves: WeakKeyDictionary[Vocabulary, Shelf] = WeakKeyDictionary()
_shelves_lock = Lock()


def index_for(grammar: Expr, vocabulary: Vocabulary) -> Index:
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(f"expected a Vocabulary, not {type(vocabulary).__name__}")
    with _shelves_lock:
        shelf = _shelves.get(vocabulary) or _shelves.setdefault(vocabulary, Shelf(vocabulary))
    return shelf.indexes.get(grammar) or shelf.indexes.setdefault(grammar, Index(grammar, shelf))
