"""The form in which a grammar is reshaped for GBNF: alternatives of texts, classes and loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, TypeAlias, cast

from llamarail._grammar import nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.graphs import cycles, postorder
from llamarail._grammar.limits import spend_linear
from llamarail._grammar.nodes import Chars, Text


@dataclass(eq=False, slots=True, repr=False)
class Production:
    """A choice between options. It becomes a GBNF rule, or a group inside another rule."""

    name: str
    options: list[Option] = field(default_factory=list)
    # It stands for a rule of the constraint. The others borrow the name of the rule they serve.
    is_named: bool = False
    # Factoring neither changes it nor looks into it, which keeps very large parts cheap.
    is_sealed: bool = False
    # A rule for one string, number or the like, which is clearer left whole.
    is_lexeme: bool = False
    # Set on a free key: the texts that it cannot start with.
    excluded: frozenset[str] = frozenset()
    # Set on the rules of a table (see `counted_machines.py`), which are in their final shape. It
    # lists all that they use from outside the table, and a pass visits it in place of them all.
    summary: Production | None = None


class Verbatim(str):
    """GBNF to write as it stands. Keep it in a sealed production, or it is taken for text."""


class Loop(NamedTuple):
    """From `min` to `max` matches of a body that is never empty."""

    body: str | Chars | Production
    min: int
    max: int | None


Item: TypeAlias = str | Chars | Production | Loop
Option: TypeAlias = tuple[Item, ...]


def characters(ranges: Ranges) -> str | Chars:
    node = nodes.chars(ranges)
    assert isinstance(node, Text | Chars)
    return node.text if isinstance(node, Text) else node


def joined(items: Iterable[Item]) -> Option:
    """The items as an option, with neighbouring texts made one."""
    option: list[Item] = []
    for kind, run in groupby(items, type):
        if kind is str:
            text = "".join(cast(Iterable[str], run))
            spend_linear(len(text) // 64)
            option.append(text)
        else:
            option += run
    spend_linear(len(option) // 4)
    return tuple(option)


def looped(body: Option, low: int, high: int | None, name: str) -> Option:
    """An option for `low` to `high` matches of `body`. Any production that it needs gets `name`."""
    if high == 0:
        return ()
    if high == 1:
        return body if low else (Production(name, [body, ()]),)
    only = body[0] if len(body) == 1 else None
    atom = Production(name, [body]) if only is None or isinstance(only, Loop) else only
    return (Loop(atom, low, high),)


def unfolded(item: Production | Loop) -> list[Option]:
    """The options that an item stands for, one level down."""
    if isinstance(item, Production):
        return item.options
    fewer = None if item.max is None else item.max - 1
    rest = () if fewer == 0 else (Loop(item.body, max(item.min - 1, 0), fewer),)
    return [(item.body, *rest)] if item.min else [(item.body, *rest), ()]


def atom_of(item: Item) -> str | Chars | Production:
    """The body of a loop, or else the item itself."""
    return item.body if isinstance(item, Loop) else item


def callees(production: Production) -> list[Production]:
    if production.summary:
        return [production.summary]
    # Every pass over a grammar runs this, so `atom_of` is inlined, and the pass is charged here.
    atoms = [i.body if type(i) is Loop else i for option in production.options for i in option]
    spend_linear(2 + len(atoms) // 3)
    return [item for item in atoms if type(item) is Production]


def reachable(root: Production) -> list[Production]:
    """Every production in use, callees first."""
    return list(postorder([root], callees))


def recursions(root: Production) -> dict[Production, int]:
    """A number for each set of productions that call each other through a named rule."""
    found = (cycle for cycle in cycles([root], callees) if any(p.is_named for p in cycle))
    return {production: number for number, cycle in enumerate(found) for production in cycle}


class Starts:
    """Finds the items that an option can start with. The grammar has no left recursion."""

    def __init__(self) -> None:
        self._nullable: dict[Production, bool] = {}

    def items(self, option: Option) -> Iterator[Item]:
        for item in option:
            yield item
            if not self.is_nullable(item):
                return
            spend_linear(1)

    def callees(self, production: Production) -> Iterator[Production]:
        spend_linear(2 + len(production.options))
        for option in production.options:
            for atom in map(atom_of, self.items(option)):
                if isinstance(atom, Production):
                    yield atom

    def is_nullable(self, item: Item) -> bool:
        if not isinstance(item, Production):
            return isinstance(item, Loop) and item.min == 0
        if item not in self._nullable:
            # `callees` is lazy, so each callee is settled here before `items` asks about it.
            for production in postorder([item], self.callees, self._nullable):
                self._nullable[production] = any(
                    all(map(self.is_nullable, option)) for option in production.options
                )
        return self._nullable[item]
