"""llama.cpp's tokenizer for one model."""

from functools import cached_property

import numpy as np
from llama_cpp import Llama

from llamarail._backends.llama.native import tokens_of
from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.vocabulary import Vocabulary, user_defined_markers, without


class LlamaTokenizer(Tokenizer):
    """The model must stay open. The markers of `chat_template` never match text."""

    def __init__(
        self, llm: Llama, vocab: Vocabulary | None = None, chat_template: str | None = None
    ) -> None:
        vocab = vocab or Vocabulary.from_llama(llm)
        self._tokens = tokens = tokens_of(llm)
        if chat_template:
            vocab = without(vocab, user_defined_markers(tokens, vocab.pieces, chat_template))
        super().__init__(vocab)
        self.bos = llm.token_bos() if tokens.adds_bos else None

    def tokenize(self, text: bytes, *, special: bool = False) -> list[int]:
        return self._tokens.tokenize(text, special=special)

    def spelling(self, token: int) -> bytes:
        return b"" if token < 0 else self.vocab.pieces[token] or self._tokens.name(token)

    @cached_property
    def controls(self) -> dict[str, int]:
        return {
            spelling: token
            for token in np.flatnonzero(self.lengths == 0).tolist()
            if self._tokens.is_special(token)
            and (spelling := self.spelling(token).decode(errors="ignore"))
        }
