"""Text to tokens and back, and the tables of tokens that decoding needs."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from llamarail._engine.vocabulary import Vocabulary
from llamarail._errors import ConstraintError


class Tokenizer(ABC):
    def __init__(self, vocab: Vocabulary) -> None:
        self.vocab = vocab
        self.end_tokens = frozenset(vocab.eos_ids)
        self._by_first_bytes: dict[bytes, NDArray[np.intp]] = {}

    @abstractmethod
    def tokenize(self, text: bytes, *, special: bool = False) -> list[int]:
        """With `special`, the spelling of a control token stands for that token."""

    @abstractmethod
    def spelling(self, token: int) -> bytes:
        """A token's bytes, or its name if it prints nothing."""

    @property
    @abstractmethod
    def controls(self) -> dict[str, int]:
        """The control tokens and the template's other markers, by their spelling."""

    def continuation(self, before: bytes, text: bytes) -> list[int]:
        """The tokens of `text` as it stands after `before`, or none if one token joins the two."""
        # SentencePiece puts a space in front of a text. A leading newline absorbs it.
        tokens = self.tokenize(b"\n" + before + text)
        start, left = len(tokens), len(text)
        while start and left > 0:
            start -= 1
            left -= len(self.vocab.pieces[tokens[start]])
        tail = tokens[start:]
        return tail if b"".join(self.vocab.pieces[token] for token in tail) == text else []

    def spell_out(self, text: bytes) -> list[int]:
        """The tokens with which the model would write a text, with markers as plain text."""
        tokens = self.continuation(b"", text)
        if tokens or not text:
            return tokens
        try:
            return [self.by_piece[bytes([byte])] for byte in text]
        except KeyError:
            raise ConstraintError(f"the model has no tokens for {text.decode()!r}") from None

    def fragment(self, text: str) -> list[int]:
        """The tokens of trusted text from the middle of a prompt, control tokens included."""
        tokens: list[int] = []
        for part in self._control_pattern.split(text):
            if part in self.controls:
                tokens.append(self.controls[part])
            elif data := part.encode():
                # "a" is a safe context: no token joins it to white space or to a marker's start.
                tokens += self.continuation(b"a", data) or self.tokenize(data)
        return tokens

    def has_longer_piece(self, start: bytes) -> bool:
        """Whether some token begins with `start` and goes on."""
        after = bisect_right(self._sorted_pieces, start)
        return after < len(self._sorted_pieces) and self._sorted_pieces[after].startswith(start)

    def starting_with(self, first_bytes: bytes) -> NDArray[np.intp]:
        """The tokens whose first byte is one of these."""
        if first_bytes not in self._by_first_bytes:
            starts = tuple(bytes([byte]) for byte in first_bytes)
            flags = [piece.startswith(starts) for piece in self.vocab.pieces]
            self._by_first_bytes[first_bytes] = np.flatnonzero(flags)
        return self._by_first_bytes[first_bytes]

    @cached_property
    def lengths(self) -> NDArray[np.intp]:
        return np.array([len(piece) for piece in self.vocab.pieces])

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def printable(self) -> NDArray[np.bool_]:
        """For each token, whether it writes text or ends it."""
        flags = self.lengths > 0
        flags[list(self.end_tokens)] = True
        return flags

    @cached_property
    def by_piece(self) -> dict[bytes, int]:
        """A token for each piece. Of two alike it is the later, since byte fallbacks come first."""
        return {piece: token for token, piece in enumerate(self.vocab.pieces) if piece}

    @cached_property
    def _sorted_pieces(self) -> list[bytes]:
        return sorted(self.vocab.pieces)

    @cached_property
    def _control_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.controls, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
