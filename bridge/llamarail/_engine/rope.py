"""Immutable texts that share their ends, so that one more costs only what is new in it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

CHUNK_BYTES = 32


@dataclass(eq=False, slots=True, repr=False)
class Concat:
    head: Rope
    tail: Rope
    length: int

    def __len__(self) -> int:
        return self.length


Rope: TypeAlias = bytes | Concat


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


def prepend(head: Rope, tail: Rope) -> Rope:
    """The same text as `concat` gives, with short pieces merged into one chunk."""
    first, rest = (tail.head, tail.tail) if isinstance(tail, Concat) else (tail, b"")
    if (
        isinstance(head, bytes)
        and isinstance(first, bytes)
        and 0 < len(head) <= CHUNK_BYTES - len(first)
    ):
        return concat(head + first, rest)
    return concat(head, tail)
