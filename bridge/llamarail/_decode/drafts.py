"""Guesses the next tokens from the prompt, since extraction mostly copies it.

After `{"name": "Ada`, a prompt that holds `wrote to Ada Lovelace on` suggests ` Lovelace on`. The
model checks a whole draft in one step, so each right guess saves a step.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from llamarail._decode.tokenizer import Tokenizer

_SHORTEST_MATCH, _LONGEST_MATCH = 2, 48
# In JSON a value starts at a quote, and in prose at a space.
_QUOTES_AS_SPACES = bytes.maketrans(b'"', b" ")
_JSON_ESCAPES = {b'\\"': b" ", b"\\n": b"\n", b"\\t": b"\t", b"\\r": b"\r"}

# The share of right guesses to expect at first, by the bit length of the match's size in bytes.
_PRIOR_RATES = {2: 0.2, 3: 0.3, 4: 0.5, 5: 0.75, 6: 0.9}
# In guesses: what the prior counts for, and the most that the running mean counts for.
_PRIOR_WEIGHT, _MAX_WEIGHT = 4, 48
# The factor by which a sequence's own counts decay at each guess.
_DECAY = 0.8

# The bit length of the match's size, and the guessed token's place in a word.
Kind = tuple[int, str]


class Guess(NamedTuple):
    token: int
    kind: Kind


class Acceptance:
    """How often each kind of guess has lately been right, under one constraint."""

    def __init__(self) -> None:
        self._rates: dict[Kind, tuple[float, int]] = {}

    def rate(self, kind: Kind) -> float:
        return self._rates[kind][0] if kind in self._rates else _PRIOR_RATES[kind[0]]

    def record(self, kind: Kind, was_right: bool) -> None:
        rate, weight = self._rates.get(kind, (self.rate(kind), _PRIOR_WEIGHT))
        self._rates[kind] = rate + (was_right - rate) / (weight + 1), min(weight + 1, _MAX_WEIGHT)


class Drafter:
    """Prompt lookup: finds the text just written in the prompt, and guesses what follows."""

    def __init__(
        self, prompt: Sequence[int], tokenizer: Tokenizer, acceptance: Acceptance, *, is_json: bool
    ) -> None:
        self._acceptance = acceptance
        # This sequence's recent right guesses, and how many the shared rates expected.
        self._right = self._expected = 0.0
        self._prompt = prompt
        self._tokenizer = tokenizer
        self._is_json = is_json
        pieces = tokenizer.vocab.pieces
        self._text = b"".join([pieces[token] for token in prompt]).translate(_QUOTES_AS_SPACES)
        self._ends: list[int] = np.cumsum(tokenizer.lengths[list(prompt)]).tolist()

    def chance(self, guess: Guess) -> float:
        """The shared rate, lowered if this sequence has been copying less than the others."""
        discount = min((self._right + 0.5) / (self._expected + 0.5), 1)
        return self._acceptance.rate(guess.kind) * discount

    def record(self, guess: Guess, was_right: bool) -> None:
        self._right = _DECAY * self._right + was_right
        self._expected = _DECAY * self._expected + self._acceptance.rate(guess.kind)
        self._acceptance.record(guess.kind, was_right)

    def guesses(self, written: bytearray) -> Iterator[Guess]:
        """The tokens that follow the longest suffix of the current value that is in the prompt."""
        value = self._value_in(bytes(written[-_LONGEST_MATCH:]))
        sizes = range(_SHORTEST_MATCH, len(value) + 1)
        found = bisect_left(sizes, True, key=lambda size: value[-size:] not in self._text)
        if not found:
            return
        size = sizes[found - 1]
        # The text to copy from mostly stands last, after the instructions.
        position = self._text.rfind(value[-size:]) + size
        first = bisect_right(self._ends, position)
        # A short match may be chance, so a draft grows with the text that has already matched.
        for place in range(first, min(first + 1 + size // 2, len(self._prompt))):
            whole = self._tokenizer.vocab.pieces[self._prompt[place]]
            piece = whole[position - self._ends[place] :]  # The match may end inside a token.
            token = self._tokenizer.by_piece.get(piece)
            if token is None:
                return
            yield Guess(token, (min(size, _LONGEST_MATCH).bit_length(), _role_of(piece)))
            size, position = size + len(piece), self._ends[place]

    def _value_in(self, tail: bytes) -> bytes:
        """The end of the output, spelled as in the prompt."""
        if self._is_json:
            for escape, character in _JSON_ESCAPES.items():
                tail = tail.replace(escape, character)
            tail = tail[max(tail.rfind(b'"'), 0) :]
        return tail.translate(_QUOTES_AS_SPACES)


def _role_of(piece: bytes) -> str:
    if piece[:1].isalnum() or piece[0] >= 0x80:
        return "inside a word"
    return "new word" if piece[:1] == b" " else "punctuation"
