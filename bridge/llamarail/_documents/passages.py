"""Cuts a text into passages that end where its sentences do."""

import re
from collections.abc import Iterator

from llamarail._quote import Span

# In characters. A small model misses items in a longer passage, and makes some up in a shorter one.
FOR_LISTS = 1000
# A field is asked of its two best passages at once.
FOR_FIELDS = 500
# A text up to this long costs less whole than in its passages.
WHOLE = 2000

# Places to cut, from the best to the worst: the end of a paragraph or a sentence, of a line, of a
# clause, and of a word. A full stop after a short capitalised word, as in "Dr. Lee", ends nothing.
_ENDS = [
    re.compile(pattern)
    for pattern in (
        r"\n\s*\n\s*|(?:(?<!\b\w)(?<!\b[A-Z]\w)(?<!\b[A-Z]\w\w)\.|[!?])[\"'”’)]*\s+(?![\sa-z])"
        r"|[。！？।؟]\s*",
        r"\n\s*",
        r"[;:,]\s+|[，；、]",
        r"\s+",
        r"\W",
    )
]
_TRIMMED = re.compile(r"\S(?:.*\S)?", re.DOTALL)


def passages(text: str, size: int, within: Span | None = None) -> Iterator[Span]:
    """Spans of at most `size` characters that cover the text, but for white space.

    Each starts a little before the last one ends, so that what stands on a border is whole in one.
    """
    start, stop = within or (0, len(text))
    while start < stop:
        is_last = stop - start <= size
        end = stop if is_last else _cuts(text, start + size // 2, start + size)[-1]
        if words := _TRIMMED.search(text, start, end):
            yield words.span()
        start = stop if is_last else _cuts(text, end - size // 4, end - 1)[0]


def _cuts(text: str, low: int, high: int) -> list[int]:
    """The places of the best kind between two offsets, or else the offsets themselves."""
    for pattern in _ENDS:
        # One more character is read, so that a match cannot look complete only for being cut off.
        ends = (found.end() for found in pattern.finditer(text, low, high + 1))
        if cuts := [end for end in ends if end <= high]:
            return cuts
    return [low, high]
