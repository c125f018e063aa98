"""Turns a pattern into the grammar of the whole texts that it matches.

Only look-around needs a DFA. An anchor at either end is taken out first, and a lookahead that only
limits the length, as `(?=.{1,253}$)` does, becomes a counter rather than 253 copies of each state.
"""

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.determinize import TEXT_END, TEXT_START, Ahead, Look, ahead, determinize
from llamarail._grammar.lengths import (
    ANY_LENGTH,
    MAX_PARTS,
    Lengths,
    Part,
    is_long_count,
    sequence_of,
    without_counts,
)
from llamarail._grammar.nodes import ANY_TEXT, EMPTY, Alt, Expr, Repeat, Seq, Text, Words, seq
from llamarail._regex.parser import FINAL_NEWLINE, PYTHON_DOLLAR, parse
from llamarail._regex.scanner import Dialect


def compile_regex(
    pattern: str,
    dialect: Dialect = Dialect.PYTHON,
    flags: str = "",
    *,
    search: bool = False,
    narrow: bool = True,
) -> Expr:
    r"""The texts that match in full, or with `search` those that hold a match.

    With `narrow`, a positive `\d` writes ASCII digits only, so the result must not be negated.
    """
    tree = parse(pattern, dialect, frozenset(flags), narrow)
    padding = ANY_TEXT if search else EMPTY
    tree = _pad(_with_start_first(tree), padding, {TEXT_START: EMPTY}, at_end=False)
    ends = {TEXT_END: EMPTY, PYTHON_DOLLAR: FINAL_NEWLINE if search else EMPTY}
    tree = _pad(tree, padding, ends, at_end=True)
    if not _looks_around(tree):
        return tree
    return nodes.alt(*[_resolved(part, lengths) for part, lengths in _split_off_lengths(tree)])


def _looks_around(tree: Expr) -> bool:
    return any(isinstance(node, Look) for node in nodes.descendants(tree))


def _resolved(tree: Expr, lengths: Lengths) -> Expr:
    if lengths == ANY_LENGTH and not _looks_around(tree):
        return tree
    return determinize(tree).to_expr(*lengths)


def _with_start_first(tree: Expr) -> Expr:
    """Assertions at one position commute, so `(?=^a)b` and `(?=a)^b` are both `^(?=a)b`."""
    looks, rest = _leading_assertions(tree)
    others = [_without_start(look) for look in looks]
    return tree if others == list(looks) else nodes.seq(TEXT_START, *others, *rest)


def _without_start(look: Expr) -> Expr:
    if type(look) is Ahead and look.positive and (items := sequence_of(look.body))[0] is TEXT_START:
        return ahead(nodes.seq(*items[1:]))
    return EMPTY if look is TEXT_START else look


def _pad(tree: Expr, padding: Expr, anchors: dict[Expr, Expr], at_end: bool) -> Expr:
    """Put `padding` at one end of each branch that has no anchor there.

    An anchor at that end is replaced by its value in `anchors`, and so needs no DFA.
    """
    edge = -1 if at_end else 0

    def join(outer: Expr, *rest: Expr) -> Expr:
        return nodes.seq(*rest, outer) if at_end else nodes.seq(outer, *rest)

    def is_anchored(node: Expr) -> bool:
        if type(node) is Alt:
            return any(map(is_anchored, node.options))
        return is_anchored(node.parts[edge]) if type(node) is Seq else node in anchors

    def padded(node: Expr) -> Expr:
        if not is_anchored(node):
            return join(padding, node)
        if type(node) is Alt:
            return nodes.alt(*map(padded, node.options))
        if type(node) is Seq:
            return join(padded(node.parts[edge]), *(node.parts[:-1] if at_end else node.parts[1:]))
        return anchors[node]

    return padded(tree)


def _split_off_lengths(tree: Expr) -> list[Part]:
    """A whole pattern as a union of parts, without the long counts that bounds can stand for."""
    if type(tree) is Repeat and tree.max == 1:
        return [(EMPTY, ANY_LENGTH), *_split_off_lengths(tree.body)]
    if type(tree) is Alt and len(tree.options) <= MAX_PARTS:
        return [part for option in tree.options for part in _split_off_lengths(option)]
    looks, rest = _leading_assertions(tree)
    body = seq(*rest)
    parts = without_counts(body)
    for look in reversed(looks):
        joined = [
            (seq(test, after), lengths)
            for test, span in _assertion_parts(look, body)
            for after, others in parts
            if (lengths := span.meet(others))
        ]
        fits = len(joined) <= MAX_PARTS
        parts = joined if fits else [(seq(look, after), lengths) for after, lengths in parts]
    return parts


def _leading_assertions(tree: Expr) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """The assertions that a sequence starts with, and the items after them."""
    items = sequence_of(tree)
    count = next((at for at, item in enumerate(items) if not isinstance(item, Look)), len(items))
    return items[:count], items[count:]


def _assertion_parts(look: Expr, body: Expr) -> list[Part]:
    """An assertion ahead of `body`, as a union of simpler ones with bounds on the length."""
    if type(look) is not Ahead:
        return [(look, ANY_LENGTH)]
    items = sequence_of(look.body)
    if items[-1] is PYTHON_DOLLAR:
        can_end_a_line = charset.contains(_alphabet(body), ord("\n"))
        items = (*items[:-1], FINAL_NEWLINE if can_end_a_line else EMPTY, TEXT_END)
    if lengths := _lengths_alone(sequence_of(seq(*items)), body):
        return [(EMPTY, span) for span in ([lengths] if look.positive else lengths.complement())]
    if look.positive and items[-1] is TEXT_END:
        return [(ahead(test), span) for test, span in without_counts(seq(*items))]
    return [(look, ANY_LENGTH)]


def _lengths_alone(items: tuple[Expr, ...], body: Expr) -> Lengths | None:
    """The lengths at which a run of one class matches, if `body` has no character outside it."""
    run, *after = items
    if type(run) is not Repeat or not is_long_count(run) or after not in ([], [TEXT_END]):
        return None
    ranges = nodes.single_characters(run.body)
    if not ranges or charset.difference(_alphabet(body), ranges):
        return None
    return Lengths(run.min, run.max if after else None)


def _alphabet(body: Expr) -> Ranges:
    """The characters that a pattern's texts can hold."""
    sets = []
    for node in nodes.descendants(body):
        if type(node) is Text:
            sets.append(charset.of(node.text))
        elif type(node) is Words:
            sets.append(charset.of(set("".join(node.words))))
        else:
            sets.append(nodes.single_characters(node))
    return charset.union(*sets)
