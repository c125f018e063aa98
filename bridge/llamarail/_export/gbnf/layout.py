"""Decides which productions get a line of their own, so that a person can read the grammar."""

from collections import Counter
from typing import NamedTuple

from llamarail._export.gbnf.ordering import starts_with_free_text
from llamarail._export.gbnf.portability import MAX_REPEAT
from llamarail._export.gbnf.productions import (
    Item,
    Loop,
    Option,
    Production,
    atom_of,
    callees,
    joined,
    looped,
    reachable,
)
from llamarail._grammar.limits import spend
from llamarail._grammar.nodes import Chars

# Widths are rough counts of characters.
_NAME_WIDTH = 10
_MAX_COPIED_WIDTH = 14
_MAX_GROUP_WIDTH = 100
_MAX_LINE_WIDTH = 1_000
_MAX_GROUP_DEPTH = 4
_MAX_ABSORBED_OPTIONS = 1_000


class _Size(NamedTuple):
    width: int
    depth: int
    # The rules that llama.cpp makes up for it. A repeat multiplies them, and must stay in bounds.
    hidden_rules: int


class Layout:
    """Splices sequences into their callers. `groups` are then written in brackets, in place."""

    def __init__(self, root: Production) -> None:
        self.root = root = _without_alias(root)
        self.groups: dict[Production, _Size] = {}
        for production in reachable(root):
            _self_calls_to_loop(production)
        root.is_named = True
        productions = reachable(root)
        self._uses = Counter(callee for caller in productions for callee in callees(caller))
        self._sequences: dict[Production, Option] = {}
        for production in productions:
            self._place(production)

    def _place(self, production: Production) -> None:
        """Decide whether a production is spliced in, written as a group, or left as a rule."""
        spend(6 + 2 * len(production.options))
        production.options = [self._spliced(option) for option in production.options]
        self._absorb_alternatives(production)
        is_shared = self._uses[production] > 1
        if production.is_named or (is_shared and callees(production)):
            return
        size = self._measure(production)
        if is_shared and size.width > _MAX_COPIED_WIDTH:
            return
        if len(production.options) == 1 and size.width <= _MAX_LINE_WIDTH:
            self._sequences[production] = production.options[0]
        is_small = size.width <= _MAX_GROUP_WIDTH and size.depth <= _MAX_GROUP_DEPTH
        if is_small and size.hidden_rules < MAX_REPEAT:
            self.groups[production] = size

    def _spliced(self, option: Option) -> Option:
        items: list[Item] = []
        for item in option:
            if isinstance(item, Production) and item in self._sequences:
                items += self._sequences[item]
                continue
            if isinstance(item, Loop) and isinstance(item.body, Production):
                size = self.groups.get(item.body)
                if size and size.hidden_rules * (item.max or item.min) > MAX_REPEAT:
                    del self.groups[item.body]
            items.append(item)
        return joined(items)

    def _absorb_alternatives(self, production: Production) -> None:
        """Write `a | (b | c)` as `a | b | c`."""
        options: list[Option] = []
        for option in production.options:
            only = option[0] if len(option) == 1 else None
            if isinstance(only, Production) and self._can_absorb(only):
                options += only.options
            else:
                options.append(option)
        production.options = list(dict.fromkeys(options))

    def _can_absorb(self, inner: Production) -> bool:
        is_own = self._uses[inner] == 1 and not inner.is_named
        return is_own and len(inner.options) < _MAX_ABSORBED_OPTIONS

    def _measure(self, production: Production) -> _Size:
        width, depth, hidden_rules = 3 * len(production.options) - 3, 0, 2
        for option in production.options:
            for item in option:
                inner = atom_of(item)
                if isinstance(item, Loop):
                    width += 4
                    hidden_rules += 1 if item.max is None else item.max - item.min
                if isinstance(inner, str):
                    width += len(inner) + 3
                elif isinstance(inner, Chars):
                    width += 3 * len(inner.ranges) + 3
                elif size := self.groups.get(inner):
                    width += size.width + 3
                    depth = max(depth, size.depth)
                    hidden_rules += size.hidden_rules
                else:
                    width += _NAME_WIDTH
        return _Size(width, depth + 1, hidden_rules)


def _without_alias(root: Production) -> Production:
    """The production that `root` merely calls, unless that has a name of its own to show."""
    match root.options:
        case [(Production() as only,)] if only.name == root.name:
            return only
    return root


def _self_calls_to_loop(production: Production) -> None:
    """Write `p ::= a p | b` as `p ::= a* b`, unless `a` is free text (see `ordering.py`)."""
    again = [option[:-1] for option in production.options if option[-1:] == (production,)]
    if again and not production.is_named and not any(map(starts_with_free_text, again)):
        exits = [option for option in production.options if option[-1:] != (production,)]
        body = again[0] if len(again) == 1 else (Production(production.name, again),)
        loop = looped(body, 0, None, production.name)
        production.options = [(*loop, Production(production.name, exits))]
