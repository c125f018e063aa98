"""Notices a model that writes the same text over and over."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from llamarail._engine.vocabulary import Vocabulary, byte_vocabulary
from llamarail._errors import ConstraintError

if TYPE_CHECKING:
    from llamarail._engine.matcher import Matcher

# A loop repeats a cycle at least `_REPEATS` times, over at least `_BYTES` bytes.
_REPEATS, _BYTES = 10, 400
_LONGEST_PERIOD = 400
_BYTES_BETWEEN_CHECKS = 32


class LoopDetector:
    """A cycle is no loop if the prompt holds it too, or while the constraint demands more text."""

    def __init__(self, new_matcher: Callable[[Vocabulary], "Matcher"], prompt: str) -> None:
        # The text that repeats, once a loop has been found.
        self.cycle: str | None = None
        self._new_matcher = new_matcher
        self._prompt = prompt
        self._next_check = _BYTES

    def finds_loop(self, text: bytes | bytearray) -> bool:
        """Call it as the text grows."""
        if len(text) < self._next_check:
            return False
        self._next_check = len(text) + _BYTES_BETWEEN_CHECKS
        period = _period_of(bytes(text[-_REPEATS * _LONGEST_PERIOD :]))
        if period is None:
            return False
        if text[-_span(period) :] in self._prompt.encode() or self._is_demanded(text, period):
            # This check reads the whole text, so it must get rarer as that grows.
            self._next_check = len(text) + len(text) // 4
            return False
        start = len(text) - period
        while start and text[start - 1] == text[start - 1 + period]:
            start -= 1
        self.cycle = text[start : start + period].decode(errors="ignore")
        return True

    def _is_demanded(self, text: bytes | bytearray, period: int) -> bool:
        """Whether the last repeats brought the end nearer, as under `minItems`."""
        from llamarail._engine.closing import Closer  # Loading Numba would delay every start.

        matcher, needed = self._new_matcher(byte_vocabulary()), []
        start = len(text) - _span(period) // period * period
        for part in (text[:start], text[start:]):
            if not all(map(matcher.accept_token, part)):
                return False  # Ollama may write what the constraint refuses.
            try:
                needed.append(Closer(matcher).tokens_needed())
            except ConstraintError:  # The end is too far to plan.
                return True
        return needed[1] < needed[0]


def loop_message(cycle: str) -> str:
    return (
        f"the model is in a loop, repeating {cycle!r:.80}: bound the strings and lists, "
        "raise repeat_penalty or the temperature, or set max_tokens to let it run"
    )


def _period_of(tail: bytes) -> int | None:
    for period in range(1, min(_LONGEST_PERIOD, len(tail) // _REPEATS) + 1):
        span = _span(period)
        if tail[-1] == tail[-1 - period] and tail[-span:-period] == tail[period - span :]:
            return period
    return None


def _span(period: int) -> int:
    return max(_REPEATS * period, _BYTES)
