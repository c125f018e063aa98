"""The spans that a source offers as quotes, also across a line wrap, and their grammar.

A quote is one or more segments in a row. A segment is a word, a number or any other grapheme, so
"No. 4.5a" has the segments "No", ".", " ", "4.5" and "a".
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from itertools import accumulate, compress, count, pairwise
from typing import cast

import regex

from llamarail._grammar import charset, nodes
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.limits import bounded_work, spend
from llamarail._grammar.nodes import NOTHING, Expr, Segment, Spans
from llamarail._grounding.numbers import WHOLE_NUMBER
from llamarail._quote import Span
from llamarail._schema.quotes import Quotation
from llamarail._schema.spelling import escape
from llamarail._schema.strings import sure_values

# These scripts put no spaces between words, so each of their graphemes is a segment.
_UNSPACED = (
    r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Bopomofo}\p{Yi}\p{Tibetan}\p{Javanese}"
    r"\p{Balinese}\p{Line_Break=Complex_Context}"
)
_LETTER = rf"(?:(?=\p{{L}})(?![{_UNSPACED}])\X)"
# The first branch is a quick way through a word in ASCII.
_SEGMENT = regex.compile(rf"[A-Za-z]++(?![^\0-\x7f])|{WHOLE_NUMBER}\p{{M}}*|{_LETTER}+|\X")
_KOREAN_PARTICLES = (
    "이 가 은 는 을 를 의 에 에서 에게 에게서 한테 한테서 께 께서 로 으로 로서 으로서 로써 "
    "으로써 와 과 랑 이랑 하고 도 만 까지 부터 보다 처럼 같이 마다 조차 마저 밖에 나 이나 라고 "
    "이라고 라는 이라는 라면 이라면 다 이다 입니다 이며 이고 인 였다 이었다 예요 이에요 야 아 "
    "씨 님 들"
)
_PARTICLES = regex.compile(rf"(?:{_KOREAN_PARTICLES.replace(' ', '|')}){{1,3}}")
# Conjunctions, prepositions and the article, which Arabic and Hebrew join to the next word.
_PREFIXES = regex.compile(
    r"(?:[وف]\p{M}*)?(?:[بكل]\p{M}*)?(?:(?:ا|(?<=ل\p{M}*))ل\p{M}*)?|(?:[ושהבלמכ]\p{M}*){1,4}"
)
_MAY_HAVE_AFFIX = regex.compile(r"[\p{Hangul}\p{Arabic}\p{Hebrew}](?<=\p{L})")
_LONGEST_AFFIX = 12

_WRAP = r"[^\S\n\r]*+(?:\r\n?|\n)\s*+(?=\w)"
_SPACING = r"\s{2,}|[^\S ]"
# A word that a hyphen divides at a line's end may be one word or two. Each of these patterns
# finds what one way of writing it drops, in a group, and the white space to write as one space.
_REFLOWS = (
    regex.compile(rf"((?<=\p{{L}})[-\u2010\xad]{_WRAP}|(?<=\w)\xad(?=\w))|{_SPACING}"),
    regex.compile(rf"((?<=\w[-\u2010]){_WRAP})|{_SPACING}"),
)


# Prose has words in lower case, where an address, a signature or a receipt has none.
_PROSE = regex.compile(r"(?<!\S)\p{Ll}{2,}(?!\S)")
_GOING_ON = regex.compile(r"(?![\w ]{1,20}:|\w[.)] )\p{L}")
_SENTENCE_END = regex.compile(r"[.!?](?!\S)")


class Layout:
    """A source's segments, as one way of writing it has them. By default that is as it stands."""

    def __init__(
        self, source: str, boundaries: list[int], reflow: regex.Pattern[str] | None = None
    ) -> None:
        self.source = source
        self._reflow = reflow
        # What is written for each character of the source.
        self.written: str | tuple[str, ...] = source
        self.boundaries = boundaries
        if reflow:
            written, inside = list(source), set[int]()
            for found in reflow.finditer(source):
                start, end = found.span()
                written[start:end] = [_in_place_of(found), *[""] * (end - start - 1)]
                inside.update(range(start, end + 1) if found[1] else range(start + 1, end))
            self.written = tuple(written)
            self.boundaries = [it for it in boundaries if it not in inside]
        self.text = "".join(self.written)

    def find(self, quote: str) -> Iterator[Span]:
        """The spans of the source that are written as this quote would be."""
        if self._reflow:
            quote = self._reflow.sub(_in_place_of, quote)
        offsets, start = self._offsets, self.text.find(quote) if quote else -1
        while start >= 0:
            if start in offsets and start + len(quote) in offsets:
                yield offsets[start], offsets[start + len(quote)]
            start = self.text.find(quote, start + 1)

    @cached_property
    def _offsets(self) -> dict[int, int]:
        """For each boundary in the written text, its offset in the source."""
        lengths = list(accumulate(map(len, self.written), initial=0))
        return {lengths[boundary]: boundary for boundary in self.boundaries}


