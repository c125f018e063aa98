"""Sends a request again after a passing fault, and tells an outage from a fault of one row."""

import random
from collections.abc import Callable, Sequence
from time import sleep
from typing import TypeVar

from llamarail._backends.http import OutageError, SetupError, StatusError, TransientError
from llamarail._cli.console import say

R = TypeVar("R")

FIRST_DELAY = 0.5
LONGEST_DELAY = 30.0
_RETRIES_OF_ONE_ROW = 3
# A busy server may take a small request and turn away a large one, so these are never a row's.
_BUSY = (429, 503)


def is_passing(error: object) -> bool:
    """Whether a fault may be the server's. A 500 while a prompt is rendered comes wrapped."""
    return any(
        isinstance(it, TransientError)
        or (isinstance(it, StatusError) and not isinstance(it, SetupError) and _status(it) >= 500)
        for it in (error, getattr(error, "__cause__", None))
    )


def patiently(request: Callable[[], R], retries: int) -> R:
    """For a request that no row is to blame for."""
    try:
        return request()
    except Exception as error:
        if not (retries and is_passing(error)):
            raise
        outcome = retried(request, error, retries)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def retried(
    request: Callable[[], R],
    fault: Exception,
    retries: int,
    probes: Sequence[Callable[[], object]] = (),
) -> R | Exception:
    """The result, or the request's own error. Raises `OutageError` if the server stays unwell.

    `probes` are requests that a sound server answers. Only straight after it has answered them is
    a fault the request's own.
    """
    say(f"warning: {fault}; trying again")
    attempts, delay = max(retries, 1), FIRST_DELAY
    for attempt in range(1, attempts + 1):
        # The jitter keeps batches that share a server from all coming back at the same moment.
        sleep(delay * random.uniform(0.75, 1.25))
        delay = min(2 * delay, LONGEST_DELAY)
        is_sound = False
        try:
            if probes and attempt >= min(attempts, _RETRIES_OF_ONE_ROW):
                _send_all(probes)
                is_sound = True
            return request()
        except Exception as error:  # A user's validator may raise anything.
            if not is_passing(error) or (is_sound and _status(error) not in _BUSY):
                return error
            fault = error
    raise OutageError(str(fault)) from fault


def _send_all(probes: Sequence[Callable[[], object]]) -> None:
    for probe in probes:
        try:
            probe()
        except Exception as error:
            if is_passing(error):  # Any other error is an answer too.
                raise


def _status(error: Exception) -> int:
    return (error.status or 0) if isinstance(error, StatusError) else 0
