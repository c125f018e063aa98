"""Work that may need a server, written without I/O so that it can be run with or without async."""

from collections.abc import Generator
from typing import Any, TypeVar

T = TypeVar("T")

# It yields what it needs done, is sent the outcome or thrown the error, and returns its result.
Flow = Generator[Any, Any, T]


def result_of(flow: Flow[T]) -> T:
    """Run a flow that needs nothing done."""
    try:
        need = next(flow)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError(f"the flow asked for {need!r}")
