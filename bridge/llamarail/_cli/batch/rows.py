"""The rows of a batch's input: a table, JSON Lines, or plain text with one prompt on each line."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePath
from typing import Any

from llamarail._chat.messages import read_messages
from llamarail._cli.batch.fields import Cells, Fields
from llamarail._cli.batch.sheet import Sheet
from llamarail._cli.console import progress, say
from llamarail._cli.files.errors import FileError
from llamarail._cli.files.reading import TextFile
from llamarail._cli.files.strict_json import parse_json

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*("|$)')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
# What --prompt and --table call a line of plain text.
_TEXT = "text"


@dataclass
class Row:
    id: Any
    line: int
    # The prompt or the messages as they were written, or the whole row if it cannot be read.
    content: Any
    # The row's data by name, and in a table all its cells by position too.
    cells: Cells = field(default_factory=dict)
    positional: Sequence[str] = ()
    # What --source-field names.
    source: str | None = None
    # What quotes are taken from, unless that is the prompt.
    quotable: str | None = None
    # What is wrong with the row, if anything.
    fault: str | None = None
    # Releases differ in which rows they can read, and so in what they hash for the stamp. These are
    # the (id, content) pairs of a release that could not read this row, and of one that could.
    if_unreadable: Sequence[tuple[Any, Any]] = ()
    if_readable: Sequence[tuple[Any, Any]] = ()


class Rows:
    """Reads the file afresh each time that it is iterated, so that memory stays flat.

    `others` are the columns of a table to read, if it has them, beside those that `fields` name.
    """

    def __init__(
        self, file: TextFile, form: str | None, fields: Fields, others: Sequence[str] = ()
    ) -> None:
        self.name = file.name
        self._file = file
        self._fields = fields
        self._form = form or self._judge_format()
        if self._form == "text" and fields.names not in ([], [_TEXT]):
            raise FileError(
                f"{self.name}: plain text has no columns or keys; --prompt calls a line {{text}}"
            )
        self.sheet = Sheet(file, fields.columns, ["id", *others]) if self._form == "csv" else None

    def __iter__(self) -> Iterator[Row]:
        if self.sheet:
            for number, (line, cells) in enumerate(self.sheet, 1):
                row = Row(number, line, cells, self.sheet.named(cells), cells)
                yield self._read(row, self._read_cells)
        else:
            read = self._read_json if self._form == "jsonl" else self._read_line
            for number, (line, text) in enumerate(self._lines(), 1):
                yield self._read(Row(number, line, text), read)

    def check(self, *, quiet: bool) -> int:
        """Count the rows, so that a fault of the whole file shows before any work is done."""
        total = usable = 0
        first_fault = None
        for row in progress(self, "reading", quiet=quiet):
            total += 1
            usable += row.fault is None
            first_fault = first_fault or row.fault
        if not usable:
            raise FileError(first_fault or f"{self.name}: there are no prompts in it")
        for remark in self.sheet.remarks() if self.sheet else ():
            say(f"warning: {remark}")
        return total

    def _lines(self) -> Iterator[tuple[int, str]]:
        for line, text in self._file.lines():
            if text := text.strip():
                yield line, text

    def _judge_format(self) -> str:
        suffix = PurePath(self.name).suffix.lower()
        if suffix in _WORKBOOKS:
            raise FileError(f"{self.name}: a workbook is not read; save the sheet as CSV")
        if suffix in _JSON_SUFFIXES:
            return "jsonl"
        top = list(islice(self._lines(), 3))
        json_lines = [line for line, text in top if _JSON_START.match(text)]
        if suffix in _TABLE_SUFFIXES:  # A batch's own output may have been given such a name.
            return "jsonl" if top and _JSON_START.match(top[0][1]) else "csv"
        if self._fields.names:
            has_strings = top and all(_JSON_STRING.fullmatch(text) for _, text in top)
            is_json = json_lines or (has_strings and self._fields.template is None)
            return "jsonl" if is_json else "csv"
        if json_lines and json_lines[0] != top[0][0] and top[0][1] != "[":
            raise FileError(
                f"{self.name}, line {json_lines[0]}: this looks like JSON, and line {top[0][0]} "
                "does not; say which is meant with --input-format"
            )
        return "jsonl" if json_lines else "text"

    def _read(self, row: Row, read: Callable[[Row], Any]) -> Row:
        """Put the prompt that `read` finds in place of the row's content, or note its fault."""
        try:
            row.content = read(row)
            row.quotable = self._fields.filled_in(row.cells) if row.source is None else row.source
        except _NotJsonLines:
            raise
        except FileError as error:
            row.fault = str(error)
        except (TypeError, ValueError) as error:
            row.fault = f"{self.name}, line {row.line}: {error}"
        return row

    def _read_line(self, row: Row) -> Any:
        row.cells = {_TEXT: row.content}
        row.source = self._fields.source_of(row.cells)
        return self._fields.prompt_of(row.cells) if self._fields.template else row.content

    def _read_cells(self, row: Row) -> Any:
        assert self.sheet is not None
        row.id = self._fields.id_of(row.cells, row.id)
        self.sheet.check_width(row.content)
        row.source = self._fields.source_of(row.cells)
        return _checked(self._fields.prompt_of(row.cells))

    def _read_json(self, row: Row) -> Any:
        number, text = row.id, row.content
        if number == 1 and (text == "{" or text.startswith("[")):
            raise _NotJsonLines(
                f"{self.name}, line {row.line}: this is one JSON document, not one row on each "
                "line; convert it, as `jq -c '.[]'` does, or pass --input-format text"
            )
        prompt = data = parse_json(text, self.name, row.line, allow_nan=True)
        if not isinstance(data, dict | str):
            raise ValueError("a row is a JSON object or a JSON string")
        row.cells = data if isinstance(data, dict) else {"prompt": data}
        row.if_unreadable = [(number, text)]
        if isinstance(data, dict):
            row.id = self._fields.id_of(data, number)
            row.if_unreadable = [(number, text), (row.id, text)]
        if isinstance(data, dict) or self._fields.template:
            prompt = self._fields.prompt_of(row.cells)
        row.source = self._fields.source_of(row.cells)
        if row.source is None:
            row.if_readable = [(row.id, prompt)]
        return _checked(prompt)


def _checked(prompt: Any) -> Any:
    if not any(message["content"].strip() for message in read_messages(prompt)):
        raise ValueError("the prompt is empty")
    return prompt


class _NotJsonLines(FileError):
    """A fault of the whole file, rather than of one row."""
