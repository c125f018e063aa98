"""The `logprobs` of a reply's content, whose tokens join up to exactly that content.

The model's tokens need not: a frame's closing or a stop string may start inside one, which is then
cut, and a value may have been respelled, whose tokens then count as one.
"""

import math
import sys

from llamarail._decode.confidence import Rival
from llamarail._openai.request import Json
from llamarail._tasks.transcript import Transcript

# As in OpenAI's replies, since JSON has no infinity.
_LOWEST = -9999.0
_UNSETTLED = sys.maxsize


class Logprobs:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._top = transcript.request.settings.tuning.top_logprobs
        self._content = bytearray()
        # How much of the content, and how many tokens, have been listed.
        self._listed_bytes = self._listed_tokens = 0
        # The product over the tokens so far of a value that was respelled.
        self._carried = 1.0
        # A part of the transcript, and where it starts as written and in the content.
        self._part = self._written = self._own = 0

    def after(self, text: str, *, is_last: bool) -> list[Json]:
        """Add to the content, and list the tokens that it now holds whole."""
        opening = self._transcript.request.offer.answer_opening
        if text and not self._content and self._transcript.text.startswith(opening):
            self._own -= len(opening.encode())
        self._content += text.encode()
        entries = []
        for token in self._transcript.tokens[self._listed_tokens :]:
            end = self._offset_of(token.end)
            if end is not None and end > len(self._content) and not is_last:
                break
            self._listed_tokens += 1
            if end is None:
                self._carried *= token.probability
            elif piece := bytes(self._content[self._listed_bytes : max(end, 0)]):
                rivals = token.rivals if self._carried == 1 else ()
                own = Rival(piece, self._carried * token.probability)
                ranked = sorted([own, *rivals], key=lambda it: -it.probability)[: self._top]
                entries.append(_entry(own) | {"top_logprobs": list(map(_entry, ranked))})
                self._listed_bytes, self._carried = self._listed_bytes + len(piece), 1.0
        return entries

    def _offset_of(self, written: int) -> int | None:
        """Where a written byte is in the content, or None inside a value that was respelled."""
        parts = self._transcript.parts
        while written > self._written:
            if self._part == len(parts) or (part := parts[self._part]).is_ambiguous:
                return _UNSETTLED
            if written < self._written + len(part.written):
                return self._own + written - self._written if part.own == part.written else None
            self._part += 1
            self._written += len(part.written)
            self._own += len(part.own)
        return self._own


def _entry(token: Rival) -> Json:
    logprob = math.log(token.probability) if token.probability > 0 else _LOWEST
    text = token.piece.decode(errors="replace")
    return {"token": text, "logprob": logprob, "bytes": list(token.piece)}
