"""Labelled documents as examples for a question: some of their passages, each with its answer."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from llamarail._chat.examples import example_turns
from llamarail._chat.messages import Message, Prompt, last_user_text
from llamarail._compiled import Compiled
from llamarail._documents.parts import Part
from llamarail._documents.passages import FOR_FIELDS, FOR_LISTS, WHOLE, passages
from llamarail._documents.ranking import Query, ranked
from llamarail._grounding.source import Source
from llamarail._grounding.tracing import likely_places
from llamarail._quote import Span
from llamarail._schema.instances import leaves_of
from llamarail._schema.shapes import Array, Schema

# Each long example gives a passage. More are taken while all have at most so many characters.
_ROOM = 4500
# One passage in so many has no item, or a model would find one in every passage.
_EMPTY_EVERY = 3

Pair = tuple[Prompt, Any]


class Example:
    """A chat, with the JSON data of its whole answer."""

    def __init__(self, chat: list[Message], data: Any, locale: str | None) -> None:
        self.text, self.data, self._chat = last_user_text(chat), data, chat
        self._source = Source(self.text, locale)

    @property
    def is_long(self) -> bool:
        return len(self.text) > WHOLE

    def passages_with(self, part: Part, query: Query) -> list[str]:
        """The best of those that hold a field's value, if any does."""
        places = self._places(self._value_of(part), part.filled)
        (order,) = ranked(self._source, self._short_passages, [query])
        holding = (self.text[slice(*it)] for it in order if places and _holds(it, places))
        return list(islice(holding, 1))

    def for_fields(self, parts: Sequence[Part], queries: Sequence[Query]) -> Iterator[Pair]:
        """The passages that hold the values, or else those that would be read first."""
        text: Prompt = self._chat
        if self.is_long:
            orders = ranked(self._source, self._short_passages, queries)
            best = (
                self.passages_with(part, query) or [self.text[slice(*order[0])]]
                for part, query, order in zip(parts, queries, orders, strict=True)
            )
            text = "\n\n".join(sorted(set(chain(*best)), key=self.text.find))
        yield text, _nested({part: self._value_of(part) for part in parts})

    def for_list(self, part: Part) -> list[Pair]:
        """Each passage with the items that stand in it, those with the most first."""
        is_list = isinstance(part.collection, Array)
        label: Any = self._value_of(part) or ([] if is_list else {})
        if part.lists_quotes:
            label = list(dict.fromkeys(label))
        if not self.is_long:
            return [(self._chat, part.within(label))]
        items = [[it] for it in label] if is_list else [{key: it} for key, it in label.items()]
        placed = [_Placed(it, self._places(it, part.filled)) for it in items]
        placed = [it for it in placed if it.places]
        if items and not placed:  # Labels, say. The text's start stands for it all.
            return [(self.text[slice(*next(passages(self.text, FOR_LISTS)))], part.within(label))]
        found = []
        for span in passages(self.text, FOR_LISTS):
            inside = _standing_in(span, placed, is_quotes=part.lists_quotes)
            answer = [*chain(*inside)] if is_list else {k: it[k] for it in inside for k in it}
            found.append((len(inside), self.text[slice(*span)], part.within(answer)))
        return [(text, answer) for _, text, answer in sorted(found, key=lambda it: -it[0])]

    def _value_of(self, part: Part) -> Any:
        value = self.data
        for key in part.keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _places(self, value: Any, shapes: Any) -> list[list[Span]]:
        """For each string or number in a value that the text has, all its places."""
        leaves = leaves_of(json.dumps(value), Schema(lambda: shapes))
        return [places for leaf in leaves if (places := likely_places(leaf, self._source))]

    @cached_property
    def _short_passages(self) -> list[Span]:
        return list(passages(self.text, FOR_FIELDS))


class _Placed(NamedTuple):
    # A list or a map of just this item.
    item: Any
    places: list[list[Span]]


def shown_for(
    parts: Sequence[Part],
    queries: Sequence[Query],
    examples: Sequence[Example],
    asked: Compiled[Any],
) -> list[Pair]:
    """Every short example, and passages of the long ones in turn. Each fits `asked`."""
    is_list = parts[0].collection is not None
    each = [
        it.for_list(parts[0]) if is_list else list(it.for_fields(parts, queries)) for it in examples
    ]
    short = [pairs[0] for it, pairs in zip(examples, each, strict=True) if not it.is_long]
    long = [pairs for it, pairs in zip(examples, each, strict=True) if it.is_long]
    chosen, room = list[Pair](), _ROOM
    firsts = [pairs[0] for pairs in long]
    for pair in _in_turn(long) if is_list else firsts:
        if (pair in firsts or len(pair[0]) <= room) and pair not in chosen and _fits(pair, asked):
            chosen.append(pair)
            room -= len(pair[0])
    return [*chosen, *(pair for pair in short if _fits(pair, asked))]


def _in_turn(documents: list[list[Pair]]) -> Iterator[Pair]:
    """From each document in turn its fullest passage, and now and then its emptiest."""
    fullest = filter(None, chain(*zip_longest(*documents)))
    emptiest = filter(None, chain(*zip_longest(*(it[::-1] for it in documents[::-1]))))
    for count, pair in enumerate(fullest, 1):
        yield pair
        if count % (_EMPTY_EVERY - 1) == 0:
            yield next(emptiest)


def _fits(pair: Pair, asked: Compiled[Any]) -> bool:
    with suppress(ValueError):
        return bool(example_turns([pair], asked))
    return False


def _holds(passage: Span, places: list[list[Span]]) -> bool:
    return all(any(_is_in(it, passage) for it in each) for each in places)


def _standing_in(passage: Span, placed: list[_Placed], *, is_quotes: bool) -> list[Any]:
    """The items, in the order of the text. A quote that is only part of another does not count."""
    inside = [
        (it.item, [span for span in it.places[0] if _is_in(span, passage)])
        for it in placed
        if _holds(passage, it.places)
    ]
    if is_quotes:
        spans = {span for _, each in inside for span in each}
        inner = {a for a in spans for b in spans if a != b and _is_in(a, b)}
        inside = [(item, [it for it in each if it not in inner]) for item, each in inside]
    return [item for item, each in sorted(inside, key=lambda it: it[1]) if each]


def _is_in(inner: Span, outer: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _nested(values: dict[Part, Any]) -> Any:
    """The answer that has each part's value under its keys."""
    holder: dict[str, Any] = {}
    for part, value in values.items():
        *outer, last = ("", *part.keys)
        parent = holder
        for key in outer:
            parent = parent.setdefault(key, {})
        parent[last] = value
    return holder[""]
