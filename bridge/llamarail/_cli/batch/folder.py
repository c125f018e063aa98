"""The rows of a folder: one for each file in it, at any depth."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from llamarail._cli.batch.fields import DOCUMENT, Fields
from llamarail._cli.batch.rows import Row, Rows
from llamarail._cli.console import UsageError, listed, progress
from llamarail._cli.files import exact_json
from llamarail._documents.document import Pages
from llamarail._files import FileError
from llamarail._images import SUFFIXES

FILE = "file"

_DOCUMENT_SUFFIXES = (".pdf", ".docx", *SUFFIXES)
# What systems and editors leave beside a person's files.
_HIDDEN_STARTS = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")


def is_folder(path: str) -> bool:
    """One PDF, Word file or picture counts as a folder with only that in it."""
    return os.path.isdir(path) or path.lower().endswith(_DOCUMENT_SUFFIXES)


class FolderRows(Rows):
    """Each file is read once, and its row is kept on disk.

    The files that `output` has results for come first, in its order, so that a folder may gain
    files between runs. `own` are the batch's own files, which are no rows.
    """

    def __init__(
        self, path: str, fields: Fields, output: str | None, own: Iterable[str], *, quiet: bool
    ) -> None:
        if others := [name for name in fields.names if name not in (FILE, DOCUMENT)]:
            raise UsageError(
                f"a folder's rows have no {listed(others)}, only {FILE} and {DOCUMENT}"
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
        return [FILE]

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
        row, path = Row(number, number, name, name, name, {FILE: name}), self._folder / name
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
        row.cells = {FILE: name.encode(errors="replace").decode(), DOCUMENT: text}
        row.content, row.quotable = self.fields.prompt_of(row.cells), {DOCUMENT: text}
        return row


def _ids_in(output: str | None) -> Iterator[str]:
    """Whatever is wrong with the output is reported when it is resumed."""
    if output and os.path.isfile(output):
        with suppress(OSError, ValueError, LookupError, TypeError), open(output, "rb") as lines:
            yield from (str(exact_json.loads(line)["id"]) for line in lines if line.strip())
