"""Rebuilds a grammar with other leaves, and without the rules that can never finish."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.limits import spend_if_strict
from llamarail._grammar.machines import machine
from llamarail._grammar.nodes import (
    EMPTY,
    NOTHING,
    Alt,
    AnyOrder,
    Chars,
    Distinct,
    Except,
    Expr,
    Fallback,
    Machine,
    Repeat,
    Rule,
    Seq,
    Text,
    Words,
)

Replace = Callable[[Expr], Expr]


def _same(node: Expr) -> Expr:
    return node


def substitute(root: Expr, replace: Replace, replace_branch: Replace = _same) -> Expr:
    """Rebuild `root` with `replace` applied to each leaf. A rule counts as a leaf.

    `replace_branch` sees every node on the way down, before its children.
    """
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            done[node] = rebuild(replace_branch(node))
        return done[node]

    def rebuild(node: Expr) -> Expr:
        match node:
            case Seq():
                return nodes.seq(*[visit(part) for part in node.parts])
            case Alt():
                return nodes.alt(*[visit(option) for option in node.options])
            case Repeat():
                return nodes.repeat(visit(node.body), node.min, node.max)
            case Machine():
                edges = [[(visit(label), target) for label, target in row] for row in node.edges]
                return machine(edges, node.finals, node.min, node.max)
            case Except():
                if replace(nodes.text(node.end)) is NOTHING:
                    return NOTHING
                kept = [word for word in node.words if replace(nodes.text(word)) is not NOTHING]
                return nodes.excepting(visit(node.char), node.end, kept)
            case AnyOrder():
                members = map(visit, node.required), map(visit, node.optional), visit(node.free)
                return nodes.any_order(*members, visit(node.separator), node.min, node.max)
            case Fallback():
                return nodes.fallback(visit(node.body), visit(node.subset))
            case Distinct():
                return nodes.distinct(visit(node.body), node.need, is_key=node.is_key)
        return replace(node)

    return visit(root)


def trim(root: Expr, replace_terminal: Replace = _same, replace_branch: Replace = _same) -> Expr:
    """Drop the rules that match nothing, and settle which of the others are nullable."""
    rules = [node for node in nodes.descendants(root) if type(node) is Rule]
    outcomes = _outcomes(rules, replace_terminal, replace_branch)
    fresh = {
        old: nodes.declare(old.name, nullable=outcomes[old] is EMPTY)
        for old in rules
        if outcomes[old] is not NOTHING
    }

    def replace(leaf: Expr) -> Expr:
        return fresh.get(leaf, NOTHING) if type(leaf) is Rule else replace_terminal(leaf)

    for old, new in fresh.items():
        new.define(substitute(old.body, replace, replace_branch))
    return substitute(root, replace, replace_branch)


def restrict(root: Expr, allowed: Ranges) -> Expr:
    """The part of a grammar's language that uses only `allowed` code points."""

    @cache
    def has(character: str) -> bool:
        return charset.contains(allowed, ord(character))

    def is_allowed(word: str) -> bool:
        return all(map(has, word))

    def narrow(terminal: Expr) -> Expr:
        match terminal:
            case Chars():
                return nodes.chars(charset.intersection(terminal.ranges, allowed))
            case Words():
                return nodes.words(filter(is_allowed, terminal.words))
            case Text() if not is_allowed(terminal.text):
                return NOTHING
        return terminal

    return trim(root, narrow)


def _outcomes(
    rules: list[Rule], replace_terminal: Replace, replace_branch: Replace
) -> dict[Rule, Expr]:
    """A stand-in for each rule: `NOTHING`, `EMPTY` if it is nullable, or else any character."""
    outcomes = dict.fromkeys(rules, NOTHING)
    callers = defaultdict(list)
    sizes = {}
    for caller in rules:
        body_nodes = nodes.descendants(caller.body, enter_rules=False)
        sizes[caller] = len(body_nodes) + len(tuple(nodes.children(caller.body))) // 8
        for node in body_nodes:
            if type(node) is Rule:
                callers[node].append(caller)

    def stand_in(leaf: Expr) -> Expr:
        return outcomes[leaf] if type(leaf) is Rule else replace_terminal(leaf)

    pending = rules
    while pending:
        changed = []
        for current in reversed(pending):  # Callees tend to come last.
            body = substitute(current.body, stand_in, replace_branch)
            outcome = (
                EMPTY if body.nullable else NOTHING if body is NOTHING else nodes.ANY_CHARACTER
            )
            if outcome is not outcomes[current]:
                outcomes[current] = outcome
                changed.append(current)
        pending = list(dict.fromkeys(caller for callee in changed for caller in callers[callee]))
        spend_if_strict(sum(4 + 2 * sizes[rule] for rule in pending))
    return outcomes
