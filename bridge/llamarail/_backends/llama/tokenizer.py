"""llama.cpp's tokenizer for one model."""

from functools import cached_property

import llama_cpp
import numpy as np
from llama_cpp import Llama

from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.vocabulary import Vocabulary, user_defined_markers

_SPECIAL = (
    llama_cpp.LLAMA_TOKEN_ATTR_CONTROL
    | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
    | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED
)


class LlamaTokenizer(Tokenizer):
    """The model must stay open. The markers of `chat_template` never match text."""

    def __init__(
        self, llm: Llama, vocab: Vocabulary | None = None, chat_template: str | None = None
    ) -> None:
        vocab = vocab or Vocabulary.from_llama(llm)
        handle = llama_cpp.llama_model_get_vocab(llm.model)
        assert handle is not None
        if chat_template:
            vocab = vocab._without(
                frozenset(user_defined_markers(handle, vocab.pieces, chat_template))
            )
        super().__init__(vocab)
        self._handle = handle
        self.bos = llm.token_bos() if llama_cpp.llama_vocab_get_add_bos(handle) else None

    def tokenize(self, text: bytes, *, special: bool = False) -> list[int]:
        size = len(text) + 8
        while True:
            tokens = (llama_cpp.llama_token * size)()
            count = llama_cpp.llama_tokenize(
                self._handle, text, len(text), tokens, size, False, special
            )
            if count >= 0:
                return list(tokens[:count])
            size = -count

    def spelling(self, token: int) -> bytes:
        if token < 0:
            return b""
        return self.vocab.pieces[token] or llama_cpp.llama_vocab_get_text(self._handle, token)

    @cached_property
    def controls(self) -> dict[str, int]:
        return {
            spelling: token
            for token in np.flatnonzero(self.lengths == 0).tolist()
            if llama_cpp.llama_vocab_get_attr(self._handle, token) & _SPECIAL
            and (spelling := self.spelling(token).decode(errors="ignore"))
        }
