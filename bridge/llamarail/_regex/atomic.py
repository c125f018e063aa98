r"""Writes an atomic group with negative lookaheads.

An atomic group keeps only the match that a backtracking engine finds first. So a way through it
counts only if every way that is tried earlier fails, which a lookahead can say:

    (?>a|ab)    is    a|(?!a)ab
    (?>a*b?)    is    a*(?!a)(?:b|(?!b))

That needs the order of the options and the greed of each repeat, which grammar nodes do not keep.
"""

from dataclasses import dataclass
from functools import cache

from llamarail._errors import ConstraintError
from llamarail._grammar import charset, nodes
from llamarail._grammar.determinize import ahead
from llamarail._grammar.limits import spend
from llamarail._grammar.nodes import EMPTY, Alt, Chars, Expr, Repeat, Seq, Text, alt, seq


@dataclass(frozen=True, eq=False, slots=True)
class Choice(Expr):
    options: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Loop(Expr):
    body: Expr
    min: int
    max: int | None
    is_lazy: bool


@dataclass(frozen=True, eq=False, slots=True)
class Narrowed(Expr):
    r"""A set such as `\d`, or a group with one, that writes less than a lookahead must see."""

    written: Expr
    exact: Expr


class EmptyRoundError(ConstraintError):
    """Engines differ in what they try after a round that reads nothing."""


def unordered(tree: Expr, *, is_exact: bool = False) -> Expr:
    """All the texts of a tree, as grammar nodes."""
    spend(1)
    match tree:
        case Narrowed():
            return tree.exact if is_exact else tree.written
        case Choice():
            return alt(*(unordered(it, is_exact=is_exact) for it in tree.options))
        case Loop():
            return nodes.repeat(unordered(tree.body, is_exact=is_exact), tree.min, tree.max)
        case Seq():
            return seq(*(unordered(it, is_exact=is_exact) for it in tree.parts))
    return tree


def atomic(tree: Expr) -> Narrowed:
    written, exact = (_FirstMatch(is_exact).of(tree, EMPTY) for is_exact in (False, True))
    return Narrowed(False, written, exact)


class _FirstMatch:
    def __init__(self, is_exact: bool) -> None:
        self._is_exact = is_exact
        self._all = cache(lambda tree: unordered(tree, is_exact=True))
        self._starts = nodes.FirstCharacters()

    def of(self, tree: Expr, rest: Expr) -> Expr:
        """A tree's first match after which `rest`, the remainder of the group, matches too."""
        spend(5)
        rest = EMPTY if rest.nullable else rest  # It cannot fail.
        match tree:
            case Seq():
                parts = []
                for part in reversed(tree.parts):
                    parts.append(self.of(part, rest))
                    rest = seq(self._all(part), rest)
                return seq(*reversed(parts))
            case Choice():
                return self._of_choice(tree.options, rest)
            case Loop():
                return self._of_loop(tree, rest)
        return unordered(tree, is_exact=self._is_exact)

    def _of_choice(self, options: tuple[Expr, ...], rest: Expr) -> Expr:
        ways = [seq(self._all(option), rest) for option in options]
        spend(len(ways) ** 2 // 4)
        return alt(
            *(
                seq(self._unless(ways[:at], ways[at]), self.of(option, rest))
                for at, option in enumerate(options)
            )
        )

    def _of_loop(self, loop: Loop, rest: Expr) -> Expr:
        body = self._all(loop.body)
        if _may_be_empty(body) and (loop.max is None or loop.max > 1):
            if loop.is_lazy and loop.min:
                raise EmptyRoundError
            return self.of(Loop(False, self._nonempty(loop.body), 0, loop.max, loop.is_lazy), rest)

        def with_rounds(low: int, high: int | None) -> Expr:
            return seq(nodes.repeat(body, low, high), rest)

        def rounds(done: int) -> tuple[Expr, Expr]:
            """After so many rounds: one more, and stopping."""
            left = None if loop.max is None else loop.max - done - 1
            after = with_rounds(max(loop.min - done - 1, 0), left)
            one, going_on = self.of(loop.body, after), seq(body, after)
            if done < loop.min:
                return one, nodes.NOTHING
            if loop.is_lazy:
                return seq(self._unless([rest], going_on), one), EMPTY
            return one, self._unless([going_on], rest)

        # Beyond the required rounds, all are alike unless the count that is left can matter.
        is_simple = nodes.single_characters(body) and (
            rest is EMPTY or not self._may_start_alike(body, rest)
        )
        if loop.max is None or (is_simple and loop.max > loop.min):
            one, stop = rounds(loop.min)
            if loop.max is None:
                tail = seq(nodes.repeat(one), stop)
            else:
                spare = loop.max - loop.min
                stop = stop if loop.is_lazy else self._unless([body], rest)
                early = seq(nodes.repeat(one, 0, spare - 1), stop)
                tail = alt(early, nodes.repeat(one, spare, spare))
            unrolled = loop.min
        else:
            tail, unrolled = EMPTY, loop.max
        for done in reversed(range(unrolled)):
            one, stop = rounds(done)
            tail = alt(seq(one, tail), stop)
        return tail

    def _nonempty(self, tree: Expr) -> Expr:
        """A tree's other matches in their order, provided that it tries the empty one last."""
        spend(5)
        if not _may_be_empty(self._all(tree)):
            return tree
        match tree:
            case Choice() if not any(_may_be_empty(self._all(it)) for it in tree.options[:-1]):
                return Choice(False, (*tree.options[:-1], self._nonempty(tree.options[-1])))
            case Loop() if not tree.is_lazy and tree.max != 0:
                return Loop(False, self._nonempty(tree.body), 1, tree.max, False)
            case Seq():
                parts = list(enumerate(tree.parts, 1))
                return Choice(
                    False, tuple(seq(self._nonempty(it), *tree.parts[at:]) for at, it in parts)
                )
        if tree is not EMPTY:
            raise EmptyRoundError
        return nodes.NOTHING

    def _unless(self, earlier: list[Expr], way: Expr) -> Expr:
        """Holds where no earlier way matches. Those that start otherwise are no rivals."""
        rivals = alt(*(it for it in earlier if self._may_start_alike(it, way)))
        if rivals is nodes.NOTHING:
            return EMPTY
        return nodes.NOTHING if rivals.nullable else ahead(rivals, positive=False)

    def _may_start_alike(self, a: Expr, b: Expr) -> bool:
        is_open = _may_be_empty(a) or _may_be_empty(b)
        return is_open or bool(charset.intersection(self._starts[a], self._starts[b]))


def _may_be_empty(node: Expr) -> bool:
    """Unlike `nullable`, it takes look-around to hold."""
    match node:
        case Chars() | Text():
            return node.nullable
        case Repeat():
            return not node.min or _may_be_empty(node.body)
        case Alt():
            return any(map(_may_be_empty, node.options))
        case Seq():
            return all(map(_may_be_empty, node.parts))
    return True
