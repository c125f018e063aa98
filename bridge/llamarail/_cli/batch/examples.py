"""--examples: rows like those of the input, each with its right answer."""

from decimal import Decimal
from typing import Any

from llamarail._chat.examples import example_turns
from llamarail._cli.batch.columns import VALUE, Column, decimal_paths
from llamarail._cli.batch.fields import Fields
from llamarail._cli.batch.rows import Layout, Row, Rows
from llamarail._cli.console import listed
from llamarail._cli.files.errors import FileError
from llamarail._cli.files.exact_json import Spelled
from llamarail._cli.files.reading import InputFile
from llamarail._cli.sheets.sheet import Sheet
from llamarail._constraint import Constraint
from llamarail._errors import OutputError
from llamarail._schema.instances import Path


def read_examples(
    file: InputFile, layout: Layout, fields: Fields, constraint: Constraint[Any]
) -> list[tuple[Any, Any]]:
    """Each is checked now, so that a mistake names its line and does not wait for the model."""
    root = Column.root_of(constraint)
    rows = Rows(file, layout, Fields(fields.template, fields.prompt), [VALUE, *root.children])
    rows.check(quiet=True)
    examples = []
    for row in rows:
        if row.fault:
            raise FileError(row.fault)
        try:
            answer = _answer(row, root, rows.sheet)
            examples.append((row.content, _unrounded(answer, decimal_paths(answer, constraint))))
            example_turns(examples[-1:], constraint)
        except ValueError as error:
            cause = error.__cause__ or error
            text = (
                f", in {cause.text:.200}" if isinstance(cause, OutputError) and cause.text else ""
            )
            raise FileError(f"{rows.name}, line {row.line}: {cause}{text}") from None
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
