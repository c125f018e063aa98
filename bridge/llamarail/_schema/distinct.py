"""Checks that there are enough distinct items or keys, so that a minimum is never a dead end."""

import json
from collections.abc import Hashable, Iterable
from typing import Any

from llamarail._grammar.nodes import Distinct, Expr, descendants
from llamarail._grammar.samples import samples
from llamarail._schema.finite import identity

MAX_DISTINCT = 5_000
_SAMPLES_PER_VALUE = 4


def distinct_values(value: Expr, count: int, blank: Expr) -> list[str]:
    """The texts of up to `count` values that differ."""
    has_inner_rule = any(type(node) is Distinct for node in descendants(value))
    found: dict[Hashable, str] = {}
    for text in _samples(value, count, blank):
        if not (has_inner_rule and _has_repeat(json.loads(text, object_pairs_hook=tuple))):
            found.setdefault(identity(json.loads(text)), text)
    return list(found.values())[:count]


def distinct_members(members: Iterable[Expr], count: int, blank: Expr) -> list[str]:
    """The texts of up to `count` members whose keys differ. Each starts after its first quote."""
    found: dict[str, str] = {}
    for member in members:
        for text in _samples(member, count, blank):
            found.setdefault(json.JSONDecoder().raw_decode('"' + text)[0], text)
    return list(found.values())[:count]


def longest(texts: list[str]) -> int:
    return max((len(text.encode()) for text in texts), default=0)


def _samples(grammar: Expr, count: int, blank: Expr) -> list[str]:
    return samples(grammar, _SAMPLES_PER_VALUE * (min(count, MAX_DISTINCT) + 4), blank)


def _has_repeat(value: Any) -> bool:
    """Whether any array holds an item twice, or any object, given as a tuple of pairs, a key."""
    if isinstance(value, tuple):
        return len(dict(value)) < len(value) or any(_has_repeat(inner) for _, inner in value)
    if isinstance(value, list):
        return len(set(map(identity, value))) < len(value) or any(map(_has_repeat, value))
    return False
