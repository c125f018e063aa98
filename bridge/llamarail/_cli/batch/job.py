"""One run of a batch, from its arguments to its summary."""

import os
import shlex
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain, islice, repeat

from llamarail._cli.batch.answers import Answerer
from llamarail._cli.batch.examples import read_examples
from llamarail._cli.batch.fields import Fields
from llamarail._cli.batch.folder import FolderRows, is_folder
from llamarail._cli.batch.output import Output, OutputChangedError, OutputFile, open_output
from llamarail._cli.batch.records import Record, Recorder
from llamarail._cli.batch.rows import FileRows, Layout, Row, Rows
from llamarail._cli.batch.settings import MODEL, differences, option_hashes, short_hash, spelled
from llamarail._cli.batch.stamps import Stamper
from llamarail._cli.batch.table import Table
from llamarail._cli.batch.table_file import TableFile
from llamarail._cli.console import Exit, UsageError, counted, progress, progress_bar, say
from llamarail._cli.constraints import LoadedConstraint
from llamarail._cli.files import exact_json
from llamarail._cli.files.reading import STANDARD_INPUT, InputFile, open_input
from llamarail._cli.learning import learned_option
from llamarail._cli.models import generation_options, identify_model
from llamarail._cli.review.page import ReviewPage
from llamarail._errors import LlamarailError, LlamarailWarning
from llamarail._files import FileError, reporting
from llamarail._grounding.source import checked_locale

_FILE_FLAGS = (
    "output",
    "table",
    "review",
    "reuse",
    "examples",
    "learned",
    "schema",
    "gbnf",
    "lark",
    "model",
    "mmproj",
)


@dataclass
class Tally:
    total: int = 0
    done: int = 0
    failed: int = 0
    closed: int = 0
    borrowed: int = 0
    # Those of each record's stamp, which are all the same but for version 1's.
    settings: set[str] = field(default_factory=set)

    def add(self, record: Record) -> None:
        self.done += 1
        self.failed += record.failed
        self.closed += record.closed
        self.borrowed += record.is_borrowed
        self.settings.add(record.stamp.settings)


