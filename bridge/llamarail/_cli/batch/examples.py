"""--examples: rows like those of the input, each with its right answer."""

from typing import Any

from llamarail._chat.examples import example_turns
from llamarail._cli.batch.columns import VALUE, Column
from llamarail._cli.batch.fields import Fields, listed
from llamarail._cli.batch.rows import Row, Rows
from llamarail._constraint import Constraint
from llamarail._files import FileError, TextFile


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
            examples.append((row.content, _answer(row, root, is_text=rows.sheet is not None)))
            example_turns(examples[-1:], constraint)
        except ValueError as error:
            raise FileError(f"{file.name}, line {row.line}: {error.__cause__ or error}") from None
    return examples


def _answer(row: Row, root: Column, *, is_text: bool) -> Any:
    """The whole value under one name, or else each of its keys under a name of its own."""
    cells = row.cells
    if VALUE in cells and VALUE not in root.children:
        return root.read(cells[VALUE]) if is_text else cells[VALUE]
    columns = {key: column for key, column in root.children.items() if key in cells}
    if not columns:
        parts = f", or in {listed(root.children)}" if root.children else ""
        raise ValueError(f"an example needs its answer in {listed([VALUE])}{parts}")
    if not is_text:
        return {key: cells[key] for key in columns}
    return {key: it.read(cells[key]) for key, it in columns.items() if cells[key] or it.is_required}
