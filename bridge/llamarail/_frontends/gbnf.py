"""`gbnf`: a constraint from a grammar in llama.cpp's syntax."""

import re
from functools import partial

from llamarail._compiled import Compiled
from llamarail._errors import ConstraintError
from llamarail._frontends.text import text_constraint
from llamarail._gbnf.left_recursion import without_left_recursion
from llamarail._gbnf.parser import parse_gbnf
from llamarail._grammar.limits import bounded_work, check_source
from llamarail._grammar.rewrite import trim


def from_gbnf(text: str) -> Compiled[str]:
    if not isinstance(text, str):
        raise TypeError(f"gbnf takes the grammar's text as a str, not {type(text).__name__}")
    check_source(text)
    if is_lark(text):
        raise ConstraintError("this grammar is in Lark's syntax; give it to `lark`, or to --lark")
    with bounded_work(counts_all=True):
        grammar = without_left_recursion(trim(parse_gbnf(text)))
    description = f"Answer with only text that matches this grammar:\n{text}"
    return text_constraint(grammar, "grammar", description, partial(from_gbnf, text))


def is_lark(text: str) -> bool:
    """Whether a grammar has the rule that Lark starts from, and not the one that GBNF does."""
    has_start = re.search(r"(?m)^[ \t\ufeff]*[?!]*start(\.\d+)?[ \t]*:(?!:)", text)
    return bool(has_start) and not re.search(r"(?m)^[ \t\ufeff]*root[ \t]*::=", text)
