"""Rows like those of a batch's input, each with its right answer: examples, or labelled rows."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from typing import Any

from llamarail._chat.examples import example_turns
from llamarail._cli.batch.columns import VALUE, Column, decimal_paths
from llamarail._cli.batch.fields import Cells, Fields
from llamarail._cli.batch.rows import FileRows, Layout, Row
from llamarail._cli.console import counted, listed, say
from llamarail._cli.exact_json import Spelled
from llamarail._cli.files import InputFile, open_input
from llamarail._cli.models import with_system
from llamarail._compiled import Compiled
from llamarail._documents.passages import FOR_LISTS
from llamarail._errors import OutputError
from llamarail._files import FileError
from llamarail._learning.rows import Row as LabelledRow
from llamarail._learning.rows import checked_row, labelled, warn_of_unreachable
from llamarail._schema.instances import Path

_MOST_COLUMNS = 1000
_TAKEN_AS_EMPTY = "took {} with no label as empty answers; remove any that are only unlabelled"


def read_examples(arguments: Namespace, constraint: Compiled[Any]) -> list[tuple[Any, Any]]:
    """Each is checked now, so that a mistake names its line and does not wait for the model."""
    examples = []
    fields = replace(Fields.of(arguments), id=None, source=None)
    with open_input(arguments.examples, arguments.encoding, code_pages=True) as file:
        answers = _Answers(file, Layout(quoting=arguments.quoting), fields, constraint)
        for row in answers.rows():
            with answers.naming(row):
                examples.append((row.prompt, answers.of(row)))
                example_turns(examples[-1:], constraint)
    return examples


def read_labelled(
    file: InputFile, arguments: Namespace, constraint: Compiled[Any]
) -> list[LabelledRow]:
    """A row with no label is skipped, unless no label is a possible answer."""
    layout = Layout(arguments.input_format, arguments.quoting, arguments.sheet)
    answers = _Answers(file, layout, Fields.of(arguments), constraint)
    rows, skipped, empty = [], [], []
    for row in answers.rows():
        prompt = with_system(row.prompt, arguments.system)
        # Of a long row, the cells are read in passages, and the words round them shown with each.
        is_needed = constraint.needs_source or len(row.quotable_text or "") > FOR_LISTS
        source = row.quotable_text if is_needed else None
        try:
            with answers.naming(row):
                (given,) = labelled([((prompt, answers.of(row)), source)])
                usable = checked_row(given, row.number - 1, constraint)
                rows.append(replace(usable, is_document=row.document is not None))
        except FileError as error:
            if not answers.is_blank(row):
                raise
            skipped.append(row.line)
            refusal = error
        else:
            empty += [row.line] * answers.is_blank(row)
    if not rows:
        raise FileError(f"{refusal}; no row has a label, so name its column with --label-field")
    for lines, remark in (skipped, "skipped {} with no label"), (empty, _TAKEN_AS_EMPTY):
        if lines:
            place = f"{answers.name}, line {lines[0]}"
            say(f"warning: {place}: {remark.format(counted(len(lines), 'row'))}")
    warn_of_unreachable(rows)
    return rows


class _Answers:
    """A file whose rows have their answers: whole under one name, or each key under its own."""

    def __init__(
        self, file: InputFile, layout: Layout, fields: Fields, constraint: Compiled[Any]
    ) -> None:
        self._constraint = constraint
        self._root = Column.root_of(constraint)
        self._whole = fields.label or (None if VALUE in self._root.children else VALUE)
        parts = [] if fields.label else islice(self._root.descendants(), _MOST_COLUMNS)
        self._columns = {self._whole: self._root} if self._whole else {}
        self._columns |= {column.name: column for column in parts}
        self._rows = FileRows(file, layout, fields, list(self._columns))
        self.name = self._rows.name

    def rows(self) -> Iterator[Row]:
        self._rows.check(quiet=True)
        for row in self._rows:
            if row.fault:
                raise FileError(row.fault)
            yield row

    def is_blank(self, row: Row) -> bool:
        return all(row.cells.get(name) in (None, "") for name in self._columns)

    def of(self, row: Row) -> Any:
        answer = self._read(row.cells)
        return _unrounded(answer, decimal_paths(answer, self._constraint))

    @contextmanager
    def naming(self, row: Row) -> Iterator[None]:
        """Report an answer that is refused with its line."""
        try:
            yield
        except ValueError as error:
            cause = error.__cause__ or error
            text = (
                f", in {cause.text:.200}" if isinstance(cause, OutputError) and cause.text else ""
            )
            fault = next(self._misfits(row.cells), f"{cause}{text}")
            raise FileError(f"{self.name}, line {row.line}: {fault}") from None

    def _misfits(self, cells: Cells) -> Iterator[str]:
        for name, column in self._columns.items():
            cell = cells.get(name)
            # A blank cell is right if the object that it belongs to is null.
            is_telling = isinstance(cell, str) and (cell or len(column.keys) == 1)
            if is_telling and (wanted := column.misfit(f"{cell}")):
                yield f"{name} holds {cell!r:.80}, which is not {wanted}"

    def _read(self, cells: Cells) -> Any:
        root, sheet = self._root, self._rows.sheet
        if self._whole and self._whole in cells:
            whole = cells[self._whole]
            return root.read(whole, sheet.decimal_point) if sheet else whole
        named = {name: cells[name] for name in self._columns if name in cells}
        if not named:
            first = listed([it for it in self._columns if "." not in it] or self._columns, " or ")
            raise ValueError(f"an example needs its answer in {first}")
        if sheet:
            return root.gather(named, sheet.decimal_point)
        return {key: cells[key] for key in root.children if key in named}


def _unrounded(data: Any, decimals: set[Path], path: Path = ()) -> Any:
    """The library spells a fraction through a float, unless it is a `Decimal`'s string."""
    if isinstance(data, dict):
        return {key: _unrounded(it, decimals, (*path, key)) for key, it in data.items()}
    if isinstance(data, list):
        return [_unrounded(it, decimals, (*path, index)) for index, it in enumerate(data)]
    if not isinstance(data, Spelled):
        return data
    if path in decimals:
        return data.spelling
    if Decimal(data.spelling) != Decimal(repr(data)):
        raise ValueError(
            f"{data.spelling} would be shown as {data!r}; write that, or make the field a Decimal"
        )
    return float(data)
