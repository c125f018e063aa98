"""--examples: rows like those of the input, each with its right answer."""

from typing import Any

from llamarail._chat.examples import example_turns
from llamarail._cli.batch.columns import VALUE, Column
from llamarail._cli.batch.fields import Fields, listed
from llamarail._cli.batch.rows import Row, Rows
from llamarail._cli.batch.sheet import Sheet
from llamarail._cli.files.errors import FileError
from llamarail._cli.files.reading import TextFile
from llamarail._constraint import Constraint
from llamarail._errors import OutputError


def read_examples(
    file: TextFile, fields: Fields, constraint: Constraint[Any]
) -> list[tuple[Any, Any]]:
    """Each is checked now, so that a mistake names its line and does not wait for the model."""
    root = Column.root_of(constraint)
    rows = Rows(file, None, Fields(fields.template, fields.prompt), [VALUE, *root.children])
    rows.check(quiet=True)
    examples = []
    for row in rows:
        if row.fault:
            raise FileError(row.fault)
        try:
            examples.append((row.content, _answer(row, root, rows.sheet)))
            example_turns(examples[-1:], constraint)
        except ValueError as error:
            cause = error.__cause__ or error
            answer = (
                f", in {cause.text:.200}" if isinstance(cause, OutputError) and cause.text else ""
            )
            raise FileError(f"{file.name}, line {row.line}: {cause}{answer}") from None
    return examples


def _answer(row: Row, root: Column, sheet: Sheet | None) -> Any:
    """The whole value under one name, or else each of its keys under a name of its own."""
    cells = row.cells
    if VALUE in cells and VALUE not in root.children:
        return root.read(cells[VALUE], sheet.decimal_point) if sheet else cells[VALUE]
    columns = {key: column for key, column in root.children.items() if key in cells}
    if not columns:
        parts = f", or in {listed(root.children)}" if root.children else ""
        raise ValueError(f"an example needs its answer in {listed([VALUE])}{parts}")
    if not sheet:
        return {key: cells[key] for key in columns}
    return {
        key: it.read(cells[key], sheet.decimal_point)
        for key, it in columns.items()
        if cells[key] or it.is_required
    }
