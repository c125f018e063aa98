"""Reads a file, a pipe or standard input, from a copy that nobody can save over meanwhile."""

import codecs
import io
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO

from llamarail._cli.console import say
from llamarail._encodings import encoding_of
from llamarail._files import FileError, reporting

STANDARD_INPUT = "-"

_BLOCK_BYTES = 2**16


class InputFile:
    """A file as it was when it was opened, which can be read more than once."""

    def __init__(self, name: str, stream: IO[bytes], named: str | None, code_pages: bool) -> None:
        self.name = name
        self.stream = stream
        self._named = named
        self._code_pages = code_pages

    def lines(self, *, exact: bool = False) -> Iterator[tuple[int, str]]:
        """Numbered lines with their endings, which become "\\n" unless `exact`."""
        with reporting(self.name):
            encoding = self._encoding
            self.stream.seek(0)
            reader = io.TextIOWrapper(self.stream, encoding, newline="" if exact else None)
            number = 0
            try:
                for number, line in enumerate(iter(reader.readline, ""), 1):
                    if "\0" in line:
                        raise self._not_text(number, "a NUL character is not text")
                    # Files that were joined end to end have a mark at the start of each part.
                    yield number, line.removeprefix("\ufeff")
            except UnicodeError as error:
                cause = f"this is not {encoding.upper().removesuffix('-SIG')} text"
                raise self._not_text(number + 1 + _lines_before(error), cause) from None
            finally:
                if not self.stream.closed:
                    reader.detach()

    def is_start_of(self, other: IO[bytes]) -> bool:
        self.stream.seek(0)
        blocks = iter(lambda: self.stream.read(_BLOCK_BYTES), b"")
        return all(block == other.read(len(block)) for block in blocks)

    @cached_property
    def _encoding(self) -> str:
        encoding = encoding_of(self.stream, self._named, code_pages=self._code_pages)
        # A few bytes of a code page can be valid UTF-8 by chance.
        if self._named and encoding == "utf-8" and "utf-8" not in codecs.lookup(self._named).name:
            say(f"warning: {self.name} is valid UTF-8, so it is not read as {self._named}")
        return encoding

    def _not_text(self, line: int, cause: str) -> FileError:
        remedy = "save the file as UTF-8, or in a batch name its --encoding, such as cp1252"
        return FileError(f"{self.name}, line {line}: {cause}; {remedy}")


def _lines_before(error: UnicodeError) -> int:
    """A decoder reads ahead, so the bad byte may be some lines past the last one given out."""
    if not isinstance(error, UnicodeDecodeError):
        return 0
    ahead = error.object[: error.start].decode(error.encoding, "replace")
    return len(re.findall(r"\r\n?|\n", ahead))


@contextmanager
def open_input(
    path: str, encoding: str | None = None, *, code_pages: bool = False
) -> Iterator[InputFile]:
    """Its text is in Unicode, or with `code_pages` in `encoding` or in a Windows code page."""
    name = display_name(path)
    with tempfile.SpooledTemporaryFile(_BLOCK_BYTES) as copy:
        with reporting(name):
            if path != STANDARD_INPUT:
                with open(path, "rb") as source:
                    shutil.copyfileobj(source, copy)
            elif sys.stdin:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        yield InputFile(name, copy, encoding, code_pages)


def display_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def read_text(path: str, *, exact: bool = False) -> str:
    with open_input(path) as file:
        return "".join(line for _, line in file.lines(exact=exact))
