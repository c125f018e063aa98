"""Make local models write only what a regex, Pydantic type, JSON Schema or GBNF grammar allows."""

from llamarail._constraint import Constraint
from llamarail._errors import (
    BackendError,
    ConstraintError,
    LlamarailError,
    OutputError,
    TruncatedError,
)

__all__ = [
    "BackendError",
    "Constraint",
    "ConstraintError",
    "LlamarailError",
    "OutputError",
    "TruncatedError",
]
