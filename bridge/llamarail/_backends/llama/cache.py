"""Remembers what a context has read, so that a prefix is evaluated once and stored once."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from llamarail._backends.llama.native import Context

Tokens: TypeAlias = "array[int]"

# A shorter prefix is not worth caching, as it is quick to evaluate again.
WORTH_KEEPING = 16
# How many prefixes stay warm beside the sequences that run.
SPARE_PREFIXES = 4
# The token of an image's cell that takes no position. `vision.py` has an example.
NO_POSITION = -1


def position_after(tokens: Tokens, length: int) -> int:
    """The position that follows the first so many tokens."""
    return length - int(np.count_nonzero(np.frombuffer(tokens, np.intc)[:length] == NO_POSITION))


def next_image(tokens: Tokens, start: int = 0) -> int:
    """Where the next tile of an image starts, or else the end."""
    is_image = np.frombuffer(tokens, np.intc)[start:] < 0
    return start + int(is_image.argmax()) if is_image.any() else len(tokens)


def shared_length(first: Tokens, second: Tokens) -> int:
    """How many tokens two sequences start with in common."""
    length = min(len(first), len(second))
    differs = np.frombuffer(first, np.intc, length) != np.frombuffer(second, np.intc, length)
    return int(differs.argmax()) if differs.any() else length


def distinct_length(sequences: Iterable[Tokens]) -> int:
    """The room that sequences take if each common prefix is stored once."""
    ordered = sorted(sequences, key=bytes)
    return sum(map(len, ordered)) - sum(shared_length(*pair) for pair in pairwise(ordered))


@dataclass(eq=False)
class Slot:
    """One of the context's sequences."""

    id: int
    tokens: Tokens = field(default_factory=lambda: array("i"))
    # How many of the tokens later prompts are likely to start with.
    prefix_length: int = 0
    is_busy: bool = False
    # A snapshot is only ever copied, since a model that cannot rewind could not return to it.
    is_snapshot: bool = False


@dataclass(eq=False)
class _Saved:
    """A sequence that was moved to ordinary memory, as its context has no other slot."""

    tokens: Tokens
    state: Any
    earliest_cut: int


