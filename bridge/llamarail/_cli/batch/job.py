"""One run of a batch, from its arguments to its summary."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, islice, repeat, tee
from typing import Any, Never

from tqdm import tqdm

from llamarail._backends.base import Backend
from llamarail._backends.http import OutageError, SetupError
from llamarail._backends.results import Completion
from llamarail._backends.server.backend import LlamaServer
from llamarail._backends.workers import map_in_order
from llamarail._cli.batch.output import Output, OutputFile, open_output
from llamarail._cli.batch.records import InputError, Record, Recorder
from llamarail._cli.batch.retries import Retrier
from llamarail._cli.batch.rows import Row, Rows
from llamarail._cli.console import Exit, counted, say
from llamarail._cli.constraints import load_constraint
from llamarail._cli.models import generation_options, open_model, with_system
from llamarail._errors import ConstraintError, LlamarailWarning
from llamarail._files import FileError, open_text
from llamarail._grammar.limits import LimitError

# A row, with the record in its place in an earlier output.
Task = tuple[Row, Record | None]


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
    job = Job(arguments)
    with open_text(arguments.input) as file:
        rows = Rows(file, arguments.input_format, arguments.prompt_field, arguments.id_field)
        tally = Tally(rows.count())
        with open_output(arguments.output) as output:
            for record in output.existing(rows, job.recorder):
                tally.add(record)
            resumed = tally.done
            try:
                if tally.done < tally.total:
                    job.run(rows, output, tally)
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


class Job:
    """Turns rows into records."""

    def __init__(self, arguments: Namespace) -> None:
        self._arguments = arguments
        self._options = generation_options(arguments)
        source = load_constraint(arguments)
        self._constraint = source.constraint
        self._retrier = Retrier(arguments.retries)
        self.recorder = Recorder(source.identity(), is_json=source.is_json)

    def run(self, rows: Rows, output: Output, tally: Tally) -> None:
        """Write the records of the rows that the tally does not count yet."""
        self._check_constraint_can_be_sent()
        # The summary counts these rows, in place of a warning for each.
        warnings.filterwarnings("ignore", "the output was closed", LlamarailWarning)
        with ExitStack() as stack:
            earlier = chain(self._earlier_records(stack), repeat(None))
            tasks = islice(zip(rows, earlier, strict=False), tally.done, tally.total)
            model = stack.enter_context(open_model(self._arguments))
            stack.callback(self._retrier.cancel)
            is_remote = self._arguments.model is None
            records = (self._from_server if is_remote else self._in_process)(model, tasks)
            with closing(records), self._progress(tally) as bar:
                for record in records:
                    output.write(record)
                    if record.failed and not tally.failed:
                        say(f"warning: the first row to fail has {record.cause}")
                    tally.add(record)
                    if tally.failed:
                        bar.set_postfix(failed=tally.failed, refresh=False)
                    bar.update()
        if tally.done < tally.total:
            raise FileError(f"{rows.name} became shorter while the batch ran")

    def _from_server(self, model: Backend, tasks: Iterator[Task]) -> Generator[Record, None, None]:
        def record(task: Task) -> Record:
            if known := self._known_record(task):
                return known
            row, _ = task
            chat = with_system(row.content, self._arguments.system)
            try:
                completion = self._retrier.call(
                    lambda: model.complete(chat, self._constraint, **self._options)
                )
            except Exception as error:  # A user's validator may raise anything.
                return self._record(row, error)
            return self._record(row, completion)

        return map_in_order(record, tasks, self._arguments.parallel or self._slots(model))

    def _in_process(self, model: Backend, tasks: Iterator[Task]) -> Generator[Record, None, None]:
        asking, system = model._task(self._constraint, self._options), self._arguments.system
        tasks, ahead = tee(tasks)
        items = (
            self._known_record(task) or asking.request(with_system(task[0].content, system))
            for task in ahead
        )
        with closing(model._batch(items)) as outcomes:
            for outcome, (row, _) in zip(outcomes, tasks, strict=True):
                yield outcome if isinstance(outcome, Record) else self._record(row, outcome)

    def _known_record(self, task: Task) -> Record | None:
        """The record of a row that needs no model."""
        row, earlier = task
        if earlier and not earlier.failed and earlier.stamp == self.recorder.stamp(row):
            return earlier
        return self.recorder.failure(row, InputError(row.fault)) if row.fault else None

    def _record(self, row: Row, outcome: Completion[Any] | Exception) -> Record:
        if not isinstance(outcome, Exception):
            return self.recorder.success(row, outcome)
        # Only what this row wrote may have passed a limit. For the other faults no row is to
        # blame, and all the rest would fail too.
        is_general = isinstance(outcome, OutageError | SetupError | ConstraintError)
        if is_general and not isinstance(outcome, LimitError):
            raise outcome
        return self.recorder.failure(row, outcome)

    def _check_constraint_can_be_sent(self) -> None:
        if self._arguments.ollama is not None:
            self._constraint.to_ollama_format()
        elif self._arguments.server is not None or self._arguments.engine == "gbnf":
            self._constraint.to_gbnf()

    def _slots(self, model: Backend) -> int:
        return self._retrier.call(model._slots) if isinstance(model, LlamaServer) else 1

    def _earlier_records(self, stack: ExitStack) -> Iterator[Record | None]:
        if self._arguments.reuse is None:
            return iter(())
        file = stack.enter_context(open_text(self._arguments.reuse))
        records = (Record.parse(line.encode()) for _, line in file.lines() if line.strip())
        first = next(records, None)
        if first is None or not self.recorder.made(first):
            raise FileError(f"{file.name} is not the output of a batch under this constraint")
        return chain([first], records)

    def _progress(self, tally: Tally) -> "tqdm[Never]":
        return tqdm(
            total=tally.total,
            initial=tally.done,
            unit="row",
            file=sys.stderr,
            disable=self._arguments.quiet,
            dynamic_ncols=True,
            # A log file needs few updates.
            mininterval=0.1 if sys.stderr.isatty() else 10,
        )
