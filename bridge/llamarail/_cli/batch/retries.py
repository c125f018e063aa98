"""Sends a request again when it meets a passing fault."""

import random
from collections.abc import Callable
from threading import Event, Lock
from typing import TypeVar

from llamarail._backends.http import OutageError, TransientError
from llamarail._cli.console import say

R = TypeVar("R")

FIRST_DELAY = 0.5
LONGEST_DELAY = 30.0
# A fault that is not an outage may well be the row's own, so it is given up sooner.
_RETRIES_OF_ONE_ROW = 3


class Retrier:
    """Retries with exponential back-off, and reports a spell of trouble once for all threads."""

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._cancelled = Event()
        self._lock = Lock()
        self._is_troubled = False

    def call(self, request: Callable[[], R], after: TransientError | None = None) -> R:
        """`after` is the fault of a first try that has already been made."""
        delay = FIRST_DELAY
        outages = faults = 0
        while True:
            try:
                if after:
                    raise after
                result = request()
            except TransientError as error:
                after = None
                outages += isinstance(error, OutageError)
                faults += not isinstance(error, OutageError)
                if outages > self._retries or faults > min(self._retries, _RETRIES_OF_ONE_ROW):
                    raise
                self._report(error)
                # The jitter keeps the threads from all coming back at the same moment.
                if self._cancelled.wait(delay * random.uniform(0.75, 1.25)):
                    raise
                delay = min(2 * delay, LONGEST_DELAY)
            else:
                self._is_troubled = False
                return result

    def cancel(self) -> None:
        self._cancelled.set()

    def _report(self, error: TransientError) -> None:
        with self._lock:
            if not self._is_troubled and not self._cancelled.is_set():
                say(f"warning: {error}; trying again")
            self._is_troubled = True
