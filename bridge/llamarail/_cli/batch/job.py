"""One run of a batch, from its arguments to its summary."""

import warnings
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, cast

from llamarail._backends.base import Backend
from llamarail._backends.http import SetupError
from llamarail._backends.remote import RemoteBackend
from llamarail._backends.server.backend import LlamaServer
from llamarail._chat.messages import Prompt
from llamarail._cli.batch.examples import read_examples
from llamarail._cli.batch.fields import Fields
from llamarail._cli.batch.output import Output, OutputFile, open_output
from llamarail._cli.batch.records import InputError, Record, Recorder
from llamarail._cli.batch.retries import is_passing, patiently, retried
from llamarail._cli.batch.rows import Layout, Row, Rows
from llamarail._cli.batch.table import Table
from llamarail._cli.console import Exit, UsageError, counted, progress, progress_bar, say
from llamarail._cli.constraints import load_constraint
from llamarail._cli.files.errors import FileError
from llamarail._cli.files.reading import open_input
from llamarail._cli.models import generation_options, open_model, with_system
from llamarail._errors import ConstraintError, LlamarailWarning
from llamarail._frontends.text import regex
from llamarail._grammar.limits import LimitError
from llamarail._grounding.source import SourceError, checked_locale
from llamarail._tasks.results import Completion
from llamarail._tasks.settings import CommonOptions, Options

# A row, with the record in its place in an earlier output.
Item = tuple[Row, Record | None]
Outcome = Completion[Any] | Exception


@dataclass
class Tally:
    total: int
    done: int = 0
    failed: int = 0
    closed: int = 0

    def add(self, record: Record) -> None:
        self.done += 1
        self.failed += record.failed
        self.closed += record.closed


def run_batch(arguments: Namespace) -> Exit:
    job = BatchRun(arguments)
    with ExitStack() as stack:
        file = stack.enter_context(open_input(arguments.input, arguments.encoding, code_pages=True))
        rows = Rows(
            file, Layout(arguments.input_format, arguments.quoting, arguments.sheet), job.fields
        )
        tally = Tally(rows.check(quiet=arguments.quiet))
        output = stack.enter_context(open_output(arguments.output))
        table = arguments.table and stack.enter_context(closing(Table(job.constraint)))

        def keep(record: Record) -> None:
            tally.add(record)
            if table:
                table.add(record)

        existing = output.existing(rows, job.recorder)
        for record in progress(existing, "resuming", quiet=arguments.quiet):
            keep(record)
        resumed = tally.done
        try:
            if tally.done < tally.total:
                job.run(rows, output, tally, keep)
            if table:
                table.write(arguments.table, rows)
        except BaseException as error:
            if tally.done and isinstance(output, OutputFile):
                saved = f"{tally.done:,} of {counted(tally.total, 'row')} are in {output.name}"
                error.add_note(f"{saved}, and the same command resumes")
            raise
    if tally.closed:
        say(
            f"warning: {counted(tally.closed, 'row')} had to be steered to an end, and may be wrong"
        )
    if tally.failed or not arguments.quiet:
        earlier = f" ({resumed:,} from earlier runs)" if resumed else ""
        say(f"{counted(tally.done, 'row')} in {output.name}{earlier}, {tally.failed:,} failed")
    return Exit.FAILED if tally.failed else Exit.OK


