"""`Matcher`: one generation's cursor in a constraint."""

from __future__ import annotations

import copy
import operator
from collections import deque

import numpy as np
from numpy.typing import NDArray

from llamarail._engine.automaton import START
from llamarail._engine.index import NEEDS_MEMORY, Epoch, Index
from llamarail._engine.masks import tokens_in
from llamarail._engine.memory.walker import Cursor, Scanners, Walker, is_at_risk, scan
from llamarail._engine.tokens import FIRST_UNUSED_BYTE
from llamarail_jit.dfa import DEAD, Mask

_INT32 = np.dtype(np.int32)
_NO_BITMASK = object()
_FINISHED = -1
_MAX_FORCED_BYTES = 65_536
# A longer rollback replays the text. The history is capped because scanners can hold long texts.
_MAX_HISTORY = 1024


class Matcher:
    """Follows one text token by token. Get one from `Constraint.matcher`.

    Use a matcher in one thread at a time. Any number of them may share a constraint.
    """

    def __init__(self, index: Index) -> None:
        self._index = index
        # The checks on a bitmask cost as much as filling it, so the last one is remembered.
        self._last_checked: tuple[object, int, Mask] = _NO_BITMASK, 0, np.empty(0, np.uint32)
        self.reset()

    def reset(self) -> None:
        """Go back to the start of the text."""
        with self._index.lock:
            self._epoch = self._index.epoch()
        self._state = START
        self._tokens: list[int] = []
        self._scanners: Scanners = ()
        # The last recheck, as (state's mask, state, scanners, result). Most tokens inside a string
        # change none of these.
        self._rechecked: tuple[Mask, int, Scanners, Mask] | None = None
        # The state and scanners before each recent token. A new epoch clears it.
        self._history: deque[tuple[int, Scanners]] = deque(maxlen=_MAX_HISTORY)

    @property
    def is_accepting(self) -> bool:
        """Whether the text so far is a complete match."""
        if self._state == _FINISHED:
            return True
        with self._index.lock:
            return self._current().automaton.accepts(self._state)

    @property
    def is_finished(self) -> bool:
        """Whether an end token has been accepted. Only end tokens are allowed after one."""
        return self._state == _FINISHED

    def fill_next_token_bitmask(self, bitmask: NDArray[np.int32], row: int = 0) -> None:
        """Write the allowed tokens into one row of an int32 array of shape (rows, ⌈V/32⌉)."""
        last_bitmask, last_row, target = self._last_checked
        if bitmask is not last_bitmask or row is not last_row:
            target = self._checked_row(bitmask, row)
            self._last_checked = bitmask, row, target
        mask = self._epoch.masks.get(self._state)
        target[...] = self._mask() if mask is None or self._scanners else mask

    def allowed_tokens(self) -> list[int]:
        """The ids of the tokens that may come next, in ascending order."""
        allowed: list[int] = tokens_in(self._mask()).tolist()
        return allowed

    def accept_token(self, token_id: int) -> bool:
        """Move past a token if it is allowed, and say whether it was."""
        token_id = operator.index(token_id)
        target, scanners = self._epoch.moves.get((self._state, token_id)), self._scanners
        if target is None or target == NEEDS_MEMORY or scanners:
            target, scanners = self._find_move(token_id, target)
        if target == DEAD:
            return False
        self._history.append((self._state, self._scanners))
        self._tokens.append(token_id)
        self._state, self._scanners = target, scanners
        return True

    def forced_bytes(self) -> bytes:
        """The bytes that every way of going on starts with. They may end inside a character."""
        if self._state == _FINISHED:
            return b""
        forced = bytearray()
        with self._index.lock:
            automaton, state = self._current().automaton, self._state
            while len(forced) < _MAX_FORCED_BYTES and not automaton.accepts(state):
                moves = automaton.moves(state)
                if len(moves) != 1 or min(moves) >= FIRST_UNUSED_BYTE:
                    break
                ((byte, state),) = moves.items()
                forced.append(byte)
        return bytes(forced)

    def rollback(self, n: int = 1) -> None:
        """Undo the last `n` accepted tokens."""
        if not 0 <= operator.index(n) <= len(self._tokens):
            raise ValueError(f"cannot roll back {n} of {len(self._tokens)} tokens")
        kept = self._tokens
        del kept[len(kept) - n :]  # In place, as a closer's walker looks back through this list.
        if n > len(self._history):
            self.reset()
            for token in kept:
                self.accept_token(token)
        else:
            for _ in range(n):
                self._state, self._scanners = self._history.pop()

    def fork(self) -> Matcher:
        """An independent matcher at the same place, with the same history."""
        forked = copy.copy(self)
        forked._tokens, forked._history = self._tokens.copy(), self._history.copy()
        return forked

    def _checked_row(self, bitmask: NDArray[np.int32], row: int) -> Mask:
        shape = self._index.cache.end_mask.shape
        if not isinstance(bitmask, np.ndarray) or bitmask.dtype != _INT32:
            raise TypeError("the bitmask must be a NumPy array of int32")
        if bitmask.shape[1:] != shape:
            raise ValueError(f"the bitmask needs shape (rows, {shape[0]}), not {bitmask.shape}")
        if not 0 <= operator.index(row) < len(bitmask):
            raise ValueError(f"row {row} is outside the bitmask's {len(bitmask)} rows")
        target: Mask = np.asarray(bitmask)[operator.index(row)].view(np.uint32)
        return target

    def _mask(self) -> Mask:
        mask, scanners = self._epoch.masks.get(self._state), self._scanners
        if mask is not None and not scanners:
            return mask
        index = self._index
        if self._state == _FINISHED:
            return index.cache.end_mask
        with index.lock:
            epoch = self._current()
            state, memory = self._state, index.program.memory
            if (mask := epoch.state_masks.get(state)) is None:
                mask = epoch.find_mask(state)
            if not memory or (not scanners and state in epoch.masks):
                return mask
            last = self._rechecked
            if last and last[0] is mask and last[1] == state and last[2] == scanners:
                return last[3]
            walker = self._walker(epoch)
            narrowed = epoch.rechecker(walker).narrow(Cursor(state, scanners), mask)
            self._rechecked = None if walker.has_looked_back else (mask, state, scanners, narrowed)
            epoch.charge(0)
            return narrowed

    def _find_move(self, token: int, target: int | None) -> tuple[int, Scanners]:
        """The state and scanners after a token. `target` is its entry in `moves`, if any."""
        cache, scanners = self._index.cache, self._scanners
        if not 0 <= token < len(cache.pieces):
            raise ValueError(f"token {token} is outside the vocabulary of {len(cache.pieces)}")
        if not scanners and self._state in self._epoch.plain_loops and cache.is_plain_ascii[token]:
            return self._state, ()
        piece = cache.pieces[token]
        if not piece or self._state == _FINISHED:
            return _FINISHED if token in cache.end_tokens and self.is_accepting else DEAD, ()
        with self._index.lock:
            if self._epoch.is_retired:
                target = self._current().find_move(self._state, token)
            elif target is None:
                target = self._epoch.find_move(self._state, token)
            if target != NEEDS_MEMORY:
                after = scanners and scan(scanners, piece)
                if not after or target == DEAD or not is_at_risk(after):
                    return target, after
                if self._epoch.automaton.has_room_to_differ(target):
                    return target, after
            cursor = self._walker(self._epoch).step(Cursor(self._state, scanners), piece)
            self._epoch.charge(0)
            return (cursor.state, cursor.scanners) if cursor else (DEAD, ())

    def _walker(self, epoch: Epoch) -> Walker:
        pieces, tokens = self._index.cache.pieces, self._tokens
        return Walker(epoch.automaton, lambda: map(pieces.__getitem__, reversed(tokens)))

    def _current(self) -> Epoch:
        """The epoch in use, after carrying the state over to it. It needs the index's lock."""
        old = self._epoch
        if old.is_retired and self._state != _FINISHED:
            new = self._index.epoch()
            self._state = new.automaton.adopt(old.automaton, self._state)
            self._epoch = new
            self._history.clear()
        return self._epoch


def position_of(matcher: Matcher) -> tuple[Index, Epoch, Walker, Cursor]:
    """Where a matcher stands. Hold the index's lock to use the epoch or the walker."""
    with matcher._index.lock:
        epoch = matcher._current()
    cursor = Cursor(matcher._state, matcher._scanners)
    return matcher._index, epoch, matcher._walker(epoch), cursor


# A matcher's mask without a copy, so it must not be changed. An alias spares each token a call.
mask_of = Matcher._mask
