"""A guide says which tokens a constraint allows next, and which it forces (jump-forward)."""

import codecs
import string
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import takewhile

import numpy as np

from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.closing import Closer
from llamarail._engine.masks import tokens_in
from llamarail._engine.matcher import Matcher, mask_of
from llamarail_jit.dfa import Mask


class Guide(ABC):
    """By default a guide cannot look ahead, so it forces no text and accepts no draft."""

    # Set where the text must finish within its budget.
    closer: Closer | None = None

    @abstractmethod
    def mask(self) -> Mask:
        """The tokens that may come next, end tokens included."""

    @abstractmethod
    def accept(self, token: int) -> bool:
        """Move past a token that is not an end token, and say whether it was allowed."""

    def forced(self, tokenizer: Tokenizer, written: bytearray) -> list[int]:
        """The next tokens, as far as the constraint leaves the model no choice of text."""
        return []

    def count_allowed(self, tokens: Iterable[int]) -> int:
        """How many of these tokens could come next, one after the other."""
        return 0


class MaskGuide(Guide):
    def __init__(self, matcher: Matcher, *, close: bool) -> None:
        self.closer = Closer(matcher) if close else None
        self._matcher = matcher

    def mask(self) -> Mask:
        return mask_of(self._matcher)

    def accept(self, token: int) -> bool:
        return (self.closer or self._matcher).accept_token(token)

    def forced(self, tokenizer: Tokenizer, written: bytearray) -> list[int]:
        tokens = forced_tokens(self._matcher, tokenizer, written)
        # The tokenizer may pick a token that the constraint reserves for a token rule.
        return tokens[: self.count_allowed(tokens)]

    def count_allowed(self, tokens: Iterable[int]) -> int:
        count = sum(1 for _ in takewhile(self._matcher.accept_token, tokens))
        self._matcher.rollback(count)
        return count


# Enough of the text so far for the tokenizer to split what follows as it would in the whole.
_CONTEXT_BYTES = 32
_PUNCTUATION = string.punctuation.encode()


def forced_tokens(matcher: Matcher, tokenizer: Tokenizer, written: bytearray) -> list[int]:
    """The tokens that can follow `written` without asking the model.

    The tail is held back wherever an allowed token could span the end of the forced text. Writing
    `"` where the model knows only `"$` would give it a tokenization that it never saw in training.
    """
    forced = matcher.forced_bytes()
    if not forced:
        return []
    before = bytes(written[-_CONTEXT_BYTES:]).lstrip(bytes(range(0x80, 0xC0)))
    # The tokenizer takes only whole characters.
    whole = codecs.utf_8_decode(before + forced, "strict", False)[1] - len(before)
    tokens = tokenizer.continuation(before, forced[:whole]) if whole > 0 else []
    if not tokens:
        return []
    settled = _settled_length(matcher, tokenizer, forced)
    # A run of punctuation splits by how it ends: `"}}]` may start with `"`, and `"}},` with `"}`.
    if settled < len(forced) and forced[settled] in _PUNCTUATION:
        settled = len(forced[:settled].rstrip(_PUNCTUATION))
    return tokens[: np.searchsorted(tokenizer.lengths[tokens].cumsum(), settled, "right")]


def _settled_length(matcher: Matcher, tokenizer: Tokenizer, forced: bytes) -> int:
    """How many forced bytes come before the first place where a longer token could start."""
    offset = 0
    try:
        for byte in forced:
            rest = forced[offset : offset + tokenizer.longest]
            if tokenizer.has_longer_piece(rest):
                lengths = tokenizer.lengths[tokens_in(mask_of(matcher))]
                if lengths.max() > len(rest):
                    break
            token = tokenizer.by_piece.get(bytes([byte]))
            if token is None or not matcher.accept_token(token):
                break
            offset += 1
    finally:
        matcher.rollback(offset)
    return offset
