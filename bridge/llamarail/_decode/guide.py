"""A guide says which tokens a constraint allows next."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import takewhile

from llamarail._decode.jump import forced_tokens
from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.closing import Closer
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
