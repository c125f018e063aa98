"""A reasoning model's free thoughts, which come before the answer, and the markers round them."""

import re
from dataclasses import dataclass
from typing import Self

from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.masks import pack


@dataclass(frozen=True)
class ThinkingMarkers:
    """For Qwen these are "<think>\\n", "</think>" and "\\n</think>\\n\\n"."""

    # What starts the thoughts, or "" if that is not known.
    opening: str
    # The marker with which the model ends them.
    end: str
    # All that stands between the thoughts and the answer. It holds `end`.
    closing: str

    @classmethod
    def ending_with(cls, end: str) -> Self:
        """What can be told from the end marker alone."""
        opening = ""
        if closer := re.fullmatch(r"([<\[]\|?)/(.+)", end):
            opening = closer[1] + closer[2]
        elif closer := re.fullmatch(r"<(\w+)\|>", end):
            opening = f"<|{closer[1]}>"
        return cls(opening, end, "\n</think>\n\n" if end == "</think>" else f"\n{end}")

    @property
    def after_end(self) -> str:
        """What the model was trained to write between the end marker and the answer."""
        return self.closing.partition(self.end)[2]

    def is_open(self, prompt: str) -> bool:
        """Whether a prompt leaves the model at the start of its thoughts."""
        return bool(self.opening) and prompt.rstrip().endswith(self.opening.strip())


class ThoughtFilter:
    """Takes the markers out of thoughts that arrive in pieces."""

    def __init__(self, thinking: ThinkingMarkers) -> None:
        self.is_over = False
        self._end = thinking.end
        self._opener = thinking.opening.strip()
        self._held = ""

    def add(self, text: str) -> str:
        """The text that is now known to be thought. Whatever follows the end marker is dropped."""
        held = self._held + text
        if self._opener:
            start = held.lstrip()
            if self._opener.startswith(start):
                self._held = held
                return ""
            held, self._opener = start.removeprefix(self._opener), ""
        if self._end in held:
            self.is_over, self._held = True, ""
            return held[: held.index(self._end)]
        cut = next(i for i in range(len(held) + 1) if self._end.startswith(held[i:]))
        self._held = held[cut:]
        return held[:cut]

    def flush(self) -> str:
        """What was held back as the possible start of a marker, when the thoughts are cut short."""
        held, self._held = self._held, ""
        return "" if held.strip() == self._opener else held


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
