"""Asks the model about each row, and turns what comes back into records."""

from argparse import Namespace
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from llamarail._backends.base import runtime_of
from llamarail._backends.http import SetupError, StatusError
from llamarail._backends.remote import RemoteRuntime
from llamarail._cli.batch.records import InputError, Record, Recorder
from llamarail._cli.batch.retries import is_passing, patiently, retried
from llamarail._cli.batch.rows import Row
from llamarail._cli.batch.spans import quotable_text
from llamarail._cli.models import identify_model, open_model, with_system
from llamarail._compiled import Compiled
from llamarail._documents.extracting import Extract, with_progress
from llamarail._errors import BackendError, ConstraintError
from llamarail._frontends.text import from_regex
from llamarail._grammar.limits import LimitError
from llamarail._grounding.source import SourceError
from llamarail._learning.answerers import row_answerer
from llamarail._tasks.flows import TaskFlow, answer, unwatched
from llamarail._tasks.results import Completion
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import Options

# A row, with the record in its place in an earlier output.
Item = tuple[Row, Record | None]
Outcome = Completion[Any] | Exception


class Answerer:
    """The model that the command line names, held to one constraint."""

    # Set once the model is open.
    _answer: Extract

    def __init__(self, arguments: Namespace, constraint: Compiled[Any], options: Options) -> None:
        self._arguments = arguments
        self._constraint = constraint
        self._options = options
        self._last_answered: Row | None = None
        self._identity: list[str] | None = None

    def prepare(self) -> list[str]:
        """Check what can be checked with no model loaded, and give the model's identity."""
        if not self._constraint.needs_source:  # Otherwise each row has a grammar of its own.
            if self._arguments.ollama is not None:
                self._constraint.ollama_format()
            elif self._arguments.server is not None or self._arguments.engine == "gbnf":
                _ = self._constraint.gbnf
        self._identity = self._identify()
        return self._identity

    @contextmanager
    def answering(self, items: Iterator[Item], recorder: Recorder) -> Iterator[Iterator[Record]]:
        """Open the model, and give each row's record in turn."""
        with open_model(self._arguments) as backend:
            model = runtime_of(backend)
            if isinstance(model, RemoteRuntime):
                slots = partial(patiently, model.slots, self._arguments.retries)
                model.batch_width = self._arguments.parallel or slots()
            with closing(self._records(model, items, recorder)) as records:
                yield records
        if isinstance(model, RemoteRuntime):
            with suppress(StatusError):  # The server is no longer needed.
                self._check_identity(identify_model(self._arguments))

    def _records(
        self, model: Runtime, items: Iterator[Item], recorder: Recorder
    ) -> Generator[Record, None, None]:
        unanswered: deque[Item] = deque()
        watch = unwatched if self._arguments.quiet else with_progress
        self._answer = row_answerer(model, self._constraint, self._options, watch)

        def flows() -> Iterator[TaskFlow[Any]]:
            for row, earlier in items:
                known = recorder.reused(row, earlier)
                if not known and row.fault:
                    known = recorder.failure(row, InputError(row.fault))
                unanswered.append((row, known))
                yield self._flow(None if known else row)

        with closing(model.outcomes(flows(), return_exceptions=True)) as outcomes:
            for outcome in outcomes:
                row, known = unanswered.popleft()
                yield known or _record(recorder, row, self._settled(model, row, outcome))

    def _flow(self, row: Row | None) -> TaskFlow[Any]:
        """A row that needs no model only keeps its place."""
        if row is not None:
            chat = with_system(row.prompt, self._arguments.system)
            return (yield from self._answer(chat, row.document or quotable_text(row)))
        return None

    def _settled(self, model: Runtime, row: Row, outcome: Outcome) -> Outcome:
        """A row that met a passing fault is sent again, and the batch waits for it."""
        if isinstance(outcome, Exception) and is_passing(outcome):
            again, probes = partial(self._complete, model, row), list(self._probes(model))
            outcome = retried(again, outcome, self._arguments.retries, probes)
            self._check_identity(self._identify())
        if not isinstance(outcome, Exception):
            self._last_answered = row
        elif _would_fail_every_row(outcome):
            raise outcome
        return outcome

    def _probes(self, model: Runtime) -> Iterator[Callable[[], object]]:
        """A tiny request, and the last row that got an answer."""
        tiny = model.task(from_regex("OK"), {"max_tokens": 1, "describe": False})
        yield lambda: model.run(answer(tiny, "Say OK."))
        if self._last_answered:
            yield partial(self._complete, model, self._last_answered)

    def _complete(self, model: Runtime, row: Row) -> Outcome:
        outcome: Outcome = model.run(self._flow(row))
        return outcome

    def _check_identity(self, identity: list[str]) -> None:
        if identity != self._identity:
            raise BackendError("the server changed its model while the batch ran")

    def _identify(self) -> list[str]:
        return patiently(partial(identify_model, self._arguments), self._arguments.retries)


def _record(recorder: Recorder, row: Row, outcome: Outcome) -> Record:
    if isinstance(outcome, Exception):
        return recorder.failure(row, outcome)
    return recorder.success(row, outcome)


def _would_fail_every_row(error: Exception) -> bool:
    """A `LimitError` or a `SourceError` would not, since a row's own text may cause it."""
    is_general = isinstance(error, SetupError | ConstraintError)
    return is_general and not isinstance(error, LimitError | SourceError)
