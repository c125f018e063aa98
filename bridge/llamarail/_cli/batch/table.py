"""--table: the input's columns beside the results, as a CSV file for a spreadsheet."""

import codecs
import csv
import json
import math
import re
import tempfile
from collections.abc import Iterator
from typing import Any

from llamarail._cli.batch.columns import Column
from llamarail._cli.batch.records import Record
from llamarail._cli.batch.rows import Row, Rows
from llamarail._cli.console import counted, say
from llamarail._cli.files.writing import replacing
from llamarail._constraint import Constraint

# Spreadsheets in East Asian locales also take the full-width signs.
_FORMULA = re.compile(r"\s*[-=+@－＝＋＠]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?%?")
_LONGEST_EXCEL_CELL = 32_767


class Table:
    """Collects records on disk, since the columns are known only once all have been seen."""

    def __init__(self, path: str, constraint: Constraint[Any], total: int) -> None:
        self._path = path
        self._root = Column.root_of(constraint)
        self._records = tempfile.TemporaryFile()  # noqa: SIM115
        self._seen: set[Column] = set()
        self._has_confidence = False

    def add(self, record: Record) -> None:
        self._records.write(record.line)
        if not record.failed:
            result = json.loads(record.line)
            self._seen.update(column for column, _ in self._root.spread(result.get("value")))
            self._has_confidence |= "confidence" in result

    def close(self) -> None:
        self._records.close()

    def write(self, rows: Rows) -> None:
        path = self._path
        decimal_point = rows.sheet.decimal_point if rows.sheet else "."
        separator = "\t" if path.lower().endswith(".tsv") else ";" if decimal_point == "," else ","
        too_long = 0
        with replacing(path) as stream:
            # Without the mark, Excel would read the file in the system's legacy encoding.
            text = codecs.getwriter("utf-8-sig")(stream, "backslashreplace")
            # LibreOffice splits at every separator, so an unquoted a;=1+1 would hold a formula.
            writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
            for line in self._lines(rows):
                cells = [_spell(cell, decimal_point) for cell in line]
                too_long += sum(len(cell) > _LONGEST_EXCEL_CELL for cell in cells)
                writer.writerow(cells)
        if too_long:
            say(f"warning: {path} has {counted(too_long, 'cell')} longer than Excel can hold")

    def _lines(self, rows: Rows) -> Iterator[list[Any]]:
        if rows.sheet:
            inputs = rows.sheet.headings
        else:
            inputs = list(dict.fromkeys(key for row in rows for key in row.cells))
        columns = self._columns()
        suffixes = ("", " confidence") if self._has_confidence else ("",)
        results = [column.name + suffix for column in columns for suffix in suffixes]
        yield _with_distinct_names(inputs, [*results, "error"])
        self._records.seek(0)
        for line, row in zip(self._records, rows, strict=False):
            yield [*_input_cells(row, inputs), *self._result_cells(json.loads(line), columns)]

    def _columns(self) -> list[Column]:
        """Those that hold something, and any other key of the top level."""
        used = {column.keys[:1] for column in self._seen}
        top = self._root.children.values() or [self._root]
        unused = [column for column in top if column.keys not in used]
        return sorted([*self._seen, *unused], key=lambda column: column.order)

    def _result_cells(self, result: dict[str, Any], columns: list[Column]) -> Iterator[Any]:
        parts = {} if "error" in result else dict(self._root.spread(result.get("value")))
        for column in columns:
            yield parts.get(column)
            if self._has_confidence:
                yield _confidence(result.get("confidence", {}), column) if column in parts else None
        is_closed = result.get("finish_reason") == "closed"
        note = "the text was steered to an end, and may be wrong" if is_closed else None
        yield result["error"]["message"] if "error" in result else note


def _input_cells(row: Row, names: list[str]) -> list[Any]:
    if isinstance(row.raw, list):
        return row.raw[: len(names)]
    return [row.cells.get(name) for name in names]


def _with_distinct_names(inputs: list[str], results: list[str]) -> list[str]:
    names = list(inputs)
    for name in results:
        while name.casefold() in map(str.casefold, names):
            name += " (result)"
        names.append(name)
    return names


def _confidence(chances: dict[str, float], column: Column) -> float | None:
    """A scalar's own confidence, or that of the least certain scalar in a list or an object."""
    inside = [chance for at, chance in chances.items() if at.startswith(f"{column.pointer}/")]
    chance = min(inside, default=chances.get(column.pointer))
    return None if chance is None else round(chance, 3)


def _spell(value: Any, decimal_point: str) -> str:
    """A cell's text. An apostrophe keeps a spreadsheet from running it as a formula."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if isinstance(value, float):
        text = text.replace(".", decimal_point)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text
