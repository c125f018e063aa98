"""Reads files as people save them, and writes files whole or not at all."""

import codecs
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

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # It starts with the mark of UTF-16, so it comes first.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_SAMPLE_BYTES = 65536

# Decoders read ahead, so their errors cannot name a line. Bad bytes become a lone surrogate
# instead, which no valid text holds, and each line is searched for it.
_UNDECODABLE = "\udcff"
_MARK_UNDECODABLE = "llamarail.mark"
codecs.register_error(_MARK_UNDECODABLE, lambda error: (_UNDECODABLE, error.end))

_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}]|NaN|-?Infinity')


class FileError(LlamarailError):
    """A user's file cannot be read or written. The message names the file and the cause."""


class TextFile:
    """A text file in any Unicode encoding, which can be read line by line more than once."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name = name
        self._stream = stream

    def lines(self, *, exact: bool = False) -> Iterator[tuple[int, str]]:
        """Numbered lines with their endings, which become "\\n" unless `exact`."""
        with reporting(self.name):
            self._stream.seek(0)
            encoding = _encoding_of(self._stream.read(_SAMPLE_BYTES))
            self._stream.seek(0)
            reader = io.TextIOWrapper(
                self._stream, encoding, _MARK_UNDECODABLE, newline="" if exact else None
            )
            try:
                for number, line in enumerate(iter(reader.readline, ""), 1):
                    if _UNDECODABLE in line:
                        raise FileError(
                            f"{self.name}, line {number}: this is not {encoding.upper()} text; "
                            "save the file as UTF-8"
                        )
                    if "\0" in line:
                        raise FileError(f"{self.name}, line {number}: a NUL character is not text")
                    # Files that were joined end to end have a mark at the start of each part.
                    yield number, line.removeprefix("\ufeff")
            finally:
                if not self._stream.closed:
                    reader.detach()


@contextmanager
def open_text(path: str) -> Iterator[TextFile]:
    """Open a file, a pipe, or standard input for "-"."""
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
        yield TextFile(name, stream)


def display_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def read_text(path: str, *, exact: bool = False) -> str:
    with open_text(path) as file:
        return "".join(line for _, line in file.lines(exact=exact))


def read_json(path: str) -> Any:
    return parse_json(read_text(path), display_name(path))


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    """Parse strict JSON that starts on a given line of the file `name`."""
    if not text.strip():
        raise FileError(f"{name}: the file is empty")
    try:
        value = json.loads(text)
        _refuse_doubtful_json(text)
    except json.JSONDecodeError as error:
        place = f"{name}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise FileError(f"{place}: invalid JSON: {_cause(error)}") from None
    except RecursionError:
        raise FileError(f"{name}, line {first_line}: the JSON is nested too deeply") from None
    except ValueError:
        raise FileError(f"{name}, line {first_line}: the JSON has too long a number") from None
    return value


def _refuse_doubtful_json(text: str) -> None:
    """Python reads NaN, and lets the last of two equal keys win, which would drop a keyword."""
    keys: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        string, colon = token.groups()
        if colon:
            key = json.loads(string) if "\\" in string else string[1:-1]
            if key in keys[-1]:
                raise json.JSONDecodeError(f"the key {string} is repeated", text, token.start())
            keys[-1].add(key)
        elif token[0] == "{":
            keys.append(set())
        elif token[0] == "}":
            keys.pop()
        elif not string:
            raise json.JSONDecodeError(f"no number may be {token[0]}", text, token.start())


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "comments are not allowed"
    if after.startswith("```"):
        return "a Markdown code fence is not allowed"
    if after.startswith(("'", "‘", "“", "”")):
        return "strings need straight double quotes"
    if after.startswith(("}", "]")) and before.endswith(","):
        return "a comma before a closing bracket is not allowed"
    if not after.strip():
        return "it ends too early"
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")


def _encoding_of(sample: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if sample.startswith(mark):
            return encoding
    if b"\0" not in sample:
        return "utf-8"
    # Text has no NUL, but UTF-16 writes one in each ASCII character. In other scripts the line
    # breaks may be the only ASCII, and then they decide.
    readings = {name: sample.decode(name, "replace") for name in ("utf-16-le", "utf-16-be")}

    def evidence(name: str) -> tuple[int, int]:
        text = readings[name]
        return text.count("\n") + text.count("\r"), len(text.encode("ascii", "ignore"))

    best = max(readings, key=evidence)
    line_breaks, ascii_characters = evidence(best)
    mostly_ascii = 2 * ascii_characters >= len(readings[best])
    return best if mostly_ascii or line_breaks else "utf-8"


def write_text(path: str, text: str) -> None:
    """Write UTF-8. If anything fails, whatever was at `path` stays as it was."""
    data = text.encode()
    with reporting(path):
        if not is_plain_file(path):
            with open(path, "wb") as stream:  # A pipe or a device must not be replaced.
                stream.write(data)
            return
        if os.path.exists(path) and not os.access(path, os.W_OK):  # Renaming would not ask.
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".llamarail-{secrets.token_hex(8)}")
        try:
            with draft.open("xb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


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
