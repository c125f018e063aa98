"""One run of a batch, from its arguments to its summary."""

import os
import shlex
import sys
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice, repeat
from typing import IO

from llamarail._backends.base import runtime_of
from llamarail._cli import exact_json
from llamarail._cli.batch.answers import BatchModel, Item, identify_patiently
from llamarail._cli.batch.fields import Fields
from llamarail._cli.batch.output import Output, OutputChangedError, OutputFile, open_output
from llamarail._cli.batch.records import Json, Record, Recorder
from llamarail._cli.batch.review import ReviewPage
from llamarail._cli.batch.rows import FileRows, FolderRows, Layout, Rows, is_folder
from llamarail._cli.batch.stamps import MODEL, differences, digest, option_hashes, short_hash
from llamarail._cli.batch.table import check_table, write_table
from llamarail._cli.console import Exit, UsageError, counted, progress, progress_bar, say
from llamarail._cli.constraints import LoadedConstraint, load_constraint
from llamarail._cli.files import (
    STANDARD_INPUT,
    InputFile,
    check_inputs,
    check_output,
    open_input,
    place_of,
)
from llamarail._cli.learning import task_of
from llamarail._cli.models import identify_model, open_model
from llamarail._constraint import as_compiled
from llamarail._errors import LlamarailError, LlamarailWarning
from llamarail._files import FileError, is_same_file, reporting


def run_batch(arguments: Namespace) -> Exit:
    inputs = check_inputs(arguments, arguments.input, arguments.reuse, arguments.examples)
    models = filter(None, (arguments.model, arguments.mmproj, arguments.learned))
    inputs += map(os.path.expanduser, models)
    loaded = load_constraint(arguments)
    outputs = _check_outputs(arguments, inputs)
    inputs.remove(arguments.input)
    with tempfile.TemporaryFile() as kept:
        job = _Job(arguments, loaded, kept)
        with _open_rows(arguments, own=[*inputs, *outputs]) as rows:
            return job.run(rows)


class _Job:
    """Everything is checked before the first row is generated, and again after the last.

    The table and the review page are written at the end, from a copy of the records in `kept`.
    """

    def __init__(self, arguments: Namespace, loaded: LoadedConstraint, kept: IO[bytes]) -> None:
        self._arguments, self._kept = arguments, kept
        self._constraint, self._options = task_of(arguments, as_compiled(loaded.constraint))
        if arguments.source_field is not None and not self._constraint.needs_source:
            raise UsageError("--source-field has no effect, as the constraint has no quote")
        self._constraint_hash = digest(loaded.identity())
        self._hashes = option_hashes(arguments, self._options)
        # Counts of the records so far, and the settings in their stamps.
        self._done = self._failed = self._closed = self._borrowed = 0
        self._settings: set[str] = set()

    def run(self, rows: Rows) -> Exit:
        arguments = self._arguments
        total = rows.check(quiet=arguments.quiet)
        if arguments.table:
            check_table(arguments.table, total)
        page = ReviewPage(arguments.review, self._constraint) if arguments.review else None
        with open_output(arguments.output) as output:
            existing = output.existing(rows, self._constraint_hash)
            for record in progress(existing, "resuming", quiet=arguments.quiet):
                self._keep(record)
            resumed = self._done
            identity = self._prepare() if resumed < total else self._identify_author(output)
            self._check_settings(identity, output)
            with self._noting_progress(output, total):
                if resumed < total:
                    self._generate(rows, total, identity, output)
                if arguments.table:
                    write_table(arguments.table, self._constraint, rows, self._results)
                if page:
                    page.write(rows, self._results(), self._constraint_hash)
        self._summarize(output, resumed)
        return Exit.FAILED if self._failed else Exit.OK

    def _keep(self, record: Record) -> None:
        self._done += 1
        self._failed += record.failed
        self._closed += record.members.get("finish_reason") == "closed"
        self._borrowed += "reused" in record.members
        self._settings.add(record.stamp.settings)
        if self._arguments.table or self._arguments.review:
            self._kept.write(record.line)

    def _results(self) -> Iterator[Json]:
        self._kept.seek(0)
        yield from map(exact_json.loads, self._kept)

    def _prepare(self) -> list[str]:
        """Check what can be checked with no model loaded, and give the model's identity."""
        arguments = self._arguments
        if not self._constraint.needs_source:  # Otherwise each row has a grammar of its own.
            if arguments.ollama is not None:
                self._constraint.ollama_format()
            elif arguments.server is not None or arguments.engine == "gbnf":
                _ = self._constraint.gbnf
        return identify_patiently(arguments)

    def _identify_author(self, output: Output) -> list[str]:
        """A finished batch needs no model, so the identity may be empty."""
        try:
            return identify_model(self._arguments) if any(self._settings) else []
        except LlamarailError as error:
            say(f"warning: cannot tell whether this model wrote {output.name}: {error}")
            return []

    def _check_settings(self, identity: list[str], output: Output) -> None:
        """Refuse to mix answers, or to pass those of other settings off as new."""
        if identity:
            self._hashes[MODEL] = short_hash(identity)
        if changed := differences(self._settings, self._hashes):
            raise FileError(
                f"{output.name} was written with other settings: {', '.join(changed)}. Restore "
                "them to resume, choose a new output to start again, or keep its answers and do "
                f"only the rest with --reuse {shlex.quote(output.name)} -o NEW"
            )
        if "" in self._settings:
            say(f"warning: {output.name} has rows whose model and options were not recorded")

    @contextmanager
    def _noting_progress(self, output: Output, total: int) -> Iterator[None]:
        try:
            yield
        except OutputChangedError:
            raise
        except BaseException as error:
            if self._done and isinstance(output, OutputFile):
                saved = f"{self._done:,} of {counted(total, 'row')} are in {output.name}"
                error.add_note(f"{saved}, and the same command resumes")
            raise

    def _generate(self, rows: Rows, total: int, identity: list[str], output: Output) -> None:
        """Write the records of the rows that are not done yet."""
        arguments, constraint = self._arguments, self._constraint
        is_json = constraint.schema is not None
        recorder = Recorder(rows, self._constraint_hash, self._hashes, is_json)
        # The summary counts these rows, in place of a warning for each.
        warnings.filterwarnings("ignore", "the output was closed", LlamarailWarning)
        with self._items(rows) as items, open_model(arguments) as model:
            answerer = BatchModel(runtime_of(model), identity, constraint, self._options, arguments)
            records = answerer.records(islice(items, self._done, None), recorder)
            with closing(records), progress_bar(self._done, total, quiet=arguments.quiet) as bar:
                for record in records:
                    output.write(record)
                    if record.failed and not self._failed:
                        row_id, error = record.members["id"], record.members["error"]
                        cause = f"id {exact_json.dumps(row_id)}: {error['message']}"
                        say(f"warning: the first row to fail has {cause}")
                    self._keep(record)
                    if self._failed:
                        bar.set_postfix(failed=self._failed, refresh=False)
                    bar.update()

    @contextmanager
    def _items(self, rows: Rows) -> Iterator[Iterator[Item]]:
        """Each row with its record in --reuse: by its place, or in a folder by its file's name."""
        if self._arguments.reuse is None:
            yield zip(rows, repeat(None))
            return
        with open_input(self._arguments.reuse) as file:
            records = (Record.parse(line.encode()) for _, line in file.lines() if line.strip())
            first = next(records, None)
            if first is None or first.stamp.constraint != self._constraint_hash:
                raise FileError(f"{file.name} is not the output of a batch under this constraint")
            if isinstance(rows, FolderRows):
                by_name = {str(it.members.get("id")): it for it in (first, *records) if it}
                yield ((row, by_name.get(row.id)) for row in rows)
            else:
                yield zip(rows, chain([first], records, repeat(None)), strict=False)

    def _summarize(self, output: Output, resumed: int) -> None:
        if self._closed:
            rows = counted(self._closed, "row")
            say(f"warning: {rows} had to be steered to an end, and may be wrong")
        if self._borrowed:
            rows = counted(self._borrowed, "row")
            say(f'warning: {rows} kept the answers of other or unknown settings; see "reused"')
        if self._failed or not self._arguments.quiet:
            earlier = f" ({resumed:,} from earlier runs)" if resumed else ""
            say(f"{counted(self._done, 'row')} in {output.name}{earlier}, {self._failed:,} failed")


