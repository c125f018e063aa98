"""Assertions about the text around a position.

They may appear only in what is passed to `determinize`, never in a finished grammar.
"""

from dataclasses import dataclass

from llamarail._grammar import nodes
from llamarail._grammar.nodes import ANY_CHARACTER, Expr


@dataclass(frozen=True, eq=False, slots=True)
class Look(Expr):
    """Reads nothing. It holds where `body` matches or, if not `positive`, where it does not."""

    body: Expr
    positive: bool


@dataclass(frozen=True, eq=False, slots=True)
class Ahead(Look):
    """`body` starts at this position."""


@dataclass(frozen=True, eq=False, slots=True)
class Behind(Look):
    """`body` ends at this position."""


def ahead(body: Expr, positive: bool = True) -> Expr:
    return nodes.interned(Ahead, False, body, positive)


def behind(body: Expr, positive: bool = True) -> Expr:
    return nodes.interned(Behind, False, body, positive)


TEXT_START = behind(ANY_CHARACTER, positive=False)
TEXT_END = ahead(ANY_CHARACTER, positive=False)
