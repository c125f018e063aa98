"""What a text may stand for: a source's mention of a value, and a part that the model wrote."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


class Reading(NamedTuple):
    """One value that a mention may stand for."""

    # The ways in which a constraint may spell it, without quotation marks, best first.
    forms: tuple[str, ...]
    # The value in words that have only one reading, for asking the model.
    words: str = ""
    # Such as "dMy" or a decimal mark. It is set only where there are several readings, and one
    # convention of the source settles them. Otherwise the first of several is the likeliest.
    convention: str = ""


class Mention(NamedTuple):
    start: int
    end: int
    # The ways in which a model may copy it, as with and without its currency sign.
    copies: tuple[str, ...]
    # There are several only where nothing in the source tells them apart.
    readings: tuple[Reading, ...]
    # All that a careless reader could take it for, as by taking its day for its month.
    misreadings: tuple[Reading, ...] = ()


def settled(readings: dict[str, Reading], convention: str | None) -> tuple[Reading, ...]:
    """The reading under a source's convention if there is one, or else all that differ."""
    if convention in readings:
        return (readings[convention],)
    if len(set(readings.values())) < 2:
        return tuple(readings.values())[:1]
    return tuple(it._replace(convention=name) for name, it in readings.items())


def convention_of(candidates: Iterable[dict[str, Reading]]) -> str | None:
    """The convention that all mentions with a single reading follow, if they agree."""
    seen = {convention for readings in candidates if len(readings) == 1 for convention in readings}
    return seen.pop() if len(seen) == 1 else None


# A reading that the text does not settle should be checked, however sure the model is.
SUREST_GUESS = 0.8


class Meaning(NamedTuple):
    text: str
    # Where a text has several meanings: this one in plain words, and the convention that gives it.
    words: str = ""
    convention: str = ""
    # Set if the model wrote another value, which is taken for a slip.
    is_correction: bool = False


@dataclass
class Part:
    written: bytes
    # None for text that stands for itself, and several until the model has said which it meant.
    meanings: list[Meaning] = field(default_factory=list)
    # How sure the model was of the one that it meant.
    chance: float = 1.0

    @property
    def own(self) -> bytes:
        return self.meanings[0].text.encode() if self.meanings else self.written

    @property
    def is_ambiguous(self) -> bool:
        return len(self.meanings) > 1