def _check_outputs(arguments: Namespace, inputs: list[str]) -> list[str]:
    """The files that a batch writes, none of which may be an input or another of them."""
    check_output(output := arguments.output, inputs)
    taken = [place_of(output, sys.stdout)]
    for flag in ("table", "review"):
        if (path := vars(arguments)[flag]) is not None:
            if path == "-" or any(is_same_file(other, path) for other in taken):
                raise UsageError(f"--{flag} needs a file of its own, beside the other outputs")
            check_output(path, inputs)
            taken.append(path)
    if output and output.lower().endswith((".csv", ".tsv", ".xlsx")):
        say(f"warning: {output} will hold JSON Lines; for a spreadsheet, use --table")
    return [place for place in taken if isinstance(place, str)]


@contextmanager
def _open_rows(arguments: Namespace, own: list[str]) -> Iterator[Rows]:
    """`own` are the other files that the command names, which are no rows of a folder."""
    path, fields = arguments.input, Fields.of(arguments)
    layout = Layout(arguments.input_format, arguments.quoting, arguments.sheet)
    if is_folder(path):
        if layout != Layout() or arguments.encoding:
            raise UsageError("a folder takes no --input-format, --encoding, --quoting or --sheet")
        with closing(
            FolderRows(path, fields, arguments.output, own, quiet=arguments.quiet)
        ) as rows:
            yield rows
    else:
        with open_input(path, arguments.encoding, code_pages=True) as file:
            yield FileRows(file, layout, fields)
            _check_unchanged(path, file)


def _check_unchanged(path: str, file: InputFile) -> None:
    """Whoever joins the results to the input by position must know if its rows have moved."""
    if path == STANDARD_INPUT or not os.path.isfile(path):
        return
    with reporting(path), open(path, "rb") as current:
        if not file.is_start_of(current):
            raise FileError(
                f"{path} was changed while the batch ran; the results are complete, but for its "
                "rows as they were at the start"
            )
        if current.read(1):
            say(f"warning: {path} grew while the batch ran; run it again for the new rows")