class Job:
    """Everything is checked before the first row is generated, and again after the last."""

    def __init__(self, arguments: Namespace, loaded: LoadedConstraint) -> None:
        self._arguments = arguments
        options = generation_options(arguments) | learned_option(arguments, loaded.compiled)
        self._constraint = constraint = loaded.compiled.in_locale(checked_locale(arguments.locale))
        self._is_json = loaded.is_json
        self._fields = fields = Fields(
            arguments.prompt,
            arguments.prompt_field,
            arguments.id_field,
            arguments.source_field,
            image=arguments.image_field,
        )
        if arguments.source_field is not None and not constraint.needs_source:
            raise UsageError("--source-field has no effect, as the constraint has no quote")
        if arguments.examples is not None:
            with open_input(arguments.examples, arguments.encoding, code_pages=True) as file:
                layout = Layout(quoting=arguments.quoting)
                options["examples"] = read_examples(file, layout, fields, constraint)
        self._stamper = Stamper(loaded.identity(), fields)
        self._hashes = option_hashes(arguments, options)
        self._answerer = Answerer(arguments, constraint, options)
        self._tally = Tally()
        # What is written from all the records at the end.
        self._views: list[Table | ReviewPage] = []

    def run(self) -> Exit:
        arguments = self._arguments
        layout = Layout(arguments.input_format, arguments.quoting, arguments.sheet)
        if is_folder(arguments.input):
            if layout != Layout() or arguments.encoding:
                raise UsageError(
                    "a folder takes no --input-format, --encoding, --quoting or --sheet"
                )
            own = filter(None, (vars(arguments)[flag] for flag in _FILE_FLAGS))
            rows = FolderRows(
                arguments.input, self._fields, arguments.output, own, quiet=arguments.quiet
            )
            with closing(rows):
                self._run(rows)
        else:
            with open_input(arguments.input, arguments.encoding, code_pages=True) as file:
                self._run(FileRows(file, layout, self._fields))
                _check_unchanged(arguments.input, file)
        return Exit.FAILED if self._tally.failed else Exit.OK

    def _run(self, rows: Rows) -> None:
        arguments, tally = self._arguments, self._tally
        tally.total = rows.check(quiet=arguments.quiet)
        with ExitStack() as stack:
            if arguments.table is not None:
                table = Table(TableFile(arguments.table, tally.total), self._constraint)
                self._views.append(stack.enter_context(closing(table)))
            if arguments.review is not None:
                page = ReviewPage(arguments.review, self._constraint, self._stamper.constraint)
                self._views.append(stack.enter_context(closing(page)))
            output = stack.enter_context(open_output(arguments.output))
            existing = output.existing(rows, self._stamper)
            for record in progress(existing, "resuming", quiet=arguments.quiet):
                self._keep(record)
            resumed = tally.done
            self._check_settings(output)
            self._finish(rows, output)
        self._summarize(output, resumed)

    def _keep(self, record: Record) -> None:
        self._tally.add(record)
        for view in self._views:
            view.add(record)

    def _check_settings(self, output: Output) -> None:
        """Refuse to mix answers, or to pass those of other settings off as new."""
        tally = self._tally
        if tally.done < tally.total:
            self._hashes[MODEL] = short_hash(self._answerer.prepare())
        elif any(tally.settings):
            try:
                self._hashes[MODEL] = short_hash(identify_model(self._arguments))
            except LlamarailError as error:  # A finished batch needs no model.
                say(f"warning: cannot tell whether this model wrote {output.name}: {error}")
        if changed := differences(tally.settings, self._hashes):
            raise FileError(
                f"{output.name} was written with other settings: {', '.join(changed)}. Restore "
                "them to resume, choose a new output to start again, or keep its answers and do "
                f"only the rest with --reuse {shlex.quote(output.name)} -o NEW"
            )
        if "" in tally.settings:
            say(f"warning: {output.name} has rows whose model and options were not recorded")

    def _finish(self, rows: Rows, output: Output) -> None:
        tally = self._tally
        try:
            if tally.done < tally.total:
                self._generate(rows, output)
            for view in self._views:
                view.write(rows)
        except OutputChangedError:
            raise
        except BaseException as error:
            if tally.done and isinstance(output, OutputFile):
                saved = f"{tally.done:,} of {counted(tally.total, 'row')} are in {output.name}"
                error.add_note(f"{saved}, and the same command resumes")
            raise

    def _generate(self, rows: Rows, output: Output) -> None:
        """Write the records of the rows that are not done yet."""
        tally = self._tally
        recorder = Recorder(rows, self._stamper, spelled(self._hashes), is_json=self._is_json)
        # The summary counts these rows, in place of a warning for each.
        warnings.filterwarnings("ignore", "the output was closed", LlamarailWarning)
        with ExitStack() as stack:
            items = islice(_paired(rows, self._earlier_records(stack)), tally.done, None)
            records = stack.enter_context(self._answerer.answering(items, recorder))
            with progress_bar(tally.done, tally.total, quiet=self._arguments.quiet) as bar:
                for record in records:
                    output.write(record)
                    if record.failed and not tally.failed:
                        say(f"warning: the first row to fail has {record.cause}")
                    self._keep(record)
                    if tally.failed:
                        bar.set_postfix(failed=tally.failed, refresh=False)
                    bar.update()

    def _earlier_records(self, stack: ExitStack) -> Iterator[Record | None]:
        if self._arguments.reuse is None:
            return iter(())
        file = stack.enter_context(open_input(self._arguments.reuse))
        records = (Record.parse(line.encode()) for _, line in file.lines() if line.strip())
        first = next(records, None)
        if first is None or first.stamp.constraint != self._stamper.constraint:
            raise FileError(f"{file.name} is not the output of a batch under this constraint")
        return chain([first], records)

    def _summarize(self, output: Output, resumed: int) -> None:
        tally = self._tally
        if tally.closed:
            rows = counted(tally.closed, "row")
            say(f"warning: {rows} had to be steered to an end, and may be wrong")
        if tally.borrowed:
            rows = counted(tally.borrowed, "row")
            say(f'warning: {rows} kept the answers of other or unknown settings; see "reused"')
        if tally.failed or not self._arguments.quiet:
            earlier = f" ({resumed:,} from earlier runs)" if resumed else ""
            say(f"{counted(tally.done, 'row')} in {output.name}{earlier}, {tally.failed:,} failed")


def _paired(rows: Rows, earlier: Iterator[Record | None]) -> Iterator[tuple[Row, Record | None]]:
    """Each row with its earlier record: by its place, or in a folder by its file's name."""
    if not isinstance(rows, FolderRows):
        return zip(rows, chain(earlier, repeat(None)), strict=False)
    by_name = {str(exact_json.loads(it.line).get("id")): it for it in earlier if it}
    return ((row, by_name.get(row.id)) for row in rows)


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
