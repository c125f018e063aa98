"""Guides say which tokens may come next: one on llamarail's masks, one on llama.cpp's GBNF."""

from typing import Protocol

from llama_cpp import Llama

from llamarail._backends.llama.jump import forced_tokens, tokens_in
from llamarail._backends.llama.samplers import GrammarSampler, TokenIds
from llamarail._backends.llama.tokenizer import Tokenizer
from llamarail._engine.closing import Closer
from llamarail._engine.matcher import Matcher


class Guide(Protocol):
    # Set where the text must finish within its budget.
    closer: Closer | None

    def allowed(self) -> TokenIds:
        """The tokens that may come next, end tokens included."""

    def forced(self) -> list[int]:
        """The next tokens, as far as the constraint leaves the model no choice of text."""

    def accept(self, token: int) -> None:
        """Move past an allowed token that is not an end token."""


class MaskGuide:
    def __init__(self, matcher: Matcher, tokenizer: Tokenizer, *, close: bool) -> None:
        self.closer = Closer(matcher) if close else None
        self._matcher = matcher
        self._tokenizer = tokenizer
        self._written = bytearray()

    def allowed(self) -> TokenIds:
        return tokens_in(self._matcher._mask())

    def forced(self) -> list[int]:
        return forced_tokens(self._matcher, self._tokenizer, self._written)

    def accept(self, token: int) -> None:
        accepted = (self.closer or self._matcher).accept_token(token)
        assert accepted
        self._written += self._tokenizer.vocab.pieces[token]


class GrammarGuide:
    closer: Closer | None = None

    def __init__(self, llm: Llama, gbnf: str, tokenizer: Tokenizer) -> None:
        self._grammar = GrammarSampler(llm, gbnf)
        # llama.cpp would let a control token match as its spelling, though it prints nothing.
        self._candidates = tokenizer.printable

    def allowed(self) -> TokenIds:
        return self._grammar.keep(self._candidates)

    def forced(self) -> list[int]:
        return []

    def accept(self, token: int) -> None:
        self._grammar.accept(token)
