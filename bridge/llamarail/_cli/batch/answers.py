"""Asks the model about each row, and waits out a server's passing faults."""

import random
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from time import sleep
from typing import Any, TypeVar

from llamarail._backends.http import OutageError, SetupError, StatusError, TransientError
from llamarail._backends.remote import RemoteRuntime
from llamarail._cli.batch.records import InputError, Record, Recorder
from llamarail._cli.batch.rows import Row
from llamarail._cli.console import say
from llamarail._cli.models import identify_model, with_system
from llamarail._compiled import Compiled
from llamarail._documents.extracting import with_progress
from llamarail._errors import BackendError, ConstraintError
from llamarail._frontends.text import from_regex
from llamarail._grammar.limits import LimitError
from llamarail._grounding.source import SourceError
from llamarail._learning.routing import row_answerer
from llamarail._tasks.flows import TaskFlow, answer, unwatched
from llamarail._tasks.results import Completion
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import Options

R = TypeVar("R")
# A row, with the record in its place in an earlier output.
Item = tuple[Row, Record | None]
Outcome = Completion[Any] | Exception

_FIRST_DELAY, _LONGEST_DELAY = 0.5, 30.0
_RETRIES_OF_ONE_ROW = 3
# A busy server may take a small request and turn away a large one, so these are never a row's.
_BUSY = (429, 503)


class BatchModel:
    """An open model, held to one constraint. `identity` is that which the stamps have."""

    def __init__(
        self,
        model: Runtime,
        identity: list[str],
        constraint: Compiled[Any],
        options: Options,
        arguments: Namespace,
    ) -> None:
        self._model, self._identity, self._arguments = model, identity, arguments
        if isinstance(model, RemoteRuntime):
            model.batch_width = arguments.parallel or _patiently(model.slots, arguments.retries)
        watch = unwatched if arguments.quiet else with_progress
        self._answer = row_answerer(model, constraint, options, watch)
        self._last_answered: Row | None = None

    def records(self, items: Iterator[Item], recorder: Recorder) -> Generator[Record, None, None]:
        unanswered: deque[Item] = deque()

        def flows() -> Iterator[TaskFlow[Any]]:
            for row, earlier in items:
                known = recorder.reused(row, earlier)
                if not known and row.fault:
                    known = recorder.failure(row, InputError(row.fault))
                unanswered.append((row, known))
                yield self._flow(None if known else row)

        with closing(self._model.outcomes(flows(), return_exceptions=True)) as outcomes:
            for outcome in outcomes:
                row, known = unanswered.popleft()
                if known:
                    yield known
                elif isinstance(outcome := self._settled(row, outcome), Exception):
                    yield recorder.failure(row, outcome)
                else:
                    yield recorder.success(row, outcome)
        if isinstance(self._model, RemoteRuntime):
            with suppress(StatusError):  # The server is no longer needed.
                self._check_identity(identify_model(self._arguments))

    def _flow(self, row: Row | None) -> TaskFlow[Any]:
        """A row that needs no model only keeps its place."""
        if row is not None:
            chat = with_system(row.prompt, self._arguments.system)
            return (yield from self._answer(chat, row.document or row.quotable_text))
        return None

    def _settled(self, row: Row, outcome: Outcome) -> Outcome:
        """A row that met a passing fault is sent again, and the batch waits for it."""
        if isinstance(outcome, Exception) and _is_passing(outcome):
            again, probes = partial(self._complete, row), list(self._probes())
            outcome = _retried(again, outcome, self._arguments.retries, probes)
            self._check_identity(identify_patiently(self._arguments))
        if not isinstance(outcome, Exception):
            self._last_answered = row
        elif _would_fail_every_row(outcome):
            raise outcome
        return outcome

    def _probes(self) -> Iterator[Callable[[], object]]:
        """A tiny request, and the last row that got an answer."""
        tiny = self._model.task(from_regex("OK"), {"max_tokens": 1, "describe": False})
        yield lambda: self._model.run(answer(tiny, "Say OK."))
        if self._last_answered:
            yield partial(self._complete, self._last_answered)

    def _complete(self, row: Row) -> Any:
        return self._model.run(self._flow(row))

    def _check_identity(self, identity: list[str]) -> None:
        if identity != self._identity:
            raise BackendError("the server changed its model while the batch ran")


def identify_patiently(arguments: Namespace) -> list[str]:
    return _patiently(partial(identify_model, arguments), arguments.retries)


def _would_fail_every_row(error: Exception) -> bool:
    """A `LimitError` or a `SourceError` would not, since a row's own text may cause it."""
    is_general = isinstance(error, SetupError | ConstraintError)
    return is_general and not isinstance(error, LimitError | SourceError)


def _is_passing(error: object) -> bool:
    """Whether a fault may be the server's. A 500 while a prompt is rendered comes wrapped."""
    return any(
        isinstance(it, TransientError)
        or (isinstance(it, StatusError) and not isinstance(it, SetupError) and _status(it) >= 500)
        for it in (error, getattr(error, "__cause__", None))
    )


def _patiently(request: Callable[[], R], retries: int) -> R:
    """For a request that no row is to blame for."""
    try:
        return request()
    except Exception as error:
        if not (retries and _is_passing(error)):
            raise
        outcome = _retried(request, error, retries)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _retried(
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
    attempts, delay = max(retries, 1), _FIRST_DELAY
    for attempt in range(1, attempts + 1):
        # The jitter keeps batches that share a server from all coming back at the same moment.
        sleep(delay * random.uniform(0.75, 1.25))
        delay = min(2 * delay, _LONGEST_DELAY)
        is_sound = False
        try:
            if probes and attempt >= min(attempts, _RETRIES_OF_ONE_ROW):
                _send_all(probes)
                is_sound = True
            return request()
        except Exception as error:  # A user's validator may raise anything.
            if not _is_passing(error) or (is_sound and _status(error) not in _BUSY):
                return error
            fault = error
    raise OutageError(str(fault)) from fault


def _send_all(probes: Sequence[Callable[[], object]]) -> None:
    for probe in probes:
        try:
            probe()
        except Exception as error:
            if _is_passing(error):  # Any other error is an answer too.
                raise


def _status(error: Exception) -> int:
    return (error.status or 0) if isinstance(error, StatusError) else 0
