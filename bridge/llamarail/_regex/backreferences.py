r"""Writes out a backreference to a group with few values: `([-/])x\1` is `-x-|/x/`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product

from llamarail._errors import ConstraintError
from llamarail._grammar import nodes
from llamarail._grammar.limits import spend
from llamarail._grammar.lookaround import Look
from llamarail._grammar.nodes import (
    EMPTY,
    NOTHING,
    Alt,
    Chars,
    Expr,
    Repeat,
    Seq,
    Text,
    Words,
    alt,
    seq,
)
from llamarail._regex.scanner import Dialect, Scanner

MAX_VALUES = 1_000
_TOO_MANY = f"can have over {MAX_VALUES:,} values"


@dataclass(frozen=True, eq=False, slots=True)
class Capture(Expr):
    number: int
    body: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Backreference(Expr):
    number: int
    # What matches here, given the group's text. It depends on the flags.
    spell: Callable[[str], Expr]


@dataclass
class Groups:
    """The capturing groups of a pattern, as far as it has been parsed."""

    # The groups to mark with a `Capture`. The others cost nothing.
    referenced: frozenset[int] = frozenset()
    # Whether options and repeats are kept as they are written, which an atomic group needs.
    keeps_order: bool = False
    has_atomic: bool = False
    count: int = 0
    names: dict[str, int] = field(default_factory=dict)
    # The groups that have been closed, in that order, and those of them in a closed look-around.
    closed: list[int] = field(default_factory=list)
    in_lookaround: set[int] = field(default_factory=set)
    # The group and the position of each backreference.
    references: list[tuple[int, int]] = field(default_factory=list)


def without_backreferences(tree: Expr, groups: Groups, scanner: Scanner) -> Expr:
    """Expand the groups in the order in which they close, so that inner ones come first."""
    positions = dict(reversed(groups.references))
    for number in filter(positions.__contains__, groups.closed):

        def error(cause: str, position: int = positions[number]) -> ConstraintError:
            message = f"backreferences are not supported where the group {cause}"
            return scanner.error(message, position)

        tree = _Expansion(number, scanner.dialect, error).within(tree, is_repeated=False)
    return tree


class _Expansion:
    """Rewrites the smallest part that holds a group and its references, once for each value."""

    def __init__(
        self, number: int, dialect: Dialect, error: Callable[[str], ConstraintError]
    ) -> None:
        self._number = number
        self._dialect = dialect
        self._error = error
        self._mentions = cache(self._find_mentions)
        self._values = cache(self._list_values)

    def within(self, node: Expr, is_repeated: bool) -> Expr:
        if not self._mentions(node):
            return node
        inner = _children(node)
        places = [at for at, child in enumerate(inner) if self._mentions(child)]
        if len(places) == 1 and not self._is_own(node):
            is_repeated |= type(node) is Repeat and node.max != 1
            return _rebuilt(node, partial(self.within, is_repeated=is_repeated))
        if type(node) is not Seq:
            return self._expanded(node, is_repeated)
        start, end = places[0], places[-1] + 1
        scope = self._expanded(seq(*inner[start:end]), is_repeated)
        return seq(*inner[:start], scope, *inner[end:])

    def _expanded(self, scope: Expr, is_repeated: bool) -> Expr:
        captures = self._captures(scope)
        values = dict.fromkeys(it for capture in captures for it in self._values(capture.body))
        options = [self._resolved(self._capturing(scope, value), value) for value in values]
        if (skipping := self._skipping(scope)) is not NOTHING:
            # Python would compare with what the group held in an earlier round.
            if is_repeated and self._dialect is Dialect.PYTHON:
                raise self._error("may be skipped inside a repeat")
            options.append(self._resolved(skipping, None))
        return alt(*options)

    def _capturing(self, node: Expr, value: str) -> Expr:
        """The ways through a node on which the group takes this value."""
        spend(3)
        if not self._captures(node):
            return NOTHING
        if type(node) is Capture and self._is_own(node):
            return nodes.text(value) if value in self._values(node.body) else NOTHING
        if type(node) is Repeat:
            if node.max != 1:
                raise self._error("is repeated without them")
            return self._capturing(node.body, value)
        if type(node) is Seq:
            return _rebuilt(
                node, lambda it: self._capturing(it, value) if self._captures(it) else it
            )
        return _rebuilt(node, partial(self._capturing, value=value))

    def _skipping(self, node: Expr) -> Expr:
        """The ways through a node that leave the group out."""
        if not self._captures(node):
            return node
        return NOTHING if self._is_own(node) else _rebuilt(node, self._skipping)

    def _resolved(self, node: Expr, value: str | None) -> Expr:
        if type(node) is not Backreference or not self._is_own(node):
            if not self._mentions(node):
                return node
            return _rebuilt(node, partial(self._resolved, value=value))
        if value is None:
            return EMPTY if self._dialect is Dialect.ECMA else NOTHING
        return node.spell(value)

    def _is_own(self, node: Expr) -> bool:
        return isinstance(node, Capture | Backreference) and node.number == self._number

    def _find_mentions(self, node: Expr) -> tuple[Expr, ...]:
        spend(3)
        if self._is_own(node):
            return (node,)
        return tuple(dict.fromkeys(it for child in _children(node) for it in self._mentions(child)))

    def _captures(self, node: Expr) -> list[Capture]:
        return [mention for mention in self._mentions(node) if type(mention) is Capture]

    def _list_values(self, node: Expr) -> dict[str, None]:
        match node:
            case Text():
                values = [node.text]
            case Words():
                values = list(node.words)
            case Chars() if sum(high - low + 1 for low, high in node.ranges) <= MAX_VALUES:
                values = [chr(at) for low, high in node.ranges for at in range(low, high + 1)]
            case Alt():
                values = [value for option in node.options for value in self._values(option)]
            case Seq():
                values = [""]
                for part in node.parts:
                    values = self._joined(values, part)
            case Repeat() if node.max is not None:
                values, round_values = [""] * (not node.min), [""]
                for count in range(1, node.max + 1):
                    round_values = self._joined(round_values, node.body)
                    values += round_values * (count >= node.min)
            case Look():
                raise self._error("holds an anchor or a look-around")
            case _:
                raise self._error(_TOO_MANY)
        if len(distinct := dict.fromkeys(values)) > MAX_VALUES:
            raise self._error(_TOO_MANY)
        return distinct

    def _joined(self, starts: list[str], node: Expr) -> list[str]:
        ends = self._values(node)
        if len(starts) * len(ends) > MAX_VALUES:
            raise self._error(_TOO_MANY)
        values = [start + end for start, end in product(starts, ends)]
        spend(2 + len(values) + sum(map(len, values)) // 64)
        return list(dict.fromkeys(values))


def _children(node: Expr) -> tuple[Expr, ...]:
    return (node.body,) if isinstance(node, Look | Capture) else tuple(nodes.children(node))


def _rebuilt(node: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """The same kind of node, with `change` applied to each of its children."""
    spend(5 + len(_children(node)))
    match node:
        case Seq():
            return seq(*map(change, node.parts))
        case Alt():
            return alt(*map(change, node.options))
        case Repeat():
            return nodes.repeat(change(node.body), node.min, node.max)
        case Look():
            return nodes.interned(type(node), False, change(node.body), node.positive)
        case Capture():
            body = change(node.body)
            return NOTHING if body is NOTHING else Capture(False, node.number, body)
    return node
