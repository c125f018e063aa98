"""Makes one list of those that the passages gave, with each mention in it once."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from llamarail._documents.found import Found
from llamarail._documents.parts import Part
from llamarail._errors import warn
from llamarail._grounding.places import Field, Placer
from llamarail._grounding.source import Source
from llamarail._grounding.tracing import likely_places
from llamarail._quote import Span
from llamarail._schema.instances import leaves_of, pointer_to
from llamarail._schema.shapes import Array, Schema, String


class Item(NamedTuple):
    found: Found
    passage: Span
    # By pointer, where its values stand, whether or not they are quoted. A label stands nowhere.
    places: dict[str, Span]
    # In a map.
    key: str | None = None

    @property
    def start(self) -> int:
        return min(self.places.values(), default=self.passage)[0]

    @property
    def merit(self) -> tuple[int, float]:
        """Of two readings of one mention, the longer was not cut by the end of its passage."""
        return sum(end - start for start, end in self.places.values()), self.found.chance


def items_in(found: Found, part: Part, passage: Span, source: Source) -> Iterator[Item]:
    """`found` is a list or a map, and `source` has the text of its passage."""
    if isinstance(data := found.data, dict):
        yield from (Item(found.at([key]), passage, {}, key) for key in data)
        return

    def moved(span: Span) -> Span:
        return passage[0] + span[0], passage[0] + span[1]

    items = [found.at([index]) for index in range(len(data))]
    if part.lists_quotes:  # The model names it once, and means each of its mentions.
        for item, quote in zip(items, data, strict=True):
            for start, end in source.places(quote):
                text = json.dumps(source.text[start:end], ensure_ascii=False)
                spans = {"": moved((start, end))}
                if source.text[start:end] == quote or _is_free(part):
                    yield Item(replace(item, text=text, spans=spans), passage, spans)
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
        yield Item(item, passage, item.spans or guess)


def _is_free(part: Part) -> bool:
    """Whether a list's quotes have no limits, which another wrapping of one could break."""
    assert isinstance(part.collection, Array)
    return part.collection.rest.shapes == (String(is_quote=True),)


def gathered(items: Iterable[Item], part: Part) -> list[Item]:
    """The items come passage by passage, and leave in the order of the text."""
    shape = part.collection
    assert shape is not None
    if not isinstance(shape, Array):
        kept = _best_of_each(items)
    elif part.lists_quotes:
        kept = _outermost(items)
    else:
        kept = sorted(_once_each(items), key=lambda item: item.start)
    if isinstance(shape, Array) and (shape.unique or shape.is_set):
        kept = _best_of_each(kept)
    return kept if shape.max is None or len(kept) <= shape.max else _surest(kept, shape.max, part)


def _outermost(quotes: Iterable[Item]) -> list[Item]:
    """Without those inside others, as "Lee" is in "Ann Lee"."""
    kept: list[Item] = []
    for item in sorted(quotes, key=lambda it: (it.start, -it.merit[0], -it.merit[1])):
        if not kept or item.places[""][1] > kept[-1].places[""][1]:
            kept.append(item)
    return kept


def _once_each(items: Iterable[Item]) -> Iterator[Item]:
    """An item that stands nowhere is not a mention, so it is kept once for the whole text."""
    recent: list[Item] = []
    unplaced: list[Item] = []
    for item in items:
        if not item.places:
            unplaced.append(item)
            continue
        yield from (it for it in recent if it.passage[1] <= item.passage[0])
        recent = [it for it in recent if it.passage[1] > item.passage[0]]
        twin = next((at for at, it in enumerate(recent) if _are_one_mention(it, item)), None)
        if twin is None:
            recent.append(item)
        else:
            recent[twin] = max(recent[twin], item, key=lambda it: it.merit)
    yield from (*recent, *_best_of_each(unplaced))


def _are_one_mention(a: Item, b: Item) -> bool:
    shared = [(span, b.places[at]) for at, span in a.places.items() if at in b.places]
    overlaps = [first[0] < second[1] and second[0] < first[1] for first, second in shared]
    if a.passage == b.passage:
        return a.found.text == b.found.text and a.places == b.places
    return any(overlaps) and (all(overlaps) or a.found.text == b.found.text)


def _best_of_each(items: Iterable[Item]) -> list[Item]:
    """For each key or value, the surest item, in the order in which they first come."""
    best: dict[str, Item] = {}
    for item in items:
        name = _name_of(item)
        best[name] = max(best.get(name, item), item, key=lambda it: it.found.chance)
    return list(best.values())


def _surest(items: list[Item], count: int, part: Part) -> list[Item]:
    """A value comes twice only if there is room for all the others."""
    seen: Counter[str] = Counter()
    ranks = {}
    for at in sorted(range(len(items)), key=lambda at: -items[at].found.chance):
        ranks[at] = seen[name := _name_of(items[at])]
        seen[name] += 1
    if len(seen) > count:
        place = part.pointer or "the list"
        warn(f"{place} takes {count:,} items, so the surest of the {len(seen):,} found are kept")
    return [items[at] for at in sorted(sorted(ranks, key=ranks.__getitem__)[:count])]


def _name_of(item: Item) -> str:
    """What equal values share, however their numbers are spelled and their quotes are wrapped."""
    if item.key is not None:
        return item.key
    data = json.loads(item.found.text, parse_float=Fraction, parse_int=Fraction)
    if isinstance(data, str):
        return repr(" ".join(data.split()))
    return json.dumps(data, sort_keys=True, default=repr)
