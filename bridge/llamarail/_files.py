"""Reads text files in any Unicode encoding, and writes files atomically."""

import errno
import io
import json
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from llamarail._errors import LlamarailError

STANDARD_INPUT = "-"

_SAMPLE_BYTES = 65536
# `json.detect_encoding` must be shown a byte order mark or an ASCII character. In UTF-16 text of
# another script, a line break is the surest one, and next come two printable ones in a row.
_WIDE_ASCII = re.compile(
    rb"(?s)(?:..)*?([\n\r]\0(?:\0\0)?|(?:\0\0)?\0[\n\r])|(?:..)*?((?:[ -~]\0){2}|(?:\0[ -~]){2})"
)
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}]|NaN|-?Infinity')


class FileError(LlamarailError):
    """A user's file cannot be read or written. The message names the file and the cause."""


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
            sample = self._stream.read(_SAMPLE_BYTES)
            found = _WIDE_ASCII.match(sample)
            evidence = found[1] or found[2] if found else sample
            encoding = self._encoding or json.detect_encoding(evidence)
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


def read_json(path: str) -> Any:
    return parse_json(read_text(path), display_name(path))


def parse_json(text: str, name: str, first_line: int = 1, *, allow_nan: bool = False) -> Any:
    """Parse strict JSON that starts on a given line of the file `name`."""
    if not text.strip():
        raise FileError(f"{name}: the file is empty")
    try:
        value = json.loads(text)
        _refuse_nan_and_repeated_keys(text, allow_nan)
    except json.JSONDecodeError as error:
        place = f"{name}, line {first_line + error.lineno - 1}, column {error.colno}"
        rest = text[error.pos :].partition("\n")[0][:40]
        found = repr(rest) if rest else "the end"
        cause = error.msg.removesuffix(" at")
        raise FileError(f"{place}: invalid JSON: {cause} at {found}") from None
    except RecursionError:
        raise FileError(f"{name}, line {first_line}: the JSON is nested too deeply") from None
    except ValueError:
        raise FileError(f"{name}, line {first_line}: the JSON has too long a number") from None
    return value


def _refuse_nan_and_repeated_keys(text: str, allow_nan: bool) -> None:
    """Python reads NaN, and lets the last of two equal keys win, which would drop a keyword."""
    keys: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        string, colon = token.groups()
        if colon:
            key = json.loads(string) if "\\" in string else string[1:-1]
            if key in keys[-1]:
                raise json.JSONDecodeError("Repeated key", text, token.start())
            keys[-1].add(key)
        elif token[0] == "{":
            keys.append(set())
        elif token[0] == "}":
            keys.pop()
        elif not string and not allow_nan:
            raise json.JSONDecodeError("Expecting a finite number", text, token.start())


def write_text(path: str, text: str) -> None:
    """Write UTF-8. If anything fails, whatever was at `path` stays as it was."""
    with replacing(path) as stream:
        stream.write(text.encode())


@contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A stream whose bytes take the place of the file at `path`, once all are written."""
    check_writable(path)
    with reporting(path):
        if not is_plain_file(path):
            with open(path, "wb") as stream:  # A pipe or a device must not be replaced.
                yield stream
            return
        target = Path(os.path.realpath(path))
        temporary = target.with_name(f".llamarail-{secrets.token_hex(8)}")
        try:
            with temporary.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def check_writable(path: str) -> None:
    """Raise the error that writing to `path` would meet, without touching it."""
    with reporting(path):
        if os.path.isdir(path) or not os.path.basename(path):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if os.path.exists(path) and not os.access(path, os.W_OK):  # A rename ignores this.
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if is_plain_file(path):
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()


def is_plain_file(path: str) -> bool:
    """Whether writing to `path` gives a file, and not a pipe, a device or a folder."""
    return os.path.isfile(path) if os.path.exists(path) else bool(os.path.basename(path))


def is_same_file(first: str, second: str) -> bool:
    return os.path.isfile(first) and os.path.isfile(second) and os.path.samefile(first, second)


@contextmanager
def reporting(name: str) -> Iterator[None]:
    """Turn the system's errors about a file into a `FileError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"{name}: {error.strerror or error}") from error
