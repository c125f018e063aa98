"""The free thoughts that come before a constrained answer, token by token."""

from llamarail._decode.thinking import ThinkingMarkers
from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.lexicon import pack


class ThinkingPhase:
    """Watches for the marker that ends the thoughts, which may be a token or span several."""

    def __init__(self, markers: ThinkingMarkers, tokenizer: Tokenizer, budget: int | None) -> None:
        self.budget = budget
        # What to write for a model that has not ended its thoughts by itself.
        self.closing = tokenizer.fragment(markers.closing)
        # Either marker may be a control token, and no other control token belongs in thoughts.
        allowed = tokenizer.printable.copy()
        allowed[tokenizer.fragment(markers.opening + markers.end)] = True
        self.mask = pack(allowed)
        self._markers = markers
        self._tokenizer = tokenizer
        self._recent = b""

    def read(self, token: int) -> tuple[bool, list[int] | None]:
        """Whether to keep a sampled token and, if it ends the thoughts, what is left to write."""
        tokenizer = self._tokenizer
        end, after_end = self._markers.end.encode(), self._markers.after_end
        if token in tokenizer.end_tokens:
            return False, self.closing
        piece = tokenizer.spelling(token)
        self._recent = self._recent[-len(end) :] + piece
        _, has_ended, overhang = self._recent.partition(end)
        if not has_ended:
            return True, None
        if not overhang:
            return True, tokenizer.fragment(after_end)
        if overhang.isspace() and not after_end.strip():
            return True, []
        # The token spills into the answer, which no mask has checked. Keep only the marker's part.
        rest = piece.removesuffix(overhang).decode(errors="ignore") + after_end
        return False, min(tokenizer.fragment(rest), self.closing, key=len)
