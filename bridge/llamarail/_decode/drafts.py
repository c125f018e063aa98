"""Guesses the next tokens from the prompt, since extraction mostly copies it.

After `{"name": "Ada`, a prompt that holds `wrote to Ada Lovelace on` suggests ` Lovelace on`. The
model checks a whole draft in one step, so each right guess saves a step. What a step costs on
this machine decides which guesses are worth drafting.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from statistics import linear_regression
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


# On a CPU each further token adds about this share of a step of one token. On a GPU it adds little.
_PRIOR_SHARE = 0.33
_WIDEST = 64
# A best time is forgotten at this rate, so the model follows a machine that slows down.
_DRIFT = 1.02
# A guess must pay for itself with this much to spare, as its chance and its cost are estimates.
_MARGIN = 1.15
# Wide steps are timed only when they are taken, so old, slow timings must not end all drafting.
_MAX_SPEEDUP = 2.0


class DraftCost(NamedTuple):
    """The time that a draft adds to a step, as a multiple of what one right guess saves."""

    per_guess: float
    fixed: float = 0.0

    def best_length(self, chances: Sequence[float]) -> int:
        """How many guesses to draft, given each one's chance that it and all before are right."""
        gains = [chance - self.per_guess for chance in chances if chance > self.per_guess]
        return len(gains) if sum(gains) > self.fixed else 0


class StepCosts:
    """Models a step's time as a fixed part plus a part for each token.

    llama.cpp multiplies by a single token with other kernels, which some CPUs run twice as fast as
    that line predicts. There a short draft costs more than it can save.
    """

    def __init__(self) -> None:
        self._best_times: dict[int, float] = {}
        self._token_share = _PRIOR_SHARE
        self._single_token_speedup = 1.0

    def record(self, width: int, seconds: float) -> None:
        """Other work on the machine only ever adds time, so each width keeps its best."""
        if width <= _WIDEST:
            self._best_times[width] = min(seconds, self._best_times.get(width, seconds) * _DRIFT)

    def refit(self) -> None:
        """Fit the timings so far. Between fits, draft widths and so logits are reproducible."""
        wide = {width: seconds for width, seconds in self._best_times.items() if width > 1}
        if len(wide) < 3:
            return
        per_token, fixed = linear_regression(list(wide), list(wide.values()))
        single = self._best_times.get(1, 0.0)
        predicted = max(per_token + fixed, single)
        if predicted > 0:
            self._token_share = min(max(per_token / predicted, 0.02), 1.0)
        if single:
            self._single_token_speedup = min(predicted / single, _MAX_SPEEDUP)

    def of_draft(self, sequences: int, width: int) -> DraftCost:
        """The cost in a step that would otherwise read `width` tokens.

        A drafted token always costs the time per token. If it is right, it saves that time in a
        later step, and also this sequence's share of that step's fixed time.
        """
        share = self._token_share
        speedup = self._single_token_speedup if sequences == 1 else 1.0
        saving = (share + (1 - share) / sequences) / speedup
        return DraftCost(_MARGIN * share / saving, speedup - 1 if width == 1 else 0.0)
