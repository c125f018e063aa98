"""Rebuilds a grammar with other leaves, and without the rules that can never finish."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import accumulate, count

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.limits import spend_linear
from llamarail._grammar.machines import distances_to, machine
from llamarail._grammar.members import in_order, members
from llamarail._grammar.nodes import (
    EMPTY,
    NOTHING,
    Alt,
    Chars,
    Distinct,
    Except,
    Expr,
    Fallback,
    Machine,
    Marks,
    Members,
    Repeat,
    Rule,
    Seq,
    Spans,
    Text,
    Words,
)

Replace = Callable[[Expr], Expr]
_PROOF_PASSES = 3


def _same(node: Expr) -> Expr:
    return node


def substitute(root: Expr, replace: Replace, replace_branch: Replace = _same) -> Expr:
    """Rebuild `root` with `replace` applied to each leaf. A rule counts as a leaf.

    `replace_branch` sees every node on the way down, before its children.
    """
    return _Substitution(replace, replace_branch).visit(root)


class _Substitution:
    """Not closures: those would form a cycle, and keep each grammar with its masks for long."""

    def __init__(self, replace: Replace, replace_branch: Replace) -> None:
        self._replace, self._replace_branch = replace, replace_branch
        self._done: dict[Expr, Expr] = {}

    def visit(self, node: Expr) -> Expr:
        if node not in self._done:
            self._done[node] = self._rebuild(self._replace_branch(node))
        return self._done[node]

    def _rebuild(self, node: Expr) -> Expr:
        visit, replace = self.visit, self._replace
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
            case Members():
                return self._rebuild_members(node)
            case Fallback():
                return nodes.fallback(visit(node.body), visit(node.subset))
            case Distinct():
                return nodes.distinct(visit(node.body), node.need, is_key=node.is_key)
        return replace(node)

    def _rebuild_members(self, node: Members) -> Expr:
        visit, replace = self.visit, self._replace
        marks = Marks(*map(visit, node.marks))
        entries = []
        for key, value, is_required in node.entries:
            written = replace(spelling := nodes.text(key))
            if written not in (spelling, NOTHING):
                return visit(in_order(node))
            entries.append((key, NOTHING if written is NOTHING else visit(value), is_required))
        if NOTHING in marks:
            return visit(in_order(node))
        free = visit(node.free)
        return members(
            entries, free, marks, is_ordered=node.is_ordered, low=node.min, high=node.max
        )


def trim(root: Expr, replace_terminal: Replace = _same, replace_branch: Replace = _same) -> Expr:
    """Drop the rules that match nothing, and settle which of the others are nullable."""

    def inside(node: Expr) -> Iterable[Expr]:
        return nodes.children(node) if (new := replace_branch(node)) is node else [new]

    reached = nodes.descendants(root, inside=inside)
    rules = [node for node in reached if type(node) is Rule and replace_branch(node) is node]
    stand_ins = _stand_ins(rules, replace_terminal, replace_branch)
    fresh = {
        old: nodes.declare(old.name, stand_ins[old] is EMPTY, old.kind)
        for old in rules
        if stand_ins[old] is not NOTHING
    }

    def replace(leaf: Expr) -> Expr:
        return fresh.get(leaf, NOTHING) if type(leaf) is Rule else replace_terminal(leaf)

    for old, new in fresh.items():
        new.define(substitute(old.body, replace, replace_branch))
    return substitute(root, replace, replace_branch)


def surely_finish(declared: Iterable[Rule]) -> bool:
    """Whether each rule plainly matches some text, so that `trim` would drop none.

    It follows one way through a rule, where `trim` rebuilds all, and gives up after a few passes.
    """
    unproven = dict.fromkeys(declared)
    verdicts: dict[Expr, bool] = {}

    def finishes(node: Expr) -> bool:
        if node not in verdicts:
            verdicts[node] = False
            verdicts[node] = node not in unproven and (node.nullable or has_text(node))
        return verdicts[node]

    def has_text(node: Expr) -> bool:
        match node:
            case Alt():
                return any(map(finishes, node.options))
            case Members() if not node.min:
                return all(finishes(value) for _, value, is_required in node.entries if is_required)
            case Machine() if not node.is_counted:
                usable = [[edge for edge in row if finishes(edge[0])] for row in node.edges]
                return 0 in distances_to(node.finals, usable)
        return all(map(finishes, nodes.children(node)))

    for _ in range(_PROOF_PASSES):
        if not unproven:
            break
        verdicts.clear()
        for rule in reversed(list(unproven)):
            if finishes(rule.body):
                del unproven[rule]
                verdicts[rule] = True
    return not unproven


def restrict(root: Expr, allowed: Ranges) -> Expr:
    """The part of a grammar's language that uses only `allowed` code points."""

    @cache
    def has(character: str) -> bool:
        return charset.contains(allowed, ord(character))

    def is_allowed(word: str) -> bool:
        return all(map(has, word))

    @cache
    def narrow(terminal: Expr) -> Expr:
        match terminal:
            case Chars():
                return nodes.chars(charset.intersection(terminal.ranges, allowed))
            case Words():
                return nodes.words(filter(is_allowed, terminal.words))
            case Spans() if not all(is_allowed("".join(it[0])) for it in set(terminal.segments)):
                return substitute(_as_machine(terminal), narrow)
            case Text() if not is_allowed(terminal.text):
                return NOTHING
        return terminal

    return trim(root, narrow)


