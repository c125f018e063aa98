"""`Vocabulary`: the exact bytes of each token."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable
from functools import cache, cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from llamarail._model_files import model_file

if TYPE_CHECKING:
    from llama_cpp import Llama

    from llamarail._backends.llama.native import Tokens

DEFAULT_CACHE_BYTES = 128 * 2**20

_BRACKETED = re.compile(r"<[^\s<>]{3,}>|\[[A-Z_/]{3,}\]")

_by_model: WeakKeyDictionary[Llama, Vocabulary] = WeakKeyDictionary()


class Vocabulary:
    """`pieces[i]` is the bytes of token i, and `eos_ids` are the tokens that end a generation.

    An empty piece never matches text, and neither does an end token. `cache_bytes` caps the memory
    that the masks of all constraints take for this vocabulary.
    """

    def __init__(
        self,
        pieces: Iterable[bytes],
        eos_ids: Iterable[int],
        *,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        listed = list(pieces)
        for token, piece in enumerate(listed):
            if type(piece) is not bytes:
                raise TypeError(f"pieces[{token}] must be bytes, not {type(piece).__name__}")
        self._eos_ids = tuple(dict.fromkeys(map(operator.index, eos_ids)))
        if not self._eos_ids:
            raise ValueError("eos_ids is empty: a generation needs a token to end with")
        for token in self._eos_ids:
            if not 0 <= token < len(listed):
                raise ValueError(f"end token {token} is outside the {len(listed)} pieces")
            listed[token] = b""
        self._pieces = tuple(listed)
        self._cache_bytes = operator.index(cache_bytes)
        self._narrowed: dict[frozenset[int], Vocabulary] = {}
        # How the tokens that match no text are spelled, where that is known.
        self._names: dict[bytes, int] = {}

    @property
    def pieces(self) -> tuple[bytes, ...]:
        return self._pieces

    @property
    def eos_ids(self) -> tuple[int, ...]:
        return self._eos_ids

    def __len__(self) -> int:
        return len(self._pieces)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} tokens>"

    @classmethod
    def from_llama(cls, llm: Llama) -> Vocabulary:
        """The vocabulary of a loaded model. It is read once for each model."""
        if llm not in _by_model:
            _by_model[llm] = cls._read(llm)
        return _by_model[llm]

    @classmethod
    def from_gguf(cls, path: str | os.PathLike[str]) -> Vocabulary:
        """The vocabulary of a GGUF file or of a model by name. The weights are not loaded."""
        from llamarail._backends.llama.native import without_weights

        with without_weights(str(model_file(path))) as llm:
            return cls._read(llm)

    @classmethod
    def _read(cls, llm: Llama) -> Vocabulary:
        from llamarail._backends.llama.native import tokens_of

        tokens = tokens_of(llm)
        pieces = tokens.pieces()
        for token in user_defined_markers(tokens, pieces, tokens.chat_template):
            pieces[token] = b""
        vocab = cls(pieces, filter(tokens.is_end, range(len(pieces))))
        silent = (token for token, piece in enumerate(vocab.pieces) if not piece)
        vocab._names = {tokens.name(token): token for token in silent}
        return vocab

    @cached_property
    def _long_tokens(self) -> frozenset[int]:
        """The tokens that llama-cpp-python leaves out of the text that it returns."""
        return frozenset(token for token, piece in enumerate(self._pieces) if len(piece) > 32)


def without(vocab: Vocabulary, tokens: frozenset[int]) -> Vocabulary:
    """The same vocabulary, in which some more tokens never match text."""
    if not tokens:
        return vocab
    if tokens not in vocab._narrowed:
        pieces = [b"" if token in tokens else it for token, it in enumerate(vocab.pieces)]
        narrowed = Vocabulary(pieces, vocab.eos_ids, cache_bytes=vocab._cache_bytes)
        narrowed._names = vocab._names | {vocab.pieces[token]: token for token in tokens}
        vocab._narrowed[tokens] = narrowed
    return vocab._narrowed[tokens]


def without_long_tokens(vocab: Vocabulary) -> Vocabulary:
    return without(vocab, vocab._long_tokens)


def cache_bytes_of(vocab: Vocabulary) -> int:
    return vocab._cache_bytes


def token_spelled(vocab: Vocabulary, spelling: str) -> int | None:
    """The one token that is spelled so, be it text or a control token."""
    data = spelling.encode()
    return vocab.pieces.index(data) if data in vocab.pieces else vocab._names.get(data)


@cache
def byte_vocabulary() -> Vocabulary:
    """One token for each byte, with which a matcher follows a text."""
    return Vocabulary([*(bytes([byte]) for byte in range(256)), b""], eos_ids=[256])


def is_marker(spelling: str, chat_template: str) -> bool:
    """Whether a user-defined token frames a chat, like `<|channel>`, or is text, like `<table>`."""
    has_bar = "|" in spelling or "｜" in spelling
    return bool(_BRACKETED.fullmatch(spelling)) and (has_bar or spelling in chat_template)


def user_defined_markers(
    tokens: Tokens, pieces: Iterable[bytes], chat_template: str
) -> frozenset[int]:
    """The tokens that llama.cpp prints as text, although a template uses them as markers."""
    return frozenset(
        token
        for token, piece in enumerate(pieces)
        if piece.endswith((b">", b"]"))
        and is_marker(piece.decode(errors="replace"), chat_template)
        and tokens.is_user_defined(token)
    )
