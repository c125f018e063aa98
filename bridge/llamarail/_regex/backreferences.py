r"""Writes out a backreference to a group with few values: `([-/])x\1` is `-x-|/x/`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

from llamarail._errors import ConstraintError
from llamarail._grammar import charset, nodes
from llamarail._grammar.determinize import Look
from llamarail._grammar.limits import spend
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


def without_backreferences(tree: Expr, group: int, scanner: Scanner, position: int) -> Expr:
    """Expand one group, which holds no other that is referred to. Errors name `position`."""
    return _Expansion(group, scanner, position).within(tree, is_repeated=False)


class _Expansion:
    """Rewrites the smallest part that holds a group and its references, once for each value."""

    def __init__(self, number: int, scanner: Scanner, position: int) -> None:
        self._number = number
        self._scanner = scanner
        self._position = position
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
            if is_repeated and self._scanner.dialect is Dialect.PYTHON:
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
            return EMPTY if self._scanner.dialect is Dialect.ECMA else NOTHING
        return node.spell(value)

    def _error(self, cause: str) -> ConstraintError:
        message = f"backreferences are not supported where the group {cause}"
        return self._scanner.error(message, self._position)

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
            case Chars() if charset.size(node.ranges) <= MAX_VALUES:
                values = list(charset.characters(node.ranges))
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
