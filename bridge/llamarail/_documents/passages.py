"""Cuts a text into passages that end at sentences, and ranks them for a field with BM25."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from llamarail._compiled import Compiled
from llamarail._documents.parts import Part
from llamarail._grounding.source import Source
from llamarail._quote import Span
from llamarail._schema.outline import words_about
from llamarail._schema.quotes import ANY_KIND, kind_of

# The weight of each term.
Query = dict[str, float]

# In characters. A small model misses items in a longer passage, and makes some up in a shorter one:
# on the names in seven novels, 500 gave an F1 of 0.63, and 1,000 gave 0.80.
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

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# A word, or in a script with no spaces each pair of characters.
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W\d_{_UNSPACED}]{{2,}})")
# Words that start alike count as one, as "governing" and "governed" do, in any language.
_STEM = 5
_KEY_WEIGHT, _KIND_WEIGHT = 2.0, 2.0
# BM25's k1.
_SATURATION = 1.2
# A document says first what it is, by whom and of when. This share of the best score goes to its
# first passage, half as much to the second, and so on.
_LEAD = 0.5
# Marks the term of a passage that spells a value of some kind, such as a date.
_KIND = "#"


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


def query_for(
    part: Part, constraint: Compiled[Any], instruction: str | None, examples: Sequence[str]
) -> Query:
    """`examples` are the passages in which other documents have the value."""
    if constraint.document:
        keys, notes = words_about(constraint.document(), part.keys)
    else:
        keys, notes = [], list(constraint.options)
    if not part.keys:  # Then nothing else may say what is wanted.
        notes.append(instruction or "")
    names = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join(keys))
    query = dict.fromkeys(_terms(" ".join(notes)), 1.0) | dict.fromkeys(_terms(names), _KEY_WEIGHT)
    for term, count in Counter(it for text in examples for it in set(_terms(text))).items():
        query[term] = query.get(term, 0) + (count / (len(examples) + 1)) ** 2
    kinds = set(map(kind_of, part.filled)) - {"", ANY_KIND}
    return query | {_KIND + kind: _KIND_WEIGHT for kind in kinds}


def ranked(source: Source, passages: Sequence[Span], queries: Sequence[Query]) -> list[list[Span]]:
    """For each query all the passages, the best first."""
    wanted = {term for query in queries for term in query}
    counts = [
        _counted(Source(source.text[start:end], source.locale), wanted) for start, end in passages
    ]
    frequencies = Counter(term for each in counts for term in each)
    rarities = {term: math.log((len(counts) + 1) / (it + 0.5)) for term, it in frequencies.items()}

    def order(query: Query) -> list[Span]:
        scores = [
            sum(
                query.get(term, 0) * rarities[term] * count / (count + _SATURATION)
                for term, count in each.items()
            )
            for each in counts
        ]
        lead = _LEAD * max(scores, default=0)
        best = sorted(range(len(scores)), key=lambda at: -scores[at] - lead / (at + 1))
        return [passages[at] for at in best]

    return list(map(order, queries))


def _counted(passage: Source, wanted: Iterable[str]) -> dict[str, int]:
    words = Counter(_terms(passage.text))
    counts = {
        term: len(passage.mentions(term[1:])) if term.startswith(_KIND) else words[term]
        for term in wanted
    }
    return {term: count for term, count in counts.items() if count}


def _terms(text: str) -> Iterator[str]:
    return (pair or word.removesuffix("s")[:_STEM] for pair, word in _WORD.findall(text.casefold()))
