"""The free thoughts that come before a constrained answer, token by token."""

from llamarail._decode.thinking import Thinking
from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.lexicon import pack


class Reasoning:
    """Watches for the marker that ends the thoughts, which may be a token or span several."""

    def __init__(self, thinking: Thinking, tokenizer: Tokenizer, budget: int | None) -> None:
        self.budget = budget
        # What to write for a model that has not ended its thoughts by itself.
        self.closing = tokenizer.fragment(thinking.closing)
        # Either marker may be a control token, and no other control token belongs in thoughts.
        allowed = tokenizer.printable.copy()
        allowed[tokenizer.fragment(thinking.opening + thinking.end)] = True
        self.mask = pack(allowed)
        self._thinking = thinking
        self._tokenizer = tokenizer
        self._recent = b""

    def read(self, token: int) -> tuple[bool, list[int] | None]:
        """Whether to keep a sampled token and, if it ends the thoughts, what is left to write."""
        tokenizer, end, gap = self._tokenizer, self._thinking.end.encode(), self._thinking.after_end
        if token in tokenizer.end_tokens:
            return False, self.closing
        piece = tokenizer.spelling(token)
        self._recent = self._recent[-len(end) :] + piece
        _, has_ended, overhang = self._recent.partition(end)
        if not has_ended:
            return True, None
        if not overhang:
            return True, tokenizer.fragment(gap)
        if overhang.isspace() and not gap.strip():
            return True, []
        # The token runs on into the answer, unchecked: write only the marker's part of it.
        rest = piece.removesuffix(overhang).decode(errors="ignore") + gap
        return False, min(tokenizer.fragment(rest), self.closing, key=len)
