"""Reads what a model means by white space that the constraint refuses.

Many models indent their JSON. A line break after `{` means that a key comes next, and one after a
value means that the bracket does. Without this, the choice between `"` and `}` is made among tokens
that the model has all but ruled out, and an object often comes out empty.
"""

import numpy as np
from numpy.typing import NDArray

from llamarail._decode.cursor import Cursor
from llamarail._decode.masks import allowed_among, tokens_in
from llamarail._decode.scoring import log_sum
from llamarail._decode.tokenizer import Tokenizer
from llamarail_jit.dfa import Mask


class LayoutCorrection:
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
