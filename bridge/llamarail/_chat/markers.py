"""Keeps a template's markers, such as `<|im_end|>`, as plain text where a message spells them.

A tokenizer finds a marker by its spelling, and llama.cpp does so for user-defined tokens whatever
it is told. So each spelling in a message is cut in two, and the prompt is tokenized piece by piece.
"""

import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from llamarail._images import Image

# Stands at each cut while the template runs. Digits pass unchanged through a template's filters,
# and no text holds these by chance.
CUT = f"{secrets.randbits(128):039}"
# Breaks up a marker, unseen, for a server that takes the prompt as one text.
WORD_JOINER = "\u2060"


class MarkerEscaper:
    """Cuts the given markers wherever they are spelled."""

    def __init__(self, markers: Iterable[str]) -> None:
        # With the shortest first, one cut serves all the markers that start at one place.
        listed = sorted((marker for marker in markers if len(marker) > 1), key=len)
        starts = "|".join({re.escape(marker[0]) for marker in listed})
        spellings = "|".join(map(re.escape, listed))
        # Looking ahead also finds markers that overlap.
        self._pattern = re.compile(f"(?={starts})(?=({spellings}))" if listed else "(?!)")

    def __call__(self, value: Any) -> Any:
        """A copy of some JSON data, with `CUT` inside each marker."""
        if isinstance(value, Mapping):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self, value))
        if not isinstance(value, str):
            return value
        cuts = sorted({it.start() + _cut_offset(it[1]) for it in self._pattern.finditer(value)})
        return CUT.join(value[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))


def texts_in(value: Any) -> list[str]:
    """The strings of some JSON data, keys included."""
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [text for item in value for text in texts_in(item)]
    return [value] if isinstance(value, str) and not isinstance(value, Image) else []


def overlap_start(text: str, marker: str) -> int:
    """The start of the longest suffix of a text that is a prefix of the marker."""
    places = range(max(len(text) - len(marker), 0), len(text) + 1)
    return next(place for place in places if marker.startswith(text[place:]))


def _cut_offset(marker: str) -> int:
    """Before the first word, where a tokenizer would split the plain text anyway."""
    return next((i for i, character in enumerate(marker) if i and character.isalnum()), 1)
