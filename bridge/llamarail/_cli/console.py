"""What the command tells its user: one-line messages and an exit status."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING, Never, TypeVar

from llamarail._errors import LlamarailError

if TYPE_CHECKING:
    from tqdm import tqdm

T = TypeVar("T")

_NAMES_SHOWN = 30


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    MISTAKE = 2
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class UsageError(LlamarailError):
    """The command line is wrong."""


@contextmanager
def checking_arguments() -> Iterator[None]:
    """Report the library's complaints about its arguments as mistakes on the command line."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from error


def say(message: str) -> None:
    """Write one line to standard error, above the progress bar if there is one."""
    # A message may quote a server or a model, whose text must not drive the terminal.
    line = printable(" ".join(part.strip() for part in message.splitlines()))
    # There is no bar before tqdm is loaded, and the message may be that it is not installed.
    write = sys.modules["tqdm"].tqdm.write if "tqdm" in sys.modules else print
    write(f"llamarail: {line}", file=sys.stderr)


def progress(rows: Iterable[T], activity: str, *, quiet: bool) -> Iterator[T]:
    """Count the rows of a pass over a file, unless it is over in a moment."""
    from tqdm import tqdm

    yield from tqdm(
        rows, activity, unit=" rows", leave=False, delay=0.2, mininterval=0.25, disable=quiet
    )


def progress_bar(done: int, total: int, *, quiet: bool) -> "tqdm[Never]":
    from tqdm import tqdm

    interval = 0.1 if sys.stderr.isatty() else 10  # A log file needs few updates.
    return tqdm(
        total=total,
        initial=done,
        unit="row",
        disable=quiet,
        dynamic_ncols=True,
        mininterval=interval,
    )


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], separator: str = ", ") -> str:
    quoted = [json.dumps(name[:60], ensure_ascii=False) for name in names]
    hidden = len(quoted) - _NAMES_SHOWN
    return separator.join(quoted[:_NAMES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")
