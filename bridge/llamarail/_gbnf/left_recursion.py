"""Rewrites the rules that can reach themselves without reading text.

Such rules form equations like `A = A x | B y | z`. State elimination solves them as it would an
automaton that reads from right to left: `A = A x | z` is `z x*`.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from llamarail._gbnf.nonempty import NonEmpty
from llamarail._grammar import nodes
from llamarail._grammar.graphs import cycles, eliminate_states
from llamarail._grammar.limits import spend
from llamarail._grammar.nodes import EMPTY, NOTHING, Alt, Expr, Repeat, Rule, Seq, leading_parts
from llamarail._grammar.rewrite import trim

# A language without the empty text: what follows each leading rule, and under None all the rest.
_Equation = dict[Rule | None, Expr]


def without_left_recursion(root: Expr) -> Expr:
    """The same language. `root` is trimmed, and its rules are changed in place."""
    rules = [node for node in nodes.descendants(root) if isinstance(node, Rule)]
    found = cycles(rules, cache(lambda rule: list(dict.fromkeys(_leading_rules(rule.body)))))
    if not found:
        return root
    nonempty = NonEmpty()
    for cycle in found:
        _solve(cycle, nonempty)
    nonempty.finish()
    return trim(root)


def _solve(cycle: list[Rule], nonempty: NonEmpty) -> None:
    members = set(cycle)
    equations: dict[Rule, _Equation] = {}
    for rule in cycle:
        by_leader = defaultdict(list)
        for leader, rest in _terms(rule.body, members, nonempty):
            by_leader[leader].append(rest)
        equations[rule] = {leader: _sum(rule, rests) for leader, rests in by_leader.items()}
    eliminate_states(equations, nodes.repeat, lambda last, first: nodes.seq(first, last), _sum)
    for rule, equation in equations.items():
        options = [
            nodes.seq(nonempty(leader) if leader else EMPTY, rest)
            for leader, rest in equation.items()
        ]
        rule.define(nodes.alt(*options, EMPTY if rule.nullable else NOTHING))


def _sum(owner: Rule, rests: list[Expr]) -> Expr:
    spend(20 * len(rests))
    total = nodes.alt(*rests)
    # As a rule it is shared, where copies could double at each step.
    return nodes.rule(owner.name, total) if isinstance(total, Seq | Alt) else total


def _terms(node: Expr, members: set[Rule], nonempty: NonEmpty) -> list[tuple[Rule | None, Expr]]:
    """A node's texts other than the empty one, split by the rule in `members` that leads."""
    if members.isdisjoint(_leading_rules(node)):
        return [(None, nonempty(node))]
    match node:
        case Rule():
            return [(node, EMPTY)]
        case Alt():
            return [term for option in node.options for term in _terms(option, members, nonempty)]
        case Repeat():
            fewer = None if node.max is None else node.max - 1
            splits = [(node.body, nodes.repeat(node.body, max(node.min - 1, 0), fewer))]
        case Seq():
            leading = leading_parts(node.parts)
            spend(len(leading) * len(node.parts) // 4)
            splits = [(part, nodes.seq(*node.parts[i:])) for i, part in enumerate(leading, 1)]
    return [
        (leader, nodes.seq(rest, after))
        for first, after in splits
        for leader, rest in _terms(first, members, nonempty)
    ]


def _leading_rules(node: Expr) -> Iterator[Rule]:
    spend(1)
    if isinstance(node, Rule):
        yield node
        return
    for child in leading_parts(node.parts) if isinstance(node, Seq) else nodes.children(node):
        yield from _leading_rules(child)
