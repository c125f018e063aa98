"""Takes the passages' answers apart, and puts them together with each mention in a list once."""

import json
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import chain, groupby
from typing import Any, NamedTuple, Self, TypeVar

from llamarail._decode.cursor import Cursor
from llamarail._documents.document import SCAN
from llamarail._documents.parts import Part
from llamarail._documents.passages import FOR_LISTS, passages
from llamarail._errors import warn
from llamarail._grounding.places import Field, Placer
from llamarail._grounding.source import Source
from llamarail._grounding.tracing import likely_places
from llamarail._quote import Span
from llamarail._schema.instances import leaves_of, pointer_to
from llamarail._schema.shapes import Array, Schema, String

T = TypeVar("T")
Step = str | int

_FEW_VOTES, _SURE = 1 / 3, 0.8


@dataclass(frozen=True)
class Found:
    """A piece of an answer. Pointers count from it, and offsets from the document's start."""

    text: str
    spans: dict[str, Span] = field(default_factory=dict)
    # For each scalar.
    confidence: dict[str, float] = field(default_factory=dict)
    # The question that each piece is the answer to.
    origins: dict[str, Hashable] = field(default_factory=dict)

    @classmethod
    def joined(cls, pieces: "list[Found] | dict[str, Found]", *, is_compact: bool) -> Self:
        """A list of items, or an object of members."""
        comma, colon = (",", ":") if is_compact else (", ", ": ")
        steps: Iterable[tuple[Step, Found]]
        if isinstance(pieces, list):
            steps = enumerate(pieces)
            whole = cls("[" + comma.join(it.text for it in pieces) + "]")
        else:
            steps = pieces.items()
            members = (json.dumps(key, ensure_ascii=False) + colon + it.text for key, it in steps)
            whole = cls("{" + comma.join(members) + "}")
        for step, piece in steps:
            whole.spans.update(_under(step, piece.spans))
            whole.confidence.update(_under(step, piece.confidence))
            whole.origins.update(_under(step, piece.origins))
        return whole

    @property
    def data(self) -> Any:
        return json.loads(self.text)

    @property
    def chance(self) -> float:
        return math.prod(self.confidence.values())

    def at(self, path: Iterable[Step]) -> "Found":
        if not (pointer := pointer_to(path)):
            return self
        text = self.text.encode()[slice(*self._places[pointer])].decode()
        return Found(
            text, _inside(pointer, self.spans), _inside(pointer, self.confidence), self.origins
        )

    @cached_property
    def _places(self) -> dict[str, Span]:
        return Cursor(self.text.encode() + b" ").spans  # The space ends a last number.


def _under(step: Step, by_pointer: Mapping[str, T]) -> dict[str, T]:
    return {pointer_to([step]) + pointer: it for pointer, it in by_pointer.items()}


def _inside(pointer: str, by_pointer: Mapping[str, T]) -> dict[str, T]:
    return {
        inner.removeprefix(pointer): it
        for inner, it in by_pointer.items()
        if f"{inner}/".startswith(f"{pointer}/")
    }


class Candidate(NamedTuple):
    """An item of a list or a map, as one passage gave it."""

    found: Found
    passage: Span
    # By pointer, where its values stand, whether or not they are quoted. A label stands nowhere.
    places: dict[str, Span]
    # Those that lead to it in a map, or in a map's maps.
    keys: tuple[str, ...] = ()

    @property
    def start(self) -> int:
        return min(self.places.values(), default=self.passage)[0]

    @property
    def merit(self) -> tuple[int, float]:
        """Of two readings of one mention, the longer was not cut by the end of its passage."""
        return sum(end - start for start, end in self.places.values()), self.found.chance


def candidates_in(found: Found, part: Part, passage: Span, source: Source) -> Iterator[Candidate]:
    """`found` is a list or a map, and `source` has the text of its passage."""
    if isinstance(data := found.data, dict):
        for key in data:
            if (entry := part.entry(key)).collection and data[key]:
                inner = candidates_in(found.at([key]), entry, passage, source)
                yield from (it._replace(keys=(key, *it.keys)) for it in inner)
            elif not entry.collection:
                yield Candidate(found.at([key]), passage, {}, (key,))
        return

    def moved(span: Span) -> Span:
        return passage[0] + span[0], passage[0] + span[1]

    items = [found.at([index]) for index in range(len(data))]
    if source.text == SCAN:  # Nothing can be found in it, and each item is a mention of its own.
        yield from (Candidate(item, passage, {str(at): passage}) for at, item in enumerate(items))
        return
    if part.lists_quotes:  # The model names it once, and means each of its mentions.
        for item, quote in zip(items, data, strict=True):
            for start, end in source.places(quote):
                text = json.dumps(source.text[start:end], ensure_ascii=False)
                spans = {"": moved((start, end))}
                if source.text[start:end] == quote or _is_free(part):
                    yield Candidate(replace(item, text=text, spans=spans), passage, spans)
        return
    fields = [
        Field(leaf.path, places)
        for leaf in leaves_of(found.text, Schema(lambda: part.filled))
        if not any(isinstance(it, String) and it.values for it in leaf.shapes)
        if (places := likely_places(leaf, source))
    ]
    guessed: list[dict[str, Span]] = [{} for _ in items]
    for (index, *path), span in Placer(source).place(fields, lambda _: "").items():
        guessed[int(index)][pointer_to(path)] = moved(span)
    for item, guess in zip(items, guessed, strict=True):
        yield Candidate(item, passage, guess | item.spans)


def _is_free(part: Part) -> bool:
    """Whether a list's quotes have no limits, which another wrapping of one could break."""
    assert isinstance(part.collection, Array)
    return part.collection.rest.shapes == (String(is_quote=True),)


