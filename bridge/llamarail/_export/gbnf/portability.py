"""Passes that fit a grammar to llama.cpp, so that every build loads it and follows it quickly."""

from functools import cache

from llamarail._errors import ConstraintError
from llamarail._export.gbnf.productions import (
    Item,
    Loop,
    Option,
    Production,
    Starts,
    looped,
    reachable,
    recursions,
    unfolded,
)
from llamarail._grammar import charset, nodes
from llamarail._grammar.graphs import postorder
from llamarail._grammar.limits import LimitError, spend
from llamarail._grammar.nodes import Chars, Expr, Text, Words
from llamarail._grammar.rewrite import restrict

# One build refuses a larger count, and another silently reads it as no bound at all.
MAX_REPEAT = 1_999
_BLOCK = 1_000
# Blocks cost a second stack, which would double at each level of a recursive list. So the first
# rounds of such a list are written out one by one.
_UNROLLED_ROUNDS = 100
# llama.cpp follows 256 leftmost calls, and a production can take three: rule, group and repeat.
_MAX_LEFTMOST_CALLS = 80
_STEPS_PER_COUNT = 40
# A class of more characters than this counts as free text.
_FREE_TEXT_CLASS = 100_000
# How many calls deep to look for the class in a character's spelling.
_SPELLING_DEPTH = 3


def without_nul(grammar: Expr) -> Expr:
    """Drop the branches that need NUL: llama.cpp cannot match it, and aborts at a dead end."""
    for node in nodes.descendants(grammar):
        texts = [node.text] if isinstance(node, Text) else node.words if type(node) is Words else ()
        if any("\0" in text for text in texts):
            spend(5 * nodes.size(grammar))
            return restrict(grammar, charset.complement(charset.of("\0")))
    return grammar


def split_long_counts(root: Production) -> None:
    """Write each count above `MAX_REPEAT` exactly, in blocks."""

    def is_long(item: Item) -> bool:
        return isinstance(item, Loop) and max(item.min, item.max or 0) > MAX_REPEAT

    holders = [p for p in reachable(root) if any(is_long(i) for o in p.options for i in o)]
    recursive = recursions(root) if holders else {}
    for holder in holders:
        counts = _Counts(holder.name)
        for index, option in enumerate(holder.options):
            items: list[Item] = []
            for item in option:
                if isinstance(item, Loop) and is_long(item):
                    spend(_STEPS_PER_COUNT)
                    items += counts.between(item, is_recursive=item.body in recursive)
                else:
                    items.append(item)
            holder.options[index] = tuple(items)


class _Counts:
    def __init__(self, name: str) -> None:
        self._name = name
        self._block = cache(self._new_block)

    def between(self, loop: Loop, is_recursive: bool) -> Option:
        body = (loop.body,)
        required = self._exactly(body, loop.min)
        if loop.max is None:
            return (*required, Loop(loop.body, 0, None))
        spare = loop.max - loop.min
        if spare <= MAX_REPEAT:
            return (*required, *self._up_to(body, spare))
        unrolled = _UNROLLED_ROUNDS if is_recursive else 0
        spend(3 * unrolled)
        # The first block stands apart, so that a text of usual length needs only two stacks.
        longer = (*self._block(body), *self._up_to(body, spare - unrolled - _BLOCK))
        rest = Production(self._name, [longer, self._up_to(body, _BLOCK - 1)])
        for _ in range(unrolled):
            rest = Production(self._name, [(*body, rest), ()])
        return (*required, rest)

    def _new_block(self, body: Option) -> Option:
        block = looped(body, _BLOCK, _BLOCK, self._name)
        return (Production(f"{self._name}-block", [block], is_named=True),)

    def _exactly(self, body: Option, count: int) -> Option:
        if count <= MAX_REPEAT:
            return looped(body, count, count, self._name)
        blocks, rest = divmod(count, _BLOCK)
        return (*self._exactly(self._block(body), blocks), *self._exactly(body, rest))

    def _up_to(self, body: Option, count: int) -> Option:
        if count <= MAX_REPEAT:
            return looped(body, 0, count, self._name)
        blocks, rest = divmod(count, _BLOCK)
        fewer = (*self._up_to(self._block(body), blocks - 1), *self._up_to(body, _BLOCK - 1))
        most = (*self._exactly(self._block(body), blocks), *self._up_to(body, rest))
        return (Production(self._name, [most, fewer]),)


def shorten_leftmost_chains(root: Production) -> None:
    """Unfold the rules that start with a rule that starts with a rule, and so on for too long."""
    starts = Starts()
    heights: dict[Production, int] = {}
    for production in postorder(reachable(root), starts.callees):
        heights[production] = 1 + max(
            map(heights.__getitem__, starts.callees(production)), default=0
        )
        if heights[production] < _MAX_LEFTMOST_CALLS:
            continue
        heights[production] = 1
        try:
            production.options = _starting_with_terminals(production.options)
        except LimitError:
            raise ConstraintError(
                f"rule {production.name!r} starts with a chain of more rules than llama.cpp "
                "can load, and is too large to write without it"
            ) from None


def _starting_with_terminals(options: list[Option]) -> list[Option]:
    result, pending, seen = [], options[::-1], set(options)
    while pending:
        option = pending.pop()
        if not option or not isinstance(option[0], Production | Loop):
            result.append(option)
            continue
        for start in reversed(unfolded(option[0])):
            spend(3 + (len(start) + len(option)) // 8)
            if (longer := (*start, *option[1:])) not in seen:
                seen.add(longer)
                pending.append(longer)
    return result


def put_free_text_last(root: Production) -> None:
    """Put free text where llama.cpp tries it first.

    It tries a rule's alternatives from the last to the first, and hands each only the tokens that
    the others refused. Free text takes nearly the whole vocabulary, so it leaves the others little.
    """
    for production in reachable(root):
        if not production.is_sealed:
            production.options = [_with_own_ending(o, production.name) for o in production.options]
        if len(production.options) > 1:
            production.options.sort(key=starts_with_free_text)


def starts_with_free_text(option: Option, depth: int = _SPELLING_DEPTH) -> bool:
    first = option[0] if option else None
    if isinstance(first, Chars):
        return charset.size(first.ranges) > _FREE_TEXT_CLASS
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
