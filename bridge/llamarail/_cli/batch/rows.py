"""The rows of a batch's input: a table, JSON Lines, or plain text with one prompt on each line."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from llamarail._chat.messages import images_in, read_messages, with_images
from llamarail._cli.batch.fields import Cells, Fields
from llamarail._cli.console import UsageError, progress, say
from llamarail._cli.files.reading import InputFile
from llamarail._cli.files.strict_json import parse_json
from llamarail._cli.sheets.delimited import DelimitedSheet
from llamarail._cli.sheets.sheet import Sheet
from llamarail._cli.sheets.workbook import WORKBOOK_SUFFIXES, WorkbookSheet, is_workbook
from llamarail._documents.document import Pages
from llamarail._files import FileError
from llamarail._images import Image

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*("|$)')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
# What --prompt and --table call a line of plain text.
_TEXT = "text"


@dataclass(frozen=True)
class Layout:
    """The values of --input-format, --quoting and --sheet."""

    form: str | None = None
    quoting: str | None = None
    sheet: str | None = None


@dataclass
class Row:
    number: int
    line: int
    # The line, or in a table the cells by position.
    raw: Any
    id: Any = None
    # The prompt or the messages as they were written, or the whole row if it cannot be read.
    content: Any = None
    # The row's data by name.
    cells: Cells = field(default_factory=dict)
    # What --source-field names.
    source: str | None = None
    # The cells that quotes are taken from, unless they are taken from the prompt.
    quotable: dict[str, str] = field(default_factory=dict)
    # Set if it is read in passages, however short it is.
    document: Pages | None = None
    # What is wrong with the row, if anything.
    fault: str | None = None
    # Those that --image-field names.
    images: list[Image] = field(default_factory=list)

    @property
    def prompt(self) -> Any:
        return with_images(self.content, self.images) if self.images else self.content


class Rows(ABC):
    """An input, which is read afresh each time that it is iterated, so that memory stays flat."""

    name: str
    fields: Fields
    sheet: Sheet | None = None

    @abstractmethod
    def __iter__(self) -> Iterator[Row]: ...

    @property
    def headings(self) -> list[str]:
        """The columns that a table of the results starts with."""
        if self.sheet:
            return self.sheet.headings
        return list(dict.fromkeys(key for row in self for key in row.cells))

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

    def prompt_name(self, row: Row) -> str:
        """The column or key that holds a row's whole prompt."""
        with suppress(ValueError):
            return self.fields.prompt_key(row.cells)
        return next(iter(row.cells))  # A line of text, or a JSON string, is the only cell.

    def why_another(self, row: Row) -> str:
        """Why an output may hold another result in this row's place."""
        return (
            f"this is not the result for line {row.line} of the input, so that row, --prompt, "
            "--id-field or --source-field changed (--reuse can keep the rows that did not)"
        )


