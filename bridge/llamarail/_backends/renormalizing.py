"""Turns a server's log-probabilities into shares among the tokens that the constraint allows.

A server gives them from before its grammar, for the written token and the likeliest 20. Under a
choice of yes or no it may give "The" 0.6, "yes" 0.3 and "no" 0.1, of which "yes" has a share of
0.75. An allowed token that is not listed is missed, so a share can come out too high.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from llamarail._backends.http import Json
from llamarail._decode.confidence import NEGLIGIBLE, Rival
from llamarail._engine.vocabulary import byte_vocabulary
from llamarail._tasks.request import Request
from llamarail._tasks.transcript import Piece

# The most that Ollama lists.
CANDIDATES = 20
_LOWEST = -100.0

# Both servers send them in OpenAI's shape.
Logprobs = list[Json] | None


class Renormalizer:
    """Follows one answer. Making one compiles, so keep that off an event loop.

    `decode` turns the server's reply into the constraint's text, where the two differ.
    """

    def __init__(self, request: Request, decode: Callable[[str], str] | None = None) -> None:
        self._matcher = request.writable.text_matcher(byte_vocabulary())
        self._lists_rivals = request.settings.tuning.top_logprobs > 0
        self._decode = decode
        self._reply = self._text = ""
        # Ollama may write what the constraint refuses, and nothing is known from there on.
        self._is_lost = False

    def weighed(self, piece: Piece, written: str, logprobs: Logprobs) -> Piece:
        """The piece for a token that the server has written, with that token's share."""
        own = self._added_by(written.encode(errors="replace"))
        if logprobs:
            piece = self._with_shares(piece, own, *logprobs)
        self._is_lost = self._is_lost or not all(map(self._matcher.accept_token, own))
        if self._decode:
            self._reply += written
            self._text = self._decode(self._reply)
        return piece

    def _with_shares(self, piece: Piece, own: bytes, token: Json, *later: Json) -> Piece:
        """A server sends the tokens of one character together, and rivals count for the first."""
        logprob = _logprob(token)
        # Each allowed text's probability, as a multiple of the written token's.
        weights, was_any_refused = {own: 1.0}, False
        for other in token.get("top_logprobs") or ():
            gap = _logprob(other) - logprob
            if _bytes(other) == _bytes(token) or (gap < -NEGLIGIBLE and not self._lists_rivals):
                continue
            text = self._added_by(_bytes(other))
            if text == own or self._allows(text, is_space=_bytes(other).isspace()):
                weights[text] = weights.get(text, 0) + math.exp(gap)
            else:
                was_any_refused = True
        # Where the grammar rules nothing out, the unlisted tokens count too.
        total = max(sum(weights.values()), 0 if was_any_refused else math.exp(-logprob))
        share = weights.pop(own) / total * math.exp(sum(map(_logprob, later)))
        rivals = [Rival(text, weight / total) for text, weight in weights.items()]
        return replace(piece, probability=share, rivals=rivals if self._lists_rivals else ())

    def _added_by(self, token: bytes) -> bytes:
        if not self._decode:
            return token
        text = self._decode(self._reply + token.decode(errors="ignore"))
        return text[len(self._text) :].encode(errors="replace")

    def _allows(self, text: bytes, *, is_space: bool) -> bool:
        if self._is_lost:
            return True
        if not text:  # It is the layout of Ollama's JSON, or it ends the text.
            return is_space or self._matcher.is_accepting
        taken = sum(1 for _ in takewhile(self._matcher.accept_token, text))
        self._matcher.rollback(taken)
        return taken == len(text)


def _logprob(token: Json) -> float:
    """A probability that underflows comes as null, or as the lowest float."""
    logprob = token.get("logprob")
    return _LOWEST if logprob is None else max(logprob, _LOWEST)


def _bytes(token: Json) -> bytes:
    return bytes(token.get("bytes") or token.get("token", "").encode(errors="replace"))