def votes_for(items: Sequence[Candidate], text: str) -> list[float]:
    """For each item, the share of the passages with its words in them in which it was listed."""
    starts = [start for start, _ in passages(text, FOR_LISTS)]
    words = {it.found.text: [text[slice(*span)] for span in it.places.values()] for it in items}
    source = Source(text)
    source.look_up({*chain(*words.values())})
    listed: dict[str, set[int]] = defaultdict(set)
    for item in items:
        listed[item.found.text].add(bisect_right(starts, item.start))

    def share(name: str) -> float:
        holding = ({bisect_right(starts, at) for at, _ in source.places(it)} for it in words[name])
        return len(listed[name]) / max(min(map(len, holding), default=0), len(listed[name]))

    shares = {name: share(name) for name in words}
    return [shares[item.found.text] for item in items]


def agreed(part: Part, items: list[Candidate], text: str) -> list[Candidate]:
    """Without the quotes that the model mostly passed over, and was unsure of elsewhere.

    Given a passage with no name in it, a small model lists "we" or "the house". On seven novels,
    this vote raised F1 from 0.71 to 0.80.
    """
    if not part.lists_quotes:
        return items
    voted = zip(items, votes_for(items, text), strict=True)
    return [item for item, share in voted if share > _FEW_VOTES or item.found.chance >= _SURE]


def gathered(items: Sequence[Candidate], part: Part, *, is_compact: bool) -> Found:
    """The list or the map. Items come passage by passage, and leave in the order of the text."""
    shape = part.collection
    assert shape is not None
    if isinstance(shape, Array):
        kept = _outermost(items) if part.lists_quotes else _once_each(items)
        kept = _best_of_each(kept) if shape.unique or shape.is_set else kept
        found = [it.found for it in _surest(kept, shape.max, part)]
        return Found.joined(found, is_compact=is_compact)
    by_key = defaultdict(list)
    for item in items:
        by_key[item.keys[0]].append(item._replace(keys=item.keys[1:]))
    pieces = {
        key: gathered(each, entry, is_compact=is_compact)
        if (entry := part.entry(key)).collection
        else max((it.found for it in each), key=lambda it: it.chance)
        for key, each in by_key.items()
    }
    return Found.joined(pieces, is_compact=is_compact)


def _outermost(quotes: Iterable[Candidate]) -> list[Candidate]:
    """Without those inside others, as "Lee" is in "Ann Lee"."""
    kept: list[Candidate] = []
    for item in sorted(quotes, key=lambda it: (it.start, -it.merit[0], -it.merit[1])):
        if not kept or item.places[""][1] > kept[-1].places[""][1]:
            kept.append(item)
    return kept


def _once_each(items: Iterable[Candidate]) -> list[Candidate]:
    """Each item of a passage is paired with at most one of the passage before, if it has a twin."""
    kept: list[Candidate] = []
    before: list[int] = []
    for passage, group in groupby(items, lambda item: item.passage):
        unpaired = list({(it.found.text, *it.places.items()): it for it in group}.values())
        earlier = [at for at in before if kept[at].passage[1] > passage[0]]
        for are_twins in (_are_equal_mentions, _are_at_one_place):
            for item in list(unpaired):
                at = next((it for it in earlier if are_twins(kept[it], item)), None)
                if at is not None:
                    kept[at] = max(kept[at], item, key=lambda it: it.merit)
                    earlier.remove(at)
                    unpaired.remove(item)
        before = list(range(len(kept), len(kept) + len(unpaired)))
        kept += unpaired
    # A lone label is no mention, so it is kept once for the whole text.
    labels = [it for it in kept if not it.places and it.found.text[0] not in "[{"]
    others = [it for it in kept if it.places or it.found.text[0] in "[{"]
    return sorted([*others, *_best_of_each(labels)], key=lambda item: item.start)


def _are_equal_mentions(a: Candidate, b: Candidate) -> bool:
    return a.found.text == b.found.text and (not a.places or any(_overlaps(a, b)))


def _are_at_one_place(a: Candidate, b: Candidate) -> bool:
    """They may differ in a label, or one may lack what its passage cut off."""
    overlaps = _overlaps(a, b)
    return bool(overlaps) and all(overlaps)


def _overlaps(a: Candidate, b: Candidate) -> list[bool]:
    shared = [(span, b.places[at]) for at, span in a.places.items() if at in b.places]
    return [first[0] < second[1] and second[0] < first[1] for first, second in shared]


def _best_of_each(items: Iterable[Candidate]) -> list[Candidate]:
    """For each value, the surest item, in the order in which they first come."""
    best: dict[str, Candidate] = {}
    for item in items:
        name = _name_of(item)
        best[name] = max(best.get(name, item), item, key=lambda it: it.found.chance)
    return list(best.values())


def _surest(items: list[Candidate], count: int | None, part: Part) -> list[Candidate]:
    """A value comes twice only if there is room for all the others."""
    if count is None or len(items) <= count:
        return items
    seen: Counter[str] = Counter()
    ranks = {}
    for at in sorted(range(len(items)), key=lambda at: -items[at].found.chance):
        ranks[at] = seen[name := _name_of(items[at])]
        seen[name] += 1
    if len(seen) > count:
        place = part.pointer or "the list"
        warn(f"{place} takes {count:,} items, so the surest of the {len(seen):,} found are kept")
    return [items[at] for at in sorted(sorted(ranks, key=ranks.__getitem__)[:count])]


def _name_of(item: Candidate) -> str:
    """What equal values share, however their numbers are spelled and their quotes are wrapped."""
    data = json.loads(item.found.text, parse_float=Fraction, parse_int=Fraction)
    if isinstance(data, str):
        return repr(" ".join(data.split()))
    return json.dumps(data, sort_keys=True, default=repr)
