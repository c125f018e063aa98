"""`lark`: a constraint from a grammar in Lark's syntax."""

from functools import cache, partial
from typing import Any

from llamarail._compiled import Compiled
from llamarail._errors import ConstraintError
from llamarail._frontends.schema import from_json_schema
from llamarail._frontends.text import text_constraint
from llamarail._gbnf.left_recursion import without_left_recursion
from llamarail._grammar import nodes
from llamarail._grammar.limits import bounded_work, check_source
from llamarail._grammar.nodes import NOTHING, Expr
from llamarail._grammar.rewrite import trim

# Between two terminals may stand so many ignored ones, each of at most so many characters.
_MOST_IGNORED, _LONGEST_BLANK, _LONGEST_COMMENT = 32, 64, 500


def from_lark(text: str) -> Compiled[str]:
    if not isinstance(text, str):
        raise TypeError(f"lark takes the grammar's text as a str, not {type(text).__name__}")
    with bounded_work():
        grammar = lark_grammar(text)
    description = f"Answer with only text that matches this Lark grammar:\n{text}"
    return text_constraint(grammar, "grammar", description, partial(from_lark, text))


def lark_grammar(text: str, *, only_text: bool = False) -> Expr:
    """`only_text` refuses tokens and `%json`, which cannot stand inside a JSON string."""
    from llamarail._lark.joining import joined
    from llamarail._lark.reader import Outside, Reader, Terminal
    from llamarail._lark.terminals import Lexer

    check_source(text)
    read = Reader(text, _json_grammar)
    everything = [*nodes.descendants(read.root), *read.ignored]
    if only_text and any(isinstance(it, Outside) for it in everything):
        raise ConstraintError("a tool's grammar can hold neither %json nor tokens")
    terminals = list(dict.fromkeys(it for it in everything if isinstance(it, Terminal)))
    lexer = Lexer(terminals, separates=bool(read.ignored))
    ignored = (
        lexer.lexeme(it, _LONGEST_BLANK if lexer.is_blank(it) else _LONGEST_COMMENT)
        for it in terminals
        if it in read.ignored
    )
    gap = nodes.rule("ignored", nodes.repeat(nodes.alt(*ignored), 0, _MOST_IGNORED))

    @cache
    def with_gap(leaf: Expr) -> Expr:
        if isinstance(leaf, Terminal):
            lexeme = lexer.lexeme(leaf)
            if type(lexeme) is nodes.Repeat:  # With no text, it has no gap of its own either.
                return nodes.optional(nodes.seq(lexeme.body, gap))
            return nodes.seq(lexeme, gap)
        return nodes.seq(leaf, gap) if isinstance(leaf, Outside) else leaf

    rules = without_left_recursion(trim(nodes.seq(gap, read.root), with_gap))
    if (grammar := joined(rules)) is NOTHING and rules is not NOTHING:
        raise ConstraintError(
            "no text satisfies this grammar, as Lark lets a terminal take all that it can, and "
            "that leaves nothing for the next: narrow it, or make it lazy"
        )
    return grammar


def _json_grammar(schema: Any) -> Expr:
    return from_json_schema(schema, whitespace="flexible").bound_grammar
