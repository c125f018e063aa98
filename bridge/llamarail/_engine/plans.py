"""Spells texts in the fewest tokens.

The fewest tokens from a byte on depend only on what follows it. So a text is spelled from its end,
a chunk at a time, and texts that end alike share that work.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from llamarail._engine.rope import Concat, Rope
from llamarail_jit.compiler import Direct
from llamarail_jit.dfa import UNBOUNDED, Ints, Trie
from llamarail_jit.tokens import fewest_tokens

_ENTRY_BYTES = 128  # What one remembered suffix costs in a dict.
_CHUNK_OVERHEAD_BYTES = 384

_fewest_tokens = Direct(fewest_tokens)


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


class Speller:
    """`lookahead` is at least the length of the longest piece."""

    def __init__(self, pieces: Sequence[bytes], trie: Trie, lookahead: int) -> None:
        self._pieces = pieces
        self._trie = trie
        self._lookahead = lookahead
        # A text, with the chunk that follows it -> the chunk that starts the two together.
        self._spelled: dict[tuple[Rope, _Chunk], _Chunk] = {}
        self._chunk_bytes = 0

    @property
    def size(self) -> int:
        return self._chunk_bytes + _ENTRY_BYTES * len(self._spelled)

    def spell(self, text: Rope) -> Plan | None:
        """The fewest tokens that spell a text, or None if none do."""
        plan = Plan(self._pieces, self._first_chunk(text) if text else _END)
        return plan if len(plan) < UNBOUNDED else None

    def _first_chunk(self, text: Rope) -> _Chunk:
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
        text = own + rest.text[: self._lookahead]
        counts = np.full(len(text) + 1, UNBOUNDED, np.int32)
        counts[len(own) :] = rest.counts[: self._lookahead + 1]
        first_tokens = np.empty(len(own), np.int32)
        _fewest_tokens.call(self._trie, text, counts, first_tokens)
        self._chunk_bytes += _CHUNK_OVERHEAD_BYTES + len(text) + counts.nbytes + first_tokens.nbytes
        return _Chunk(text, counts, first_tokens, rest)
