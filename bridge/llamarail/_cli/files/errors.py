"""The error for a file that cannot be read or written."""

from collections.abc import Iterator
from contextlib import contextmanager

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
