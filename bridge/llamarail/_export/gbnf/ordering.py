"""Puts free text where llama.cpp tries it first.

It tries a rule's alternatives from the last to the first, and hands each only the tokens that the
others refused. Free text takes nearly the whole vocabulary, so it leaves the others little to do.
"""

from llamarail._export.gbnf.productions import Item, Loop, Option, Production, looped, reachable
from llamarail._grammar.nodes import Chars

# A class of more characters than this counts as free text.
_FREE_TEXT_CLASS = 100_000
# How many calls deep to look for the class in a character's spelling.
_SPELLING_DEPTH = 3


def put_free_text_last(root: Production) -> None:
    for production in reachable(root):
        if not production.is_sealed:
            production.options = [_with_own_ending(o, production.name) for o in production.options]
        if len(production.options) > 1:
            production.options.sort(key=starts_with_free_text)


def starts_with_free_text(option: Option, depth: int = _SPELLING_DEPTH) -> bool:
    first = option[0] if option else None
    if isinstance(first, Chars):
        return sum(high - low for low, high in first.ranges) > _FREE_TEXT_CLASS
    # Only a small choice can be a character's spelling, and looking into large ones is slow.
    if isinstance(first, Production) and depth and len(first.options) < 8:
        return any(starts_with_free_text(inner, depth - 1) for inner in first.options)
    return False


def _with_own_ending(option: Option, name: str) -> Option:
    """Write `char* "end"` as `rest ::= "end" | char rest`, since `*` tries what follows first."""
    items: list[Item] = []
    for item in option:
        last = items[-1] if items else None
        is_open_run = isinstance(last, Loop) and last.max is None and isinstance(item, str)
        if isinstance(last, Loop) and is_open_run and starts_with_free_text((last.body,)):
            rest = Production(f"{name}-rest")
            rest.options = [(item,), (last.body, rest)]
            items[-1:] = [*looped((last.body,), last.min, last.min, name), rest]
        else:
            items.append(item)
    return tuple(items)
