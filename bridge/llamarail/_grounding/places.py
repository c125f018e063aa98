"""Decides where in the source each quoted value stands, when it occurs more than once.

A list's items take successive places, an object's fields the places nearest each other, and a lone
field the place nearest the words of its name and description.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from llamarail._grounding.source import Source
from llamarail._quote import Span
from llamarail._schema.instances import Path

_BREAK = re.compile(r"[.!?;](?=\s)|[\n。！？]")
_WORD = re.compile(r"[^\W\d_]{3,}")
# The end of a sentence or a line counts as so many characters.
_BREAK_WIDTH = 40


class Field(NamedTuple):
    path: Path
    # In rising order.
    places: list[Span]


class Placer:
    """It remembers the places that it has given out, and gives them again only as a last resort."""

    def __init__(self, source: Source) -> None:
        self._text = source.text
        self._taken: set[Span] = set()

    def place(self, fields: list[Field], note_on: Callable[[Path], str]) -> dict[Path, Span]:
        """`note_on` gives the description of a field."""
        records: dict[Path, list[Field]] = defaultdict(list)
        for field in fields:
            records[_item_of(field.path)].append(field)
        spans: dict[Path, Span] = {}
        # For each list, where its latest item starts.
        reached: dict[Path, int] = {}
        for item, members in records.items():
            if item:
                # An inner list goes on from the record that holds it.
                after = reached.get(item[:-1], reached.get(_item_of(item[:-1])[:-1], -1))
                chosen = self._together(members, after)
                reached[item[:-1]] = min(chosen)[0]
            elif len(members) > 1:
                chosen = self._together(members, -1)
            else:
                chosen = [self._beside_its_name(members[0], note_on)]
            self._taken.update(chosen if item or not members[0].path else ())
            spans |= zip((member.path for member in members), chosen, strict=True)
        return spans

    def _together(self, fields: list[Field], after: int) -> list[Span]:
        """Try each place of the rarest field, with every other field as near to it as can be."""
        free = [self._free(field.places) for field in fields]
        if len(fields) == 1:
            return [next((it for it in free[0] if it[0] > after), free[0][0])]
        rarest = min(range(len(fields)), key=lambda n: (len(free[n]), len(fields[n].places)))

        def around(anchor: Span) -> list[Span]:
            chosen: list[Span] = []
            for number, places in enumerate(free):
                index = bisect_left(places, anchor)
                near = places[max(index - 2, 0) : index + 2]
                # Two fields with the same value take two places, if there are two.
                near = [it for it in near if it != anchor and it not in chosen] or near
                nearest = min(near, key=lambda it: self._distance(anchor, it))
                chosen.append(anchor if number == rarest else nearest)
            return chosen

        def cost(anchor: Span) -> tuple[int, bool]:
            return sum(self._distance(anchor, it) for it in around(anchor)), anchor[0] <= after

        return around(min(free[rarest], key=cost))

    def _beside_its_name(self, field: Field, note_on: Callable[[Path], str]) -> Span:
        places = self._free(field.places)
        if len(places) == 1 or not field.path:
            return places[0]
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(field.path[-1]))
        weights = dict.fromkeys(_WORD.findall(note_on(field.path).lower()), 1)
        weights |= dict.fromkeys(_WORD.findall(name.lower()), 3)
        labels = {word: self._words[word] for word in weights if word in self._words}

        def pulls(place: Span) -> Iterator[float]:
            """A rare word says more than a common one, and a label mostly precedes its value."""
            for word, spans in labels.items():
                index = bisect_left(spans, place)
                near = spans[max(index - 1, 0) : index + 1]
                distance = min((1 + (it > place)) * self._distance(it, place) for it in near)
                yield weights[word] / len(spans) / (1 + distance)

        return max(places, key=lambda place: sum(pulls(place)))

    def _free(self, places: list[Span]) -> list[Span]:
        return [place for place in places if place not in self._taken] or places

    def _distance(self, a: Span, b: Span) -> int:
        start, end = min(a, b)[1], max(a, b)[0]
        breaks = bisect_left(self._breaks, end) - bisect_left(self._breaks, start)
        return max(end - start + _BREAK_WIDTH * breaks, 0)

    @cached_property
    def _breaks(self) -> list[int]:
        return [found.start() for found in _BREAK.finditer(self._text)]

    @cached_property
    def _words(self) -> dict[str, list[Span]]:
        words = defaultdict(list)
        for found in _WORD.finditer(self._text):
            words[found[0].lower()].append(found.span())
        return dict(words)


def _item_of(path: Path) -> Path:
    """The path of the innermost item of a list that holds a value, or () if there is none."""
    last = max((n for n, step in enumerate(path) if isinstance(step, int)), default=-1)
    return path[: last + 1]
