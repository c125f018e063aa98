"""Every error and warning that llamarail raises on purpose."""


class LlamarailError(Exception):
    """The base of all llamarail errors."""


class ConstraintError(LlamarailError):
    """A constraint is invalid, unsupported, unsatisfiable or too large."""


class BackendError(LlamarailError):
    """The model or its server failed, or cannot do what was asked."""


class _TextError(LlamarailError):
    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class TruncatedError(_TextError):
    """The tokens ran out before the output was complete. `text` holds what was written."""

    # The tokens of the prompt and of the completion, where the back end gave them.
    _token_counts: tuple[int, int] | None = None


class OutputError(_TextError):
    """A finished output was refused. `text` holds it."""


class LlamarailWarning(UserWarning):
    """The result is valid, but was reached in a way that the caller may not expect."""
