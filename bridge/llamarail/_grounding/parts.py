"""A written text as parts, each with what it stands for in the constraint's own spelling."""

from dataclasses import dataclass, field
from typing import NamedTuple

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
