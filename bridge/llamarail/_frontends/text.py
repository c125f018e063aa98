"""Constraints whose value is the text itself: `regex`, `choice`, `from_fsm` and `gbnf`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from llamarail._compiled import Compiled
from llamarail._errors import ConstraintError
from llamarail._gbnf.left_recursion import without_left_recursion
from llamarail._gbnf.parser import parse_gbnf
from llamarail._grammar import charset, nodes
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.limits import bounded_work, check_source
from llamarail._grammar.machines import explore
from llamarail._grammar.rewrite import trim
from llamarail._regex.compiler import compile_regex

if TYPE_CHECKING:
    from interegular.fsm import FSM

_FLAG_LETTERS = {re.I: "i", re.S: "s", re.X: "x", re.A: "a", re.M: "m", re.U: ""}


def from_regex(pattern: str | re.Pattern[str], flags: int = 0) -> Compiled[str]:
    if isinstance(pattern, re.Pattern):
        return from_regex(pattern.pattern, pattern.flags | flags)
    if not isinstance(pattern, str):
        raise TypeError(f"the pattern must be a str, not {type(pattern).__name__}")
    if unknown := int(flags) & ~sum(map(int, _FLAG_LETTERS)):
        raise ConstraintError(f"the regex flag {re.RegexFlag(unknown)!r} is not supported")
    letters = "".join(letter for flag, letter in _FLAG_LETTERS.items() if flags & flag)
    with bounded_work():
        grammar = compile_regex(pattern, flags=letters)
    description = f"Answer with only text that matches this regular expression: {pattern}"
    rebuild = partial(from_regex, pattern, flags)
    return text_constraint(grammar, "regex", description, rebuild, pattern=pattern)


def from_choice(options: Iterable[str]) -> Compiled[str]:
    if isinstance(options, str | bytes):
        raise TypeError("choice takes a list of strings, not one string")
    listed = tuple(options)
    for index, option in enumerate(listed):
        if not isinstance(option, str):
            raise TypeError(f"option {index} must be a str, not {type(option).__name__}")
    description = "\n".join(["Answer with exactly one of these options:", *listed])
    check_source(description)
    if not nodes.is_encodable(description):
        index = next(i for i, option in enumerate(listed) if not nodes.is_encodable(option))
        raise ConstraintError(f"option {index} holds a lone surrogate, which has no UTF-8 form")
    grammar = nodes.words(map(str.__str__, listed))
    return text_constraint(
        grammar, "choice", description, partial(from_choice, listed), tuple(dict.fromkeys(listed))
    )


def from_interegular(fsm: FSM) -> Compiled[str]:
    from interegular.fsm import FSM

    if not isinstance(fsm, FSM):
        raise TypeError(f"expected an interegular FSM, not {type(fsm).__name__}")
    return _from_dfa(_read_fsm(fsm))


def _read_fsm(fsm: FSM) -> Dfa:
    from interegular.fsm import anything_else

    # Case folding adds symbols such as "SS", which `FSM.accepts` never reads.
    letters = [symbol for symbol in fsm.alphabet if isinstance(symbol, str) and len(symbol) == 1]
    by_key = defaultdict(list)
    for letter in letters:
        by_key[fsm.alphabet[letter]].append((ord(letter), ord(letter)))
    by_key[fsm.alphabet[anything_else]] += charset.complement(charset.of(letters))
    classes = {key: ranges for key, pairs in by_key.items() if (ranges := charset.merged(pairs))}

    def moves(state: object) -> list[tuple[int, object]]:
        row = fsm.map.get(state, {})
        return [(symbol, row[key]) for symbol, key in enumerate(classes) if key in row]

    with bounded_work():
        states, edges = explore(fsm.initial, moves)
        finals = [number for number, state in enumerate(states) if state in fsm.finals]
        return Dfa.minimal(list(classes.values()), edges, finals)


def _from_dfa(dfa: Dfa) -> Compiled[str]:
    with bounded_work():
        return text_constraint(dfa.to_expr(), "FSM", "", partial(_from_dfa, dfa))


def text_constraint(
    grammar: nodes.Expr,
    kind: str,
    description: str,
    rebuild: Callable[[], Compiled[str]],
    options: tuple[str, ...] = (),
    pattern: str | None = None,
) -> Compiled[str]:
    if grammar is nodes.NOTHING:
        raise ConstraintError(f"no text satisfies this {kind}")
    return Compiled(grammar, str, lambda: description, rebuild, options=options, pattern=pattern)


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
