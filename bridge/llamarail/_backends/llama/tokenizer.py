"""Text to tokens and back, for one model."""

import re
from bisect import bisect_right
from functools import cached_property

import llama_cpp
import numpy as np
from llama_cpp import Llama
from numpy.typing import NDArray

from llamarail._engine.vocabulary import Vocabulary, user_defined_markers

_CONTROL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
_USER_DEFINED = llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED


class Tokenizer:
    """A model's tokenizer and the tables that generation needs. The model must stay open."""

    def __init__(self, llm: Llama, chat_template: str = "") -> None:
        handle = llama_cpp.llama_model_get_vocab(llm.model)
        assert handle is not None
        self._handle = handle
        vocab = Vocabulary.from_llama(llm)
        markers = user_defined_markers(handle, vocab.pieces, chat_template)
        self.vocab = vocab._without(frozenset(markers))
        self.lengths: NDArray[np.intp] = np.array([len(piece) for piece in self.vocab.pieces])
        self.longest = int(self.lengths.max())
        self.end_tokens = frozenset(self.vocab.eos_ids)
        self.bos: int | None = (
            llm.token_bos() if llama_cpp.llama_vocab_get_add_bos(handle) else None
        )

    def tokenize(self, text: bytes, *, special: bool = False) -> list[int]:
        """With `special`, the spelling of a control token stands for that token."""
        size = len(text) + 8
        while True:
            tokens = (llama_cpp.llama_token * size)()
            count = llama_cpp.llama_tokenize(
                self._handle, text, len(text), tokens, size, False, special
            )
            if count >= 0:
                return list(tokens[:count])
            size = -count

    def continuation(self, before: bytes, text: bytes) -> list[int]:
        """The tokens of `text` as it stands after `before`, or none if one token joins the two."""
        # The newline takes the space that SentencePiece puts in front of a text.
        tokens = self.tokenize(b"\n" + before + text)
        start, left = len(tokens), len(text)
        while start and left > 0:
            start -= 1
            left -= len(self.vocab.pieces[tokens[start]])
        tail = tokens[start:]
        return tail if b"".join(self.vocab.pieces[token] for token in tail) == text else []

    def fragment(self, text: str) -> list[int]:
        """The tokens of trusted text from the middle of a prompt, control tokens included."""
        tokens: list[int] = []
        for part in self.control_pattern.split(text):
            if part in self.controls:
                tokens.append(self.controls[part])
            elif data := part.encode():
                # A letter joins neither white space nor the punctuation that markers start with.
                tokens += self.continuation(b"a", data) or self.tokenize(data)
        return tokens

    def spelling(self, token: int) -> bytes:
        """A token's bytes, or its name if it prints nothing."""
        if token < 0:
            return b""
        return self.vocab.pieces[token] or llama_cpp.llama_vocab_get_text(self._handle, token)

    def has_longer_piece(self, start: bytes) -> bool:
        """Whether some token begins with `start` and goes on."""
        after = bisect_right(self._sorted_pieces, start)
        return after < len(self._sorted_pieces) and self._sorted_pieces[after].startswith(start)

    @cached_property
    def _sorted_pieces(self) -> list[bytes]:
        return sorted(self.vocab.pieces)

    @cached_property
    def printable(self) -> NDArray[np.intp]:
        """The tokens that write text or end it."""
        return np.union1d(np.flatnonzero(self.lengths), list(self.end_tokens))

    @cached_property
    def byte_tokens(self) -> dict[int, int]:
        """A token for each byte that has one to itself."""
        return {self.vocab.pieces[t][0]: t for t in np.flatnonzero(self.lengths == 1).tolist()}

    @cached_property
    def controls(self) -> dict[str, int]:
        """The control tokens and the template's other markers, by their spelling."""
        return {
            spelling: token
            for token in np.flatnonzero(self.lengths == 0).tolist()
            if llama_cpp.llama_vocab_get_attr(self._handle, token) & (_CONTROL | _USER_DEFINED)
            and (spelling := self.spelling(token).decode(errors="ignore"))
        }

    @cached_property
    def control_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.controls, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
