"""Every error and warning that llamarail raises on purpose."""

import os
import sys
import warnings


class LlamarailError(Exception):
    """The base of all llamarail errors."""


class ConstraintError(LlamarailError):
    """A constraint is invalid, unsupported, unsatisfiable or too large."""


class BackendError(LlamarailError):
    """The model or its server failed, or cannot do what was asked."""


class LearnedError(LlamarailError, ValueError):
    """A file is not a learned task, a task was learned for something else, or nothing can be."""


class _TextError(LlamarailError):
    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class TruncatedError(_TextError):
    """The tokens ran out before the output was complete. `text` holds what was written."""


class OutputError(_TextError):
    """A finished output was refused. `text` holds it."""


class LlamarailWarning(UserWarning):
    """The result is valid, but was reached in a way that the caller may not expect."""


def warn(message: str) -> None:
    """Give a `LlamarailWarning`, at the nearest line of the caller's own code."""
    package, frame, level = os.path.dirname(__file__) + os.sep, sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LlamarailWarning, stacklevel=level)


def warn_closed() -> None:
    warn("the output was closed early to fit the token budget: it is valid, but may be wrong")
