"""Gives the probability of a refused token to the allowed one that means the same."""

import numpy as np
from numpy.typing import NDArray

from llamarail._decode.cursor import Cursor
from llamarail._decode.scoring import log_sum
from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.masks import allowed_among, allows, tokens_in
from llamarail_jit.dfa import Mask

# Only tokens this close to the model's first choice, in logits, are looked at.
_NEAR = 5
_MOST_TOKENS = 32


class EndingsCorrection:
    """Moves the probability of a refused token that would end a value to an allowed one that does.

    After the last number of an object, the mask refuses the `,` that a model wants. Its next choice
    is often `0`, again and again. It meant that the number is over, so the probability of `,` goes
    to `}`.
    """

    def __init__(self, tokenizer: Tokenizer, *, is_json: bool) -> None:
        self._tokenizer = tokenizer
        self._is_json = is_json

    def corrected(
        self, logits: NDArray[np.single], mask: Mask, cursor: Cursor
    ) -> NDArray[np.single]:
        """The logits, or a copy with each refused token's probability added to its substitute."""
        # Outside JSON, a quotation mark opens no string.
        in_string = self._is_json and cursor.in_string
        if cursor.is_escaped if in_string else not cursor.text[-1:].isdigit():
            return logits
        near = np.flatnonzero(logits > logits.max() - _NEAR)
        credited = logits
        for token in near[np.argsort(-logits[near])[:_MOST_TOKENS]].tolist():
            if allows(mask, token):
                continue
            if (substitute := self._substitute_for(token, logits, mask, in_string)) is not None:
                credited = logits.copy() if credited is logits else credited
                credited[substitute] = np.logaddexp(credited[substitute], logits[token])
        return credited

    def _substitute_for(
        self, token: int, logits: NDArray[np.single], mask: Mask, in_string: bool
    ) -> int | None:
        """The allowed token that ends the value where a refused one would have."""
        tokenizer = self._tokenizer
        piece = tokenizer.vocab.pieces[token]
        if in_string:
            text, quote, _ = piece.partition(b'"')
            candidates = (
                [tokenizer.by_piece.get(text + quote)] if quote and b"\\" not in text else []
            )
        elif piece[:1].isalnum():
            candidates = []
        else:
            closers = (b",", b"}", b"]") if self._is_json else ()
            candidates = [*map(tokenizer.by_piece.get, closers), *tokenizer.end_tokens]
            # A token whose first byte continues the value, as ".x" where ".5" fits, ends nothing.
            start = tokenizer.by_piece.get(piece[:1])
            if start is not None and allows(mask, start):
                candidates = [start] if start in candidates else []
        allowed = allowed_among(
            mask, np.array([it for it in candidates if it is not None], np.intp)
        )
        return int(allowed[logits[allowed].argmax()]) if allowed.size else None


class LayoutCorrection:
    """Reads what a model means by white space that the constraint refuses.

    Many models indent their JSON. A line break after `{` means that a key comes next, and one after
    a value means that the bracket does. Without this, the choice between `"` and `}` is made among
    tokens that the model has all but ruled out, and an object often comes out empty.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def corrected(
        self, logits: NDArray[np.single], mask: Mask, cursor: Cursor
    ) -> NDArray[np.single]:
        """The logits, or a copy with a refused line break's probability given to its meaning."""
        last_byte, tokenizer = cursor.text[-1:], self._tokenizer
        if cursor.in_string or cursor.in_number or last_byte in b",: ":
            return logits
        closers = allowed_among(mask, tokenizer.starting_with(b"}]"))
        breaks = tokenizer.starting_with(b"\r\n")
        if not closers.size or allowed_among(mask, breaks).size:
            return logits
        is_opening = last_byte in b"{["
        meant = (
            np.setdiff1d(tokens_in(mask), closers, assume_unique=True) if is_opening else closers
        )
        if not meant.size or not breaks.size:
            return logits
        own = log_sum(logits[meant])
        credited = logits.copy()
        credited[meant] += np.logaddexp(own, log_sum(logits[breaks])) - own
        return credited
