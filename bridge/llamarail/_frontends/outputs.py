"""Takes a type wherever a constraint is expected."""

import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from llamarail._constraint import Constraint

_CACHE_SECONDS = 30


def as_constraint(output: Any) -> Constraint[Any]:
    if isinstance(output, Constraint):
        return output
    if isinstance(output, (str, Mapping, list)):
        raise TypeError(
            f"expected a constraint or a type, not a {type(output).__name__}: "
            "wrap it in regex(), json_schema(), choice() or tools()"
        )
    # Only classes are cached: unions that differ in order are equal, yet validate differently.
    if isinstance(output, type):
        return _typed_class(output, cache_period())
    return _typed(output)


def cache_period() -> float:
    """A cache key that expires, since compiling fixes the "now" of a `FutureDatetime`."""
    return time.monotonic() // _CACHE_SECONDS


def _typed(annotation: Any) -> Constraint[Any]:
    from llamarail._frontends.typed import typed

    return typed(annotation)


@lru_cache(maxsize=32)
def _typed_class(annotation: type, period: float) -> Constraint[Any]:
    return _typed(annotation)