def layouts_of(source: str) -> list[Layout]:
    """The source as it stands, and then each different way to write it on one line."""
    segments = _SEGMENT.findall(source)
    if _MAY_HAVE_AFFIX.search(source):
        parts = {word: _without_affixes(word) for word in set(segments)}
        segments = [part for word in segments for part in parts[word]]
    boundaries = list(accumulate(map(len, segments), initial=0))
    by_text = {source: Layout(source, boundaries)}
    for reflow in _REFLOWS:
        if reflow.sub(_in_place_of, source) not in by_text:
            layout = Layout(source, boundaries, reflow)
            by_text[layout.text] = layout
    return list(by_text.values())


def unwrapped(text: str) -> str:
    """A text without the line breaks that stand inside its sentences.

    A small model takes a line break for the end of a value, and would quote half of a name.
    """
    lines = text.split("\n")
    joined = []
    for line, following in pairwise(lines):
        goes_on = _PROSE.search(following) or _SENTENCE_END.search(following)
        if not (goes_on and _GOING_ON.match(following) and _is_unfinished_prose(line)):
            joined.append(f"{line}\n")
        elif not regex.search(r"\p{L}-$", line := line.rstrip()):
            joined.append(f"{line} ")
        else:
            joined.append(line[:-1] if following[0].islower() else line)
    return "".join([*joined, lines[-1]])


def _is_unfinished_prose(line: str) -> bool:
    last = line.rstrip()[-1:]
    return len(line.split()) > 2 and (last.isalnum() or last in ",-") and bool(_PROSE.search(line))


def _in_place_of(found: regex.Match[str]) -> str:
    return "" if found[1] else " "


def _without_affixes(word: str) -> list[str]:
    """A word, cut wherever a prefix may end or a particle may begin."""
    if not _MAY_HAVE_AFFIX.search(word):
        return [word]
    ends = list(accumulate(map(len, regex.findall(r"\X", word))))[:-1]
    cuts = {cut for cut in ends[:-1][:_LONGEST_AFFIX] if _PREFIXES.fullmatch(word, 0, cut)}
    cuts |= {cut for cut in ends[-_LONGEST_AFFIX:] if _PARTICLES.fullmatch(word, cut)}
    return [word[start:end] for start, end in pairwise([0, *sorted(cuts), len(word)])]


def spans_for(quotation: Quotation, layout: Layout) -> Expr:
    """The spans that fit, as a layout writes them. Limits apply to the source's own text."""
    shape = quotation.shape
    if shape.values is not None:
        spans = ((it, span) for it in sure_values(shape) for span in layout.find(it))
        listed = (layout.written[a:b] for it, (a, b) in spans if layout.source[a:b] == it)
        return nodes.words(escape("".join(it)) for it in listed)
    if quotation.dfas is None:
        return _any_span(layout, shape.min, shape.max)
    with bounded_work():
        return nodes.alt(*(_fitting_span(layout, dfa, *it) for dfa, it in quotation.dfas.parts))


def _any_span(layout: Layout, low: int, high: int | None) -> Expr:
    """The spans of `low` to `high` code points."""
    low, high = nodes.checked_counts(low if low > 1 else 0, high)
    ends, least = layout.boundaries, max(low, 1)
    # The segments at which some span of a fitting length starts.
    usable = list(range(bisect_right(ends, ends[-1] - least)))
    if high is not None:
        usable = [i for i in usable if ends[bisect_left(ends, ends[i] + least)] - ends[i] <= high]
    segment = cache(_segment)
    segments = [segment(layout.written[start:end]) for start, end in pairwise(ends)]
    return Spans(False, segments, usable, low, high, {}) if usable else NOTHING