class BatchRun:
    """Turns rows into records."""

    def __init__(self, arguments: Namespace) -> None:
        self._arguments = arguments
        self._options = generation_options(arguments)
        loaded = load_constraint(arguments)
        self.constraint = loaded.constraint._in_locale(checked_locale(arguments.locale))
        self.fields = Fields(
            arguments.prompt, arguments.prompt_field, arguments.id_field, arguments.source_field
        )
        self.recorder = Recorder(loaded.identity(), self.fields, is_json=loaded.is_json)
        if arguments.source_field is not None and not self.constraint._needs_source:
            raise UsageError("--source-field has no effect, as the constraint has no quote")
        if arguments.examples is not None:
            with open_input(arguments.examples, arguments.encoding, code_pages=True) as examples:
                self._options["examples"] = read_examples(
                    examples, Layout(), self.fields, self.constraint
                )
        self._last_answered: Row | None = None

    def run(self, rows: Rows, output: Output, tally: Tally, keep: Callable[[Record], None]) -> None:
        """Write the records of the rows that the tally does not count yet, and `keep` each."""
        self._check_constraint_can_be_sent()
        # The summary counts these rows, in place of a warning for each.
        warnings.filterwarnings("ignore", "the output was closed", LlamarailWarning)
        with ExitStack() as stack:
            earlier = chain(self._earlier_records(stack), repeat(None))
            items = islice(zip(rows, earlier, strict=False), tally.done, tally.total)
            model = stack.enter_context(open_model(self._arguments))
            records = self._records(model, items)
            quiet = self._arguments.quiet
            with closing(records), progress_bar(tally.done, tally.total, quiet=quiet) as bar:
                for record in records:
                    output.write(record)
                    if record.failed and not tally.failed:
                        say(f"warning: the first row to fail has {record.cause}")
                    keep(record)
                    if tally.failed:
                        bar.set_postfix(failed=tally.failed, refresh=False)
                    bar.update()
        if tally.done < tally.total:
            raise FileError(f"{rows.name} became shorter while the batch ran")

    def _records(self, model: Backend, items: Iterator[Item]) -> Generator[Record, None, None]:
        if isinstance(model, RemoteBackend):
            model._batch_width = self._arguments.parallel or self._slots(model)
        unanswered: deque[Item] = deque()
        unread: deque[str | None] = deque()

        def prompts() -> Iterator[Prompt]:
            for row, earlier in items:
                unanswered.append((row, known := self._known(row, earlier)))
                unread.append(self._source(row))
                # A row that needs no model keeps its place as an empty chat, refused at once.
                yield [] if known else self._chat(row)

        def sources() -> Iterator[str | None]:
            while unread:
                yield unread.popleft()

        options = cast(CommonOptions, self._options)
        outcomes = model.batch(
            prompts(), self.constraint, source=sources(), return_exceptions=True, **options
        )
        with closing(outcomes):
            for outcome in outcomes:
                row, known = unanswered.popleft()
                yield known or self._record(row, self._retried(model, row, outcome))

    def _known(self, row: Row, earlier: Record | None) -> Record | None:
        """The record of a row that needs no model."""
        if earlier and not earlier.failed and self.recorder.is_record_of(earlier, row):
            return earlier
        return self.recorder.failure(row, InputError(row.fault)) if row.fault else None

    def _chat(self, row: Row) -> Prompt:
        return with_system(row.content, self._arguments.system)

    def _source(self, row: Row) -> str | None:
        return (
            "\n\n".join(row.quotable.values())
            if row.quotable and self.constraint._needs_source
            else None
        )

    def _retried(self, model: Backend, row: Row, outcome: Outcome) -> Outcome:
        """A row that met a passing fault is sent again, and the batch waits for it."""
        if isinstance(outcome, Exception) and is_passing(outcome):
            again, probes = partial(self._complete, model, row), list(self._probes(model))
            outcome = retried(again, outcome, self._arguments.retries, probes)
        if not isinstance(outcome, Exception):
            self._last_answered = row
        elif _would_fail_every_row(outcome):
            raise outcome
        return outcome

    def _complete(self, model: Backend, row: Row) -> Completion[Any]:
        options = self._options | Options(source=self._source(row))
        return model.complete(self._chat(row), self.constraint, **options)

    def _probes(self, model: Backend) -> Iterator[Callable[[], object]]:
        """A tiny request, and the last row that got an answer."""
        yield partial(model.complete, "Say OK.", regex("OK"), max_tokens=1, describe=False)
        if self._last_answered:
            yield partial(self._complete, model, self._last_answered)

    def _record(self, row: Row, outcome: Outcome) -> Record:
        if not isinstance(outcome, Exception):
            return self.recorder.success(row, outcome)
        return self.recorder.failure(row, outcome)

    def _check_constraint_can_be_sent(self) -> None:
        if self.constraint._needs_source:  # Each row has a grammar of its own.
            return
        if self._arguments.ollama is not None:
            self.constraint.to_ollama_format()
        elif self._arguments.server is not None or self._arguments.engine == "gbnf":
            self.constraint.to_gbnf()

    def _slots(self, model: Backend) -> int:
        return (
            patiently(model._slots, self._arguments.retries)
            if isinstance(model, LlamaServer)
            else 1
        )

    def _earlier_records(self, stack: ExitStack) -> Iterator[Record | None]:
        if self._arguments.reuse is None:
            return iter(())
        file = stack.enter_context(open_input(self._arguments.reuse))
        records = (Record.parse(line.encode()) for _, line in file.lines() if line.strip())
        first = next(records, None)
        if first is None or not self.recorder.has_same_constraint(first):
            raise FileError(f"{file.name} is not the output of a batch under this constraint")
        return chain([first], records)


def _would_fail_every_row(error: Exception) -> bool:
    """A `LimitError` or a `SourceError` would not, since a row's own text may cause it."""
    is_general = isinstance(error, SetupError | ConstraintError)
    return is_general and not isinstance(error, LimitError | SourceError)