class FileRows(Rows):
    """The rows of one file.

    `others` are the columns of a table to read, if it has them, beside those that `fields` name.
    """

    def __init__(
        self, file: InputFile, layout: Layout, fields: Fields, others: Sequence[str] = ()
    ) -> None:
        self.name = file.name
        self.fields = fields
        self._file = file
        self._form = "xlsx" if is_workbook(file.stream) else layout.form or self._judge_format()
        optional = ["id", *others, *["prompt"] * (fields.image is not None)]
        if self._form == "xlsx":
            self.sheet = WorkbookSheet(file, fields.columns, optional, layout.sheet)
            self.name = self.sheet.name
        elif layout.sheet is not None:
            raise UsageError(f"--sheet has no effect, as {self.name} is not a workbook")
        elif self._form == "csv":
            self.sheet = DelimitedSheet(file, fields.columns, optional, layout.quoting)
        elif self._form == "text" and fields.names not in ([], [_TEXT]):
            raise FileError(
                f"{self.name}: plain text has no columns or keys; --prompt calls a line {{text}}"
            )

    def __iter__(self) -> Iterator[Row]:
        if self.sheet:
            for number, (line, cells, fault) in enumerate(self.sheet, 1):
                row = Row(number, line, cells, cells=self.sheet.named(cells))
                yield self._read(row, partial(self._read_cells, fault))
        else:
            read = self._read_json if self._form == "jsonl" else self._read_line
            for number, (line, text) in enumerate(self._lines(), 1):
                yield self._read(Row(number, line, text), read)

    def _lines(self) -> Iterator[tuple[int, str]]:
        for line, text in self._file.lines():
            if text := text.strip():
                yield line, text

    def _judge_format(self) -> str:
        suffix = PurePath(self.name).suffix.lower()
        if suffix in WORKBOOK_SUFFIXES:
            return "xlsx"
        if suffix in _JSON_SUFFIXES:
            return "jsonl"
        top = list(islice(self._lines(), 3))
        json_lines = [line for line, text in top if _JSON_START.match(text)]
        if suffix in _TABLE_SUFFIXES:  # A batch's own output may have been given such a name.
            return "jsonl" if top and _JSON_START.match(top[0][1]) else "csv"
        if self.fields.names:
            has_strings = top and all(_JSON_STRING.fullmatch(text) for _, text in top)
            is_json = json_lines or (has_strings and self.fields.template is None)
            return "jsonl" if is_json else "csv"
        if json_lines and json_lines[0] != top[0][0] and top[0][1] != "[":
            raise FileError(
                f"{self.name}, line {json_lines[0]}: this looks like JSON, and line {top[0][0]} "
                "does not; say which is meant with --input-format"
            )
        return "jsonl" if json_lines else "text"

    def _read(self, row: Row, read: Callable[[Row], Any]) -> Row:
        """Give the row the prompt that `read` finds, or note its fault."""
        row.id, row.content = row.number, row.raw
        try:
            content = read(row)
            row.images = self.fields.images_of(row.cells, Path(self._file.name).parent)
            _check(content, has_images=bool(row.images))
            row.content = content
            row.quotable = self.fields.quotable_in(row.cells)
        except _NotJsonLines:
            raise
        except FileError as error:
            row.fault = str(error)
        except (TypeError, ValueError, RecursionError) as error:
            row.fault = f"{self.name}, line {row.line}: {error}"
        return row

    def _read_line(self, row: Row) -> Any:
        row.cells = {_TEXT: row.raw}
        row.source = self.fields.source_of(row.cells)
        return self.fields.prompt_of(row.cells) if self.fields.template else row.raw

    def _read_cells(self, fault: str | None, row: Row) -> Any:
        row.id = self.fields.id_of(row.cells, row.number)
        if fault:
            raise ValueError(fault)
        row.source = self.fields.source_of(row.cells)
        return self.fields.prompt_of(row.cells)

    def _read_json(self, row: Row) -> Any:
        if row.number == 1 and (row.raw == "{" or row.raw.startswith("[")):
            raise _NotJsonLines(
                f"{self.name}, line {row.line}: this is one JSON document, not one row on each "
                "line; convert it, as `jq -c '.[]'` does, or pass --input-format text"
            )
        prompt = data = parse_json(row.raw, self.name, row.line, is_data=True)
        if not isinstance(data, dict | str):
            raise ValueError("a row is a JSON object or a JSON string")
        row.cells = data if isinstance(data, dict) else {"prompt": data}
        if isinstance(data, dict):
            row.id = self.fields.id_of(data, row.number)
        if isinstance(data, dict) or self.fields.template:
            prompt = self.fields.prompt_of(row.cells)
        row.source = self.fields.source_of(row.cells)
        if self.fields.is_document(row.cells):
            row.document = Pages(prompt)
        return prompt


def _check(prompt: Any, *, has_images: bool) -> None:
    messages = read_messages(prompt)
    if not (has_images or images_in(messages) or any(it["content"].strip() for it in messages)):
        raise ValueError("the prompt is empty")


class _NotJsonLines(FileError):
    """A fault of the whole file, rather than of one row."""
