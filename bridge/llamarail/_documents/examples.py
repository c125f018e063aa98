"""Labelled documents as examples for a question: some of their passages, each with its answer."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

from llamarail._chat.examples import example_turns
from llamarail._chat.messages import Message, Prompt, last_user_text
from llamarail._compiled import Compiled
from llamarail._documents.parts import Part, answer_with, data_at
from llamarail._documents.passages import FOR_FIELDS, FOR_LISTS, WHOLE, Query, passages, ranked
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
# For each string or number of a value that the text has, all its places.
Places = list[list[Span]]


class Example:
    """A chat, with the JSON data of its whole answer."""

    def __init__(self, chat: list[Message], data: Any, locale: str | None) -> None:
        self._text, self._data, self._chat = last_user_text(chat), data, chat
        self._source = Source(self._text, locale)
        self.is_long = len(self._text) > WHOLE

    def best_passage(self, part: Part, query: Query) -> tuple[str, bool]:
        """The best that holds a field's value, or else the best of all, and whether it holds it."""
        places = self._places(data_at(self._data, part.keys), part)
        (order,) = ranked(self._source, list(passages(self._text, FOR_FIELDS)), [query])
        holding = next((it for it in order if places and _holds(it, places)), None)
        start, end = holding or next(iter(order), (0, 0))
        return self._text[start:end], holding is not None

    def for_fields(self, queries: dict[Part, Query]) -> Pair:
        answer = answer_with({part: data_at(self._data, part.keys) for part in queries})
        if not self.is_long:
            return self._chat, answer
        best = {self.best_passage(part, query)[0] for part, query in queries.items()}
        return "\n\n".join(sorted(best, key=self._text.find)), answer

    def for_list(self, part: Part) -> list[Pair]:
        """Each passage with the items that stand in it, those with the most first."""
        is_list = isinstance(part.collection, Array)
        label: Any = data_at(self._data, part.keys) or ([] if is_list else {})
        if part.lists_quotes:
            label = list(dict.fromkeys(label))
        if not self.is_long:
            return [(self._chat, answer_with({part: label}))]
        spans = list(passages(self._text, FOR_LISTS))
        items = [[it] for it in label] if is_list else [{key: it} for key, it in label.items()]
        placed = [(it, places) for it in items if (places := self._places(it, part))]
        if items and not placed:  # Labels, say. The text's start stands for it all.
            return [(self._text[slice(*spans[0])], answer_with({part: label}))]
        found = []
        for span in spans:
            inside = _standing_in(span, placed, is_quotes=part.lists_quotes)
            answer = [*chain(*inside)] if is_list else {k: it[k] for it in inside for k in it}
            found.append((len(inside), self._text[slice(*span)], answer_with({part: answer})))
        return [(text, answer) for _, text, answer in sorted(found, key=lambda it: -it[0])]

    def _places(self, value: Any, part: Part) -> Places:
        leaves = leaves_of(json.dumps(value), Schema(lambda: part.filled))
        return [places for leaf in leaves if (places := likely_places(leaf, self._source))]


def shown_for_fields(
    queries: dict[Part, Query], examples: Sequence[Example], asked: Compiled[Any]
) -> list[Pair]:
    """The telling passages of each long example, and then every short one. Each fits `asked`."""
    long = [it.for_fields(queries) for it in examples if it.is_long]
    short = [it.for_fields(queries) for it in examples if not it.is_long]
    distinct = [pair for at, pair in enumerate(long) if pair not in long[:at]]
    return [pair for pair in [*distinct, *short] if can_be_shown(pair, asked)]


def shown_for_list(part: Part, examples: Sequence[Example], asked: Compiled[Any]) -> list[Pair]:
    """Passages of the long examples in turn, and then every short one. Each fits `asked`."""
    long = [it.for_list(part) for it in examples if it.is_long]
    short = [it.for_list(part)[0] for it in examples if not it.is_long]
    firsts = [pairs[0] for pairs in long]
    chosen, room = list[Pair](), _ROOM
    for pair in _in_turn(long):
        if (
            (pair in firsts or len(pair[0]) <= room)
            and pair not in chosen
            and can_be_shown(pair, asked)
        ):
            chosen.append(pair)
            room -= len(pair[0])
    return [*chosen, *(pair for pair in short if can_be_shown(pair, asked))]


def _in_turn(documents: list[list[Pair]]) -> Iterator[Pair]:
    """From each document in turn its fullest passage, and now and then its emptiest."""
    fullest = filter(None, chain(*zip_longest(*documents)))
    emptiest = filter(None, chain(*zip_longest(*(it[::-1] for it in documents[::-1]))))
    for count, pair in enumerate(fullest, 1):
        yield pair
        if count % (_EMPTY_EVERY - 1) == 0:
            yield next(emptiest)


def can_be_shown(pair: Pair, constraint: Compiled[Any]) -> bool:
    """An example's quotes must be in its prompt, and the constraint must take its value."""
    try:
        example_turns([pair], constraint)
    except ValueError:
        return False
    return True


def _holds(passage: Span, places: Places) -> bool:
    return all(any(_is_in(it, passage) for it in each) for each in places)


def _standing_in(passage: Span, placed: list[tuple[Any, Places]], *, is_quotes: bool) -> list[Any]:
    """The items, in the order of the text. A quote that is only part of another does not count."""
    inside = [
        (item, [span for span in places[0] if _is_in(span, passage)])
        for item, places in placed
        if _holds(passage, places)
    ]
    if is_quotes:
        spans = {span for _, each in inside for span in each}
        inner = {a for a in spans for b in spans if a != b and _is_in(a, b)}
        inside = [(item, [it for it in each if it not in inner]) for item, each in inside]
    return [item for item, each in sorted(inside, key=lambda it: it[1]) if each]


def _is_in(inner: Span, outer: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]