class PrefixCache:
    def __init__(self, context: Context) -> None:
        self.context = context
        # Both lists start with what was least recently used.
        self.slots = [Slot(number) for number in range(context.sequences)]
        self._saved: list[_Saved] = []

    @property
    def needs_snapshots(self) -> bool:
        """Whether a prefix must be copied when it is reached, as the model cannot rewind to it."""
        return self.context.is_recurrent or self.context.window > 0

    def cached_length(self, tokens: Tokens) -> int:
        return max(self._reusable(holder, tokens) for holder in self._holders)

    def acquire(self, tokens: Tokens, prefix_length: int) -> Slot:
        """An idle slot, made to hold as much of the start of `tokens` as is cached anywhere."""
        slot = self._slot_to_overwrite(tokens)
        source = max([slot, *self._holders], key=lambda holder: self._reusable(holder, tokens))
        length = self._reusable(source, tokens)
        if source is not slot:
            self._touch(source)
        if len(self.slots) == 1 and not self._keeps_prefix(slot, tokens):
            self._save(slot)
        if source is not slot:
            self._fill(slot, source)
        self.cut(slot, length)
        slot.prefix_length = 0 if self.needs_snapshots else prefix_length
        slot.is_busy, slot.is_snapshot = True, False
        return slot

    def release(self, slot: Slot) -> None:
        """The slot keeps its tokens until the room is needed."""
        slot.is_busy = False
        self._touch(slot)

    def cut(self, slot: Slot, length: int) -> None:
        """Keep so many of a slot's tokens, or none where the model cannot rewind that far."""
        is_cut = self.context.cut(slot.id, position_after(slot.tokens, length))
        del slot.tokens[length if is_cut else 0 :]
        if not slot.tokens:
            slot.prefix_length, slot.is_snapshot = 0, False

    def snapshot(self, slot: Slot) -> None:
        """Keep what a busy slot has read so far, for later prompts to start from."""
        if len(self.slots) == 1:
            self._save(slot)
            return
        snapshots = [other for other in self.slots if other.is_snapshot]
        spare = (
            snapshots[0]
            if len(snapshots) >= SPARE_PREFIXES
            else self._slot_to_overwrite(array("i"))
        )
        self._fill(spare, slot)
        spare.is_snapshot = True
        self._touch(spare)

    def evict(self) -> bool:
        """Empty an idle slot, a snapshot last of all, and say whether there was one."""
        idle = [slot for slot in self.slots if slot.tokens and not slot.is_busy]
        if idle:
            self.cut(min(idle, key=lambda slot: slot.is_snapshot), 0)
        return bool(idle)

    def forget_saved(self) -> None:
        self._saved.clear()

    def take_over(self, other: "PrefixCache") -> None:
        """Copy in what a cache of one slot holds, as far as it fits."""
        (own,) = other.slots
        prefixes = [saved.tokens for saved in other._saved]
        if own.tokens not in prefixes:
            other._save(own)
        for saved, slot in zip(reversed(other._saved), self.slots, strict=False):
            self._fill(slot, saved)
            is_prefix = slot.tokens in prefixes
            slot.is_snapshot = is_prefix and self.needs_snapshots
            slot.prefix_length = len(slot.tokens) if is_prefix else own.prefix_length
        other.forget_saved()

    @property
    def _holders(self) -> list[Slot | _Saved]:
        return [*self.slots, *self._saved]

    def _reusable(self, holder: Slot | _Saved, tokens: Tokens) -> int:
        # The last token is always read again, for its logits.
        length = min(shared_length(holder.tokens, tokens), len(tokens) - 1)
        if isinstance(holder, _Saved):
            return length if length >= holder.earliest_cut else 0
        position = position_after(tokens, length)
        return length if length and position >= self.context.earliest_cut(holder.id) else 0

    def _keeps_prefix(self, slot: Slot, tokens: Tokens) -> bool:
        """Whether a slot's prefix would survive if these tokens took its place."""
        shared = shared_length(slot.tokens, tokens)
        return not slot.is_snapshot and shared + WORTH_KEEPING > slot.prefix_length

    def _slot_to_overwrite(self, tokens: Tokens) -> Slot:
        """The idle slot that matches best and loses no prefix, or else the least recently used."""
        idle = [slot for slot in self.slots if not slot.is_busy]
        if spare := [slot for slot in idle if self._keeps_prefix(slot, tokens)]:
            return max(spare, key=lambda slot: shared_length(slot.tokens, tokens))
        return idle[0]

    def _fill(self, slot: Slot, source: Slot | _Saved) -> None:
        self.cut(slot, 0)
        if isinstance(source, Slot):
            self.context.copy(source.id, slot.id)
        elif not self.context.load(source.state, slot.id):
            self.cut(slot, 0)
            return
        slot.tokens = source.tokens[:]

    def _save(self, slot: Slot) -> None:
        context, length = self.context, len(slot.tokens)
        # A saved state leaves out whatever the window has passed.
        cannot_rewind = context.is_recurrent or 0 < context.window <= length
        saved = _Saved(slot.tokens[:], context.save(slot.id), length if cannot_rewind else 0)
        # It replaces an older one with the same prefix, which can be cut back to it just as well.
        self._saved = [it for it in self._saved if cannot_rewind or not self._supersedes(slot, it)]
        self._saved = [*self._saved, saved][-SPARE_PREFIXES:]
        while sum(len(it.tokens) for it in self._saved) > context.size:
            del self._saved[0]

    def _supersedes(self, slot: Slot, saved: _Saved) -> bool:
        return bool(slot.prefix_length) and self._keeps_prefix(slot, saved.tokens)

    def _touch(self, holder: Slot | _Saved) -> None:
        holders: list[Any] = self.slots if isinstance(holder, Slot) else self._saved
        holders.remove(holder)
        holders.append(holder)
