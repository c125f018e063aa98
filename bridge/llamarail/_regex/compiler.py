"""Turns a pattern into the grammar of the whole texts that it matches."""

from llamarail._grammar import nodes
from llamarail._grammar.determinize import Ahead, Behind, determinize
from llamarail._grammar.nodes import ANY_TEXT, EMPTY, Alt, Expr, Seq
from llamarail._regex.parser import FINAL_NEWLINE, PYTHON_DOLLAR, TEXT_END, TEXT_START, parse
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
    tree = _pad(tree, padding, {TEXT_START: EMPTY}, at_end=False)
    ends = {TEXT_END: EMPTY, PYTHON_DOLLAR: FINAL_NEWLINE if search else EMPTY}
    tree = _pad(tree, padding, ends, at_end=True)
    if any(type(node) in (Ahead, Behind) for node in nodes.descendants(tree)):
        return determinize(tree).to_expr()
    return tree


def _pad(tree: Expr, padding: Expr, anchors: dict[Expr, Expr], at_end: bool) -> Expr:
    """Put `padding` at one end, or drop the anchor that stands there, which then needs no DFA."""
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
