"""Turns a pattern into the grammar of the whole texts that it matches."""

from llamarail._grammar import nodes
from llamarail._grammar.determinize import determinize
from llamarail._grammar.lengths import ANY_LENGTH, Lengths, sequence_of
from llamarail._grammar.lookaround import TEXT_END, TEXT_START, Ahead, Look, ahead
from llamarail._grammar.nodes import ANY_TEXT, EMPTY, Alt, Expr, Seq
from llamarail._regex.length_rules import leading_assertions, split_off_lengths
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
    return nodes.alt(*[_resolved(part, lengths) for part, lengths in split_off_lengths(tree)])


def _looks_around(tree: Expr) -> bool:
    return any(isinstance(node, Look) for node in nodes.descendants(tree))


def _resolved(tree: Expr, lengths: Lengths) -> Expr:
    if lengths == ANY_LENGTH and not _looks_around(tree):
        return tree
    return determinize(tree).to_expr(*lengths)


def _with_start_first(tree: Expr) -> Expr:
    """Assertions at one position commute, so `(?=^a)b` and `(?=a)^b` are both `^(?=a)b`."""
    looks, rest = leading_assertions(tree)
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
