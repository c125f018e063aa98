"""The files that a command names: reading them, and making sure that no output replaces one."""

import codecs
import io
import os
import re
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO

from llamarail._cli.console import UsageError, say
from llamarail._encodings import encoding_of
from llamarail._files import FileError, check_writable, is_same_file, reporting

STANDARD_INPUT = "-"

_BLOCK_BYTES = 2**16


class InputFile:
    """A private copy of a file or a pipe, which can be read more than once.

    Saving over the original during a batch therefore cannot pair an answer with another row.
    """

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
        copy.seek(0)
        yield InputFile(name, copy, encoding, code_pages)


def display_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def read_text(path: str, *, exact: bool = False) -> str:
    with open_input(path) as file:
        return "".join(line for _, line in file.lines(exact=exact))


def without_last_line_break(text: str) -> str:
    return text[:-1].removesuffix("\r") if text.endswith("\n") else text


def check_inputs(arguments: Namespace, *others: str | None) -> list[str]:
    """The files that a command reads, of which only one can be standard input."""
    given = (arguments.schema, arguments.gbnf, arguments.lark, *others)
    paths = [path for path in given if path is not None]
    if paths.count(STANDARD_INPUT) > 1:
        raise UsageError("only one of the inputs can come from standard input")
    return paths


def check_output(output: str | None, inputs: list[str]) -> None:
    """Call this once the constraint is loaded, since the modules of a --type are inputs too."""
    if output == "":
        raise UsageError("the name of the output file is empty")
    modules = [getattr(it, "__dict__", {}).get("__file__") for it in list(sys.modules.values())]
    places = [place_of(path, sys.stdin) for path in (*inputs, *modules) if isinstance(path, str)]
    written = place_of(output, sys.stdout)
    if os.path.isfile(written) and any(is_same_file(place, written) for place in places):
        name = output if isinstance(written, str) else "standard output"
        raise UsageError(f"{name} is both an input and the output")


def check_replaceable(path: str, first_bytes: bytes, kind: str) -> None:
    """An output replaces only another of its kind, which is known by its first bytes."""
    check_writable(path)
    if has_content(path):
        with reporting(path), open(path, "rb") as file:
            if file.read(len(first_bytes)) != first_bytes:
                raise FileError(f"{path} is not {kind}, so it is kept; name another file")


def has_content(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def place_of(path: str | None, stream: IO[str] | None) -> str | int:
    """A path, or for "-" the stream's descriptor, which the shell may have opened on a file."""
    if path is not None and path != "-":
        return path
    try:
        return stream.fileno() if stream else os.devnull
    except OSError:
        return os.devnull
