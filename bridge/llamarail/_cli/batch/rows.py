"""The rows of an input: a table, JSON Lines, lines of plain text, or the files in a folder."""

import os
import pickle
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from llamarail._chat.messages import images_in, read_messages, with_images
from llamarail._cli import exact_json
from llamarail._cli.batch.fields import DOCUMENT, Cells, Fields
from llamarail._cli.console import UsageError, listed, progress, say
from llamarail._cli.files import InputFile
from llamarail._cli.sheets.delimited import DelimitedSheet
from llamarail._cli.sheets.sheet import Sheet
from llamarail._cli.sheets.workbook import WORKBOOK_SUFFIXES, WorkbookSheet, is_workbook
from llamarail._documents.document import Pages
from llamarail._files import FileError
from llamarail._images import SUFFIXES, Image

# What joins the cells that quotes are taken from.
BETWEEN_CELLS = "\n\n"

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*("|$)')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
# What --prompt and --table call a line of plain text.
_TEXT = "text"
# What they call the name of a file in a folder.
_FILE = "file"
_DOCUMENT_SUFFIXES = (".pdf", ".docx", *SUFFIXES)
# What systems and editors leave beside a person's files.
_HIDDEN_STARTS = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")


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

    @property
    def quotable_text(self) -> str | None:
        """None stands for the prompt."""
        return BETWEEN_CELLS.join(self.quotable.values()) if self.quotable else None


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
        elif self._form == "jsonl":
            self._refuse_one_document()

    def __iter__(self) -> Iterator[Row]:
        if self.sheet:
            for number, (line, cells, fault) in enumerate(self.sheet, 1):
                yield self._read(Row(number, line, cells, cells=self.sheet.named(cells)), fault)
        else:
            for number, (line, text) in enumerate(self._lines(), 1):
                yield self._read(Row(number, line, text))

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

    def _refuse_one_document(self) -> None:
        line, text = next(self._lines(), (0, ""))
        if text == "{" or text.startswith("["):
            raise FileError(
                f"{self.name}, line {line}: this is one JSON document, not one row on each "
                "line; convert it, as `jq -c '.[]'` does, or pass --input-format text"
            )

    def _read(self, row: Row, fault: str | None = None) -> Row:
        """Give the row its prompt, or note its fault.

        A failed row's stamp hashes whatever was read before the fault, so the order is fixed.
        """
        row.id, row.content = row.number, row.raw
        try:
            if self.sheet:
                content = self._read_cells(row, fault)
            else:
                content = self._read_json(row) if self._form == "jsonl" else self._read_line(row)
            row.images = self.fields.images_of(row.cells, Path(self._file.name).parent)
            messages = read_messages(content)
            has_text = any(message["content"].strip() for message in messages)
            if not (has_text or row.images or images_in(messages)):
                raise ValueError("the prompt is empty")
            row.content = content
            row.quotable = self.fields.quotable_in(row.cells)
        except FileError as error:
            row.fault = str(error)
        except (TypeError, ValueError, RecursionError) as error:
            row.fault = f"{self.name}, line {row.line}: {error}"
        return row

    def _read_line(self, row: Row) -> Any:
        row.cells = {_TEXT: row.raw}
        row.source = self.fields.source_of(row.cells)
        return self.fields.prompt_of(row.cells) if self.fields.template else row.raw

    def _read_cells(self, row: Row, fault: str | None) -> Any:
        row.id = self.fields.id_of(row.cells, row.number)
        if fault:
            raise ValueError(fault)
        row.source = self.fields.source_of(row.cells)
        return self.fields.prompt_of(row.cells)

    def _read_json(self, row: Row) -> Any:
        prompt = data = exact_json.parse_json(row.raw, self.name, row.line, is_data=True)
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


class FolderRows(Rows):
    """Each file is read once, and its row is kept on disk.

    The files that `output` has results for come first, in its order, so that a folder may gain
    files between runs. `own` are the batch's own files, which are no rows.
    """

    def __init__(
        self, path: str, fields: Fields, output: str | None, own: Iterable[str], *, quiet: bool
    ) -> None:
        if others := [name for name in fields.names if name not in (_FILE, DOCUMENT)]:
            raise UsageError(
                f"a folder's rows have no {listed(others)}, only {_FILE} and {DOCUMENT}"
            )
        if fields.names and DOCUMENT not in (*fields.placeholders, fields.prompt):
            raise UsageError(f"for a folder, --prompt must show each file's text as {{{DOCUMENT}}}")
        if fields.id or fields.source or fields.image:
            raise UsageError("a folder's rows take no --id-field, --source-field or --image-field")
        self.name, self.fields = path, fields
        self._folder = Path(path if os.path.isdir(path) else os.path.dirname(path))
        skipped = set(map(os.path.realpath, own))
        found = self._walk() if os.path.isdir(path) else [Path(path)]
        names = {
            file.relative_to(self._folder).as_posix()
            for file in found
            if os.path.realpath(file) not in skipped
        }
        if not names:
            raise FileError(f"{path}: there are no files in it")
        self._present = names
        self._kept = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = []
        for number, name in enumerate(
            progress(dict.fromkeys([*_ids_in(output), *sorted(names)]), "opening", quiet=quiet), 1
        ):
            self._offsets.append(self._kept.tell())
            pickle.dump(self._read(number, name), self._kept)

    def __iter__(self) -> Iterator[Row]:
        for offset in self._offsets:
            self._kept.seek(offset)
            yield pickle.load(self._kept)

    @property
    def headings(self) -> list[str]:
        return [_FILE]

    def why_another(self, row: Row) -> str:
        change = "or --prompt has changed" if row.id in self._present else "is gone"
        return f"{row.id} {change} (--reuse THIS -o NEW keeps the other files' results)"

    def close(self) -> None:
        self._kept.close()

    def _walk(self) -> Iterator[Path]:
        """A folder that is a link, or cannot be listed, fails as a row and is not passed over."""
        faults: list[OSError] = []
        for parent, folders, files in os.walk(self._folder, onerror=faults.append):
            folders[:] = [name for name in folders if not name.startswith(_HIDDEN_STARTS)]
            yield from filter(Path.is_symlink, (Path(parent, name) for name in folders))
            yield from (Path(parent, name) for name in files if not name.startswith(_HIDDEN_STARTS))
        yield from (Path(fault.filename) for fault in faults)

    def _read(self, number: int, name: str) -> Row:
        row, path = Row(number, number, name, name, name, {_FILE: name}), self._folder / name
        try:
            if name not in self._present:
                raise FileError(f"{path} is gone")
            if path.exists() and not path.is_file():  # Reading a pipe would wait for ever.
                raise FileError(f"{path}: it is a link to a folder, a closed folder or no file")
            row.document = Pages.read(path)
        except FileError as error:
            row.fault = str(error)
            return row
        text = row.document.text
        row.cells = {_FILE: name.encode(errors="replace").decode(), DOCUMENT: text}
        row.content, row.quotable = self.fields.prompt_of(row.cells), {DOCUMENT: text}
        return row


def is_folder(path: str) -> bool:
    """One PDF, Word file or picture counts as a folder with only that in it."""
    return os.path.isdir(path) or path.lower().endswith(_DOCUMENT_SUFFIXES)


def _ids_in(output: str | None) -> Iterator[str]:
    """Whatever is wrong with the output is reported when it is resumed."""
    if output and os.path.isfile(output):
        with suppress(OSError, ValueError, LookupError, TypeError), open(output, "rb") as lines:
            yield from (str(exact_json.loads(line)["id"]) for line in lines if line.strip())
