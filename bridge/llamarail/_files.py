"""The error for a user's file, and writing one whole or not at all."""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from llamarail._errors import LlamarailError


class FileError(LlamarailError):
    """A user's file cannot be read or written. The message names the file and the cause."""


@contextmanager
def reporting(name: str) -> Iterator[None]:
    """Turn the system's errors about a file into a `FileError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"{name}: {error.strerror or error}") from error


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
                if target.exists():  # Now, so that a private file's text is never open to others.
                    shutil.copymode(target, temporary)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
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


def is_same_file(first: str | int, second: str | int) -> bool:
    """For paths or descriptors. Paths that lead nowhere yet are the same if they would be."""
    if os.path.isfile(first) and os.path.isfile(second):
        return os.path.samefile(first, second)
    if isinstance(first, int) or isinstance(second, int) or os.path.exists(first):
        return False
    return os.path.realpath(first) == os.path.realpath(second)
