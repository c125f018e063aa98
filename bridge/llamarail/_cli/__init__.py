"""The `llamarail` command. Results go to standard output, and messages to standard error."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from llamarail._cli.arguments import parse_arguments
from llamarail._cli.console import Exit, UsageError, say
from llamarail._errors import ConstraintError, LearnedError, LlamarailError
from llamarail._files import FileError
from llamarail._model_files import NoModelError
from llamarail._packages import naming_missing_packages


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, io.TextIOWrapper(io.FileIO(os.devnull, "w"), errors="replace"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        with warnings.catch_warnings(), naming_missing_packages():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            return _run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt as interruption:
        say("; ".join(["interrupted", *getattr(interruption, "__notes__", ())]))
        return Exit.INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return Exit.BROKEN_PIPE
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        if isinstance(error, OSError):
            _discard_output()
        expected = isinstance(error, LlamarailError | OSError | ModuleNotFoundError)
        cause = str(error) if expected else f"{type(error).__name__}: {error}"
        say("; ".join([f"error: {cause}", *getattr(error, "__notes__", ())]))
        is_mistake = isinstance(
            error, UsageError | FileError | NoModelError | LearnedError | ConstraintError
        )
        return Exit.MISTAKE if is_mistake else Exit.FAILED


def _run(argv: Sequence[str]) -> Exit:
    arguments = parse_arguments(argv)
    # Loaded only now, so that help is quick, Ctrl-C is caught, and `export` loads no back end.
    module = import_module(f"{__name__}.{arguments.module}")
    status: Exit = getattr(module, f"run_{arguments.command}")(arguments)
    sys.stdout.flush()
    return status


def _discard_output() -> None:
    """Python flushes standard output at exit, which would fail a second time, and loudly."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
