r"""Reads the lookaheads at a pattern's start that only limit its length, as `(?=.{1,253}$)` does.

They become a counter beside the DFA, rather than 253 copies of each of its states.
"""

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.lengths import (
    ANY_LENGTH,
    MAX_PARTS,
    Lengths,
    Part,
    is_long_count,
    sequence_of,
    without_counts,
)
from llamarail._grammar.lookaround import TEXT_END, Ahead, Look, ahead
from llamarail._grammar.nodes import EMPTY, Alt, Expr, Repeat, Text, Words, seq
from llamarail._regex.parser import FINAL_NEWLINE, PYTHON_DOLLAR


def split_off_lengths(tree: Expr) -> list[Part]:
    """A whole pattern as a union of parts, without the long counts that bounds can stand for."""
    if type(tree) is Repeat and tree.max == 1:
        return [(EMPTY, ANY_LENGTH), *split_off_lengths(tree.body)]
    if type(tree) is Alt and len(tree.options) <= MAX_PARTS:
        return [part for option in tree.options for part in split_off_lengths(option)]
    looks, rest = leading_assertions(tree)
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


def leading_assertions(tree: Expr) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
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