def _segment(written: str | tuple[str, ...], rest: int = 0) -> Segment:
    return Segment(tuple(map(escape, written)), len(written) + rest)


def _fitting_span(layout: Layout, dfa: Dfa, low: int, high: int | None) -> Expr:
    """The spans of `low` to `high` code points that `dfa` accepts."""
    low, high = nodes.checked_counts(low if low > 1 else 0, high)
    product = _Product(layout, dfa, is_bounded=high is not None)
    starts = [it for it in product.starts if product.has_span(it, max(low, 1), high)]
    return Spans(False, product.segments, starts, low, high, product.jumps) if starts else NOTHING


class _Product:
    """A DFA run along a source from each boundary at which a match starts.

    Each run is a chain of segments. It ends with its last match, or jumps into an earlier chain
    that has the same state at the same place.
    """

    def __init__(self, layout: Layout, dfa: Dfa, *, is_bounded: bool) -> None:
        self.segments: list[Segment] = []
        self.jumps: dict[int, int | None] = {}
        self._layout, self._finals, self._is_bounded = layout, dfa.finals, is_bounded
        self._words = [layout.source[start:end] for start, end in pairwise(layout.boundaries)]
        # A source repeats its words, so each is read once from each state.
        self._moves = cache(partial(_moves_on, dfa, cache(partial(_symbol_of, dfa))))
        self._segment = cache(_segment)
        # For each boundary, the states from which a match ends at a later one.
        live = accumulate(reversed(self._words), cache(self._live_before), initial=frozenset[int]())
        self._live = list(live)[::-1]
        # The index in `segments`, by the place of the word and the state after it.
        self._known: dict[tuple[int, int], int] = {}
        self.starts = [self._run(at) for at, live in enumerate(self._live) if 0 in live]

    def has_span(self, at: int | None, low: int, high: int | None) -> bool:
        length = 0
        while at is not None:
            spellings, to_end = self.segments[at]
            if length + to_end >= low and (high is None or length + to_end <= high):
                return True
            if length + to_end >= low:
                return False
            spend(1)
            length, at = length + len(spellings), self.jumps.get(at, at + 1)
        return False

    def _run(self, start: int) -> int:
        """Add what is new of the chain from a boundary, and give the index of its first segment."""
        first, states = len(self.segments), list[int]()
        state, joined = 0, None
        for at in range(start, len(self._words) + 1):
            if state not in self._live[at]:
                break
            state = self._moves(self._words[at])[state]
            if (joined := self._known.get((at, state))) is not None:
                break
            self._known[at, state] = first + len(states)
            states.append(state)
        spend(1 + 4 * len(states))
        if not states:
            return cast(int, joined)
        self.jumps[first + len(states) - 1] = joined
        to_end, chain = 0 if joined is None else self.segments[joined].to_end, []
        written, ends = self._layout.written, self._layout.boundaries
        for at in reversed(range(start, start + len(states))):
            rest = 0 if states[at - start] in self._finals else to_end
            # With no maximum, only whether it may end matters, and segments can share their code.
            rest = rest if self._is_bounded else min(rest, 1)
            chain.append(self._segment(written[ends[at] : ends[at + 1]], rest))
            to_end = chain[-1].to_end
        self.segments += reversed(chain)
        return first

    def _live_before(self, later: frozenset[int], word: str) -> frozenset[int]:
        moves, finals = self._moves(word), self._finals
        spend(2 + len(moves) // 8)
        return frozenset(state for state, to in moves.items() if to in finals or to in later)


def _moves_on(dfa: Dfa, symbol_of: Callable[[str], int], word: str) -> dict[int, int]:
    """The state after a word, for each state that can read it."""
    rows = dfa.rows
    moves = {state: state for state in range(len(rows))}
    for symbol in map(symbol_of, word):
        spend(1 + len(moves) // 8)
        moves = {start: rows[at][symbol] for start, at in moves.items() if symbol in rows[at]}
        if not moves:
            break
    return moves


def _symbol_of(dfa: Dfa, character: str) -> int:
    holds = (charset.contains(ranges, ord(character)) for ranges in dfa.classes)
    return next(compress(count(), holds), -1)
