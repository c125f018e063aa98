"""Reads text in any Unicode encoding, from a file, a pipe or standard input."""

import io
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from llamarail._cli.files.errors import FileError, reporting
from llamarail._packages import naming_missing_packages

STANDARD_INPUT = "-"

# Unmarked UTF-16 is known by its share of ASCII. In a longer sample, rows of Chinese would
# outweigh the ASCII of a table's header or of the first JSON key.
_SAMPLE_BYTES = 256
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


class TextFile:
    """A text file that can be read line by line more than once."""

    def __init__(self, name: str, stream: IO[bytes], encoding: str | None) -> None:
        self.name = name
        self._stream = stream
        self._encoding = encoding

    def lines(self, *, exact: bool = False) -> Iterator[tuple[int, str]]:
        """Numbered lines with their endings, which become "\\n" unless `exact`."""
        with reporting(self.name):
            self._stream.seek(0)
            encoding = self._encoding or _unicode_encoding(self._stream.read(_SAMPLE_BYTES))
            self._stream.seek(0)
            reader = io.TextIOWrapper(self._stream, encoding, newline="" if exact else None)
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
                if not self._stream.closed:
                    reader.detach()

    def _not_text(self, line: int, cause: str) -> FileError:
        remedy = "save the file as UTF-8, or in a batch name its --encoding, such as cp1252"
        return FileError(f"{self.name}, line {line}: {cause}; {remedy}")


def _unicode_encoding(sample: bytes) -> str:
    with naming_missing_packages():
        import chardet

    # It needs ten bytes to tell UTF-16, which a short file lacks unless it is repeated.
    # `max_bytes` hides the repeats of a full sample, which may end in the middle of a character.
    found = chardet.detect(
        sample * 5, max_bytes=_SAMPLE_BYTES, include_encodings=_UNICODE, no_match_encoding=None
    )
    return found["encoding"] or "utf-8"


def _lines_before(error: UnicodeError) -> int:
    """A decoder reads ahead, so the bad byte may be some lines past the last one given out."""
    if not isinstance(error, UnicodeDecodeError):
        return 0
    ahead = error.object[: error.start].decode(error.encoding, "replace")
    return len(re.findall(r"\r\n?|\n", ahead))


@contextmanager
def open_text(path: str, encoding: str | None = None) -> Iterator[TextFile]:
    """Open a file, a pipe, or standard input for "-". With no `encoding`, it is in Unicode."""
    name = display_name(path)
    with ExitStack() as stack:
        with reporting(name):
            stream: IO[bytes]
            if path != STANDARD_INPUT:
                stream = stack.enter_context(open(path, "rb"))
            else:
                stream = sys.stdin.buffer if sys.stdin else io.BytesIO()
            if path == STANDARD_INPUT or not stream.seekable():
                source, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(source, stream)
        yield TextFile(name, stream, encoding)


def display_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def read_text(path: str, *, exact: bool = False) -> str:
    with open_text(path) as file:
        return "".join(line for _, line in file.lines(exact=exact))
