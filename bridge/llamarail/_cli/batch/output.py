"""A batch's output, which is also its only record of progress."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from llamarail._cli.batch.records import Record, line_start
from llamarail._cli.batch.rows import Row, Rows
from llamarail._cli.batch.stamps import VERSIONS, Stamp
from llamarail._files import FileError, is_plain_file, reporting


class Output:
    """Somewhere to write records that cannot be read back, such as a pipe."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name = name
        self._stream = stream

    def existing(self, rows: Rows, constraint: str) -> Iterator[Record]:
        """The records of the first rows, from earlier runs. Read them all before writing."""
        yield from ()

    def write(self, record: Record) -> None:
        with reporting(self.name):
            self._stream.write(record.line)
            self._stream.flush()


class OutputChangedError(FileError):
    """Another program replaced, deleted or edited the output."""


class OutputFile(Output):
    """A file of records in the order of their rows. Nothing in it changes until it is checked."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        super().__init__(name, stream)
        self._end = 0
        # Past the end, there may be a line that was cut short.
        self._size = os.fstat(stream.fileno()).st_size
        self._checksum = hashlib.sha256()
        self._missing_break = b""

    def existing(self, rows: Rows, constraint: str) -> Iterator[Record]:
        remaining = iter(rows)
        is_ours = False
        with self._reading() as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    record, row = Record.parse(line), next(remaining, None)
                    if not record and row and _is_cut_short(line, row, constraint, is_ours):
                        return
                    if fault := _fault(record, row, rows, constraint):
                        raise FileError(
                            f"{self.name}, line {number}: {fault}; "
                            "choose another output, or delete this one to start again"
                        )
                    assert record is not None
                    is_ours = True
                    yield record
                self._advance(line)

    def write(self, record: Record) -> None:
        data = self._missing_break + record.line
        self._check_in_place()
        with reporting(self.name):
            if self._size > self._end:
                self._stream.truncate(self._end)
            try:
                written = 0
                while written < len(data):
                    written += self._stream.write(data[written:])
            except OSError:  # A full disk must not leave half a line.
                with suppress(OSError):
                    self._stream.truncate(self._end)
                raise
        self._advance(data)
        self._size = self._end

    def verify(self) -> None:
        """Check that the file at the output's path holds just what was read and written."""
        checksum = hashlib.sha256()
        with self._reading() as lines:
            os.fsync(self._stream.fileno())
            for line in lines:
                checksum.update(line)
        self._check_in_place()
        if checksum.digest() != self._checksum.digest():
            raise self._changed()

    def _advance(self, data: bytes) -> None:
        self._end += len(data)
        self._checksum.update(data)
        self._missing_break = b"" if data.endswith(b"\n") else b"\n"

    @contextmanager
    def _reading(self) -> Iterator[IO[bytes]]:
        with reporting(self.name), open(self._stream.fileno(), "rb", closefd=False) as lines:
            lines.seek(0)
            yield lines

    def _check_in_place(self) -> None:
        """An editor saves a new file under the old name, and leaves this one with no name."""
        with reporting(self.name):
            held = os.fstat(self._stream.fileno())
            is_named = os.path.exists(self.name) and os.path.samestat(held, os.stat(self.name))
        if not is_named or held.st_size != self._size:
            raise self._changed()

    def _changed(self) -> OutputChangedError:
        return OutputChangedError(
            f"{self.name} was replaced, removed or edited while the batch ran; "
            "the same command resumes from what it holds now"
        )


@contextmanager
def open_output(path: str | None) -> Iterator[Output]:
    if path is None or path == "-":
        yield Output("standard output", sys.stdout.buffer)
        return
    is_new = not os.path.lexists(path)
    is_file = is_plain_file(path)
    with reporting(path):
        # A file has no buffer, so that a write that failed cannot be flushed later.
        stream = open(path, "a+b", buffering=0) if is_file else open(path, "ab")  # noqa: SIM115
    with stream:
        if not is_file:
            yield Output(path, stream)
            return
        _lock(path, stream)
        try:
            yield (output := OutputFile(path, stream))
            output.verify()
        finally:
            with suppress(OSError):
                if is_new and os.path.getsize(path) == 0:
                    os.unlink(path)


def _lock(path: str, stream: IO[bytes]) -> None:
    """The system drops this lock when the process ends, however it ends.

    It is on the output itself. A lock file beside it, as `filelock` takes, would miss a link.
    """
    try:
        if sys.platform == "win32":
            import msvcrt

            stream.seek(0)
            msvcrt.locking(stream.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.stat(path)  # The last holder deletes a file that it left empty.
    except (BlockingIOError, PermissionError, FileNotFoundError):
        raise FileError(f"{path}: another batch is writing to it") from None
    except OSError:
        pass  # Some network file systems have no locks.


def _fault(record: Record | None, row: Row | None, rows: Rows, constraint: str) -> str | None:
    if record is None:
        return "this is not a result of llamarail batch"
    if record.stamp.version not in VERSIONS:
        return "a later release of llamarail wrote this"
    if record.stamp.constraint != constraint:
        return "this was written under another constraint"
    if row is None:
        return "the input has fewer rows than this"
    if not record.stamp.fits(row, rows.fields, has_failed=record.failed):
        return rows.why_another(row)
    return None


def _is_cut_short(line: bytes, row: Row, constraint: str, is_ours: bool) -> bool:
    """Whether a line is the start of a record that a kill or a power cut left unfinished."""
    if line.endswith(b"\n"):
        return False
    line = line.rstrip(b"\0")
    heads = [line_start(row, Stamp(version, constraint)) for version in VERSIONS]
    if is_ours:  # The row may have been edited since, so its id and stamp prove nothing.
        heads = [heads[0].partition(b":")[0]]
    return (is_ours or bool(line)) and any(it.startswith(line[: len(it)]) for it in heads)
