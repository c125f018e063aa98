"""Keeps the requests in flight within a context that llama-server's slots share.

Such a server reports the whole context for each slot. If the slots outgrow it together, it fails
every request that it has, whoever sent it. So each request claims the tokens that it is likely to
need, and waits its turn.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock

from llamarail._backends.drivers import Sleep
from llamarail._backends.http import Json
from llamarail._chat.flow import Flow

# A server that is not given a number of slots has this many, and only then shares by default.
_DEFAULT_SLOTS = 4
_LIKELY_ANSWER = 128
_POLL_SECONDS = 0.02
# A stream that has been left unread for so long may wait on this very request, so it is passed.
_PAUSED_SECONDS = 2


@dataclass(eq=False)
class Claim:
    tokens: int
    paused_at: float | None = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.paused_at = time.monotonic()
        try:
            yield
        finally:
            self.paused_at = None

    @property
    def counts(self) -> bool:
        return (since := self.paused_at) is None or time.monotonic() - since < _PAUSED_SECONDS


class Room:
    """Threads and event loops may share one."""

    def __init__(self, properties: Json) -> None:
        self.size: int = (properties.get("default_generation_settings") or {}).get("n_ctx", 0)
        self.slots: int = properties.get("total_slots", 1)
        # The server does not tell, so this is also set once it has run out.
        self.is_shared = self.slots == _DEFAULT_SLOTS and self.size > 0
        self._answer = _LIKELY_ANSWER
        self._claims: list[Claim] = []
        self._retrying = 0
        self._lock = Lock()

    def likely_answer(self, limit: int | None) -> int:
        return min(self._answer, limit or self._answer)

    def note_answer(self, tokens: int) -> None:
        self._answer = max(self._answer, tokens + tokens // 4)

    @contextmanager
    def one_at_a_time(self) -> Iterator[None]:
        """For a request that the server has failed for want of room. Alone, it always fits."""
        with self._lock:
            self.is_shared = True
            self._retrying += 1
        try:
            yield
        finally:
            with self._lock:
                self._retrying -= 1

    @contextmanager
    def claiming(self, tokens: int) -> Iterator[Claim]:
        claim = Claim(tokens)
        with self._lock:
            self._claims.append(claim)
        try:
            yield claim
        finally:
            with self._lock:
                self._claims.remove(claim)

    def turn_of(self, claim: Claim) -> Flow[None]:
        """Wait until a claim fits beside all the earlier ones."""
        while self.is_shared and not self._admits(claim):
            yield Sleep(_POLL_SECONDS)

    def _admits(self, claim: Claim) -> bool:
        with self._lock:
            earlier = [it.tokens for it in self._claims[: self._claims.index(claim)] if it.counts]
        return not earlier or (not self._retrying and sum(earlier) + claim.tokens <= self.size)
