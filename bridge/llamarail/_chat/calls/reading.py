"""A call as it stands in a text."""

from typing import NamedTuple


class WrittenCall(NamedTuple):
    name: str
    # JSON text, which may be unfinished.
    arguments: str