def without_rules(grammar: Expr) -> Expr:
    """A grammar that has no recursion, with each rule written in its place."""

    @cache
    def inlined(leaf: Expr) -> Expr:
        return substitute(leaf.body, inlined) if type(leaf) is Rule else leaf

    return substitute(grammar, inlined)


def without_spans(grammar: Expr) -> Expr:
    """The grammar with a machine for each quote, which is what the exports can write."""
    if not (quotes := [node for node in nodes.descendants(grammar) if type(node) is Spans]):
        return grammar
    spend_linear(10 * sum(len(it.segments) for it in quotes))
    return trim(grammar, cache(lambda leaf: _as_machine(leaf) if type(leaf) is Spans else leaf))


def _as_machine(node: Spans) -> Machine:
    """Chains of the segments. A machine counts edges, so with bounds each character has one."""
    links = [it.spellings if node.is_counted else ("".join(it.spellings),) for it in node.segments]
    label = cache(nodes.text)
    steps = tuple(zip((label(text) for link in links for text in link), count(1)))
    ends = list(accumulate(map(len, links), initial=0))
    edges = [tuple(steps[ends[start]] for start in node.starts), *zip(steps[1:]), ()]
    for segment, following in node.jumps.items():
        edges[ends[segment + 1]] = () if following is None else (steps[ends[following]],)
    finals = frozenset(end for end, it in zip(ends[1:], node.segments, strict=True) if it.may_end)
    # A span that starts can always end, so this skips the trimming that `machine` does.
    return Machine(False, tuple(edges), finals, node.min, node.max)


def _stand_ins(
    rules: list[Rule], replace_terminal: Replace, replace_branch: Replace
) -> dict[Rule, Expr]:
    """A stand-in for each rule: `NOTHING`, `EMPTY` if it is nullable, or else any character."""
    stand_ins = dict.fromkeys(rules, NOTHING)
    callers = defaultdict(list)
    sizes = {}

    def up_to_rules(node: Expr) -> Iterable[Expr]:
        if (new := replace_branch(node)) is not node:
            return [new]
        return () if type(node) is Rule else nodes.children(node)

    for caller in rules:
        body_nodes = nodes.descendants(caller.body, inside=up_to_rules)
        sizes[caller] = len(body_nodes) + len(tuple(nodes.children(caller.body))) // 8
        for node in body_nodes:
            if type(node) is Rule:
                callers[node].append(caller)

    def stand_in(leaf: Expr) -> Expr:
        return stand_ins[leaf] if type(leaf) is Rule else replace_terminal(leaf)

    pending = rules
    while pending:
        changed = []
        for current in reversed(pending):  # Callees tend to come last.
            body = substitute(current.body, stand_in, replace_branch)
            outcome = (
                EMPTY if body.nullable else NOTHING if body is NOTHING else nodes.ANY_CHARACTER
            )
            if outcome is not stand_ins[current]:
                stand_ins[current] = outcome
                changed.append(current)
        pending = list(dict.fromkeys(caller for callee in changed for caller in callers[callee]))
        spend_linear(sum(4 + 2 * sizes[rule] for rule in pending))
    return stand_ins
