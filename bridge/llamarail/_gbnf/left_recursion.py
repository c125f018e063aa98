"""Rewrites the rules that can reach themselves without reading text.

Such rules form equations like `A = A x | B y | z`. Gaussian elimination solves them, with Arden's
rule in place of division: `A = A x | z` is `z x*`.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from llamarail._gbnf.graphs import cycles
from llamarail._gbnf.nonempty import NonEmpty, leading_parts
from llamarail._grammar import nodes
from llamarail._grammar.limits import spend
from llamarail._grammar.nodes import EMPTY, NOTHING, Alt, Expr, Repeat, Rule, Seq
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
    equations = {rule: _sum(_terms(rule.body, members, nonempty), rule) for rule in cycle}
    callers = {rule: dict[Rule, None]() for rule in cycle}
    for rule, equation in equations.items():
        for leader in filter(None, equation):
            callers[leader][rule] = None
    for rule in cycle:
        equation = equations.pop(rule)
        again = nodes.repeat(equation.pop(rule, NOTHING))
        solved = {leader: nodes.seq(rest, again) for leader, rest in equation.items()}
        for caller in filter(equations.__contains__, callers[rule]):
            after = equations[caller].pop(rule)
            terms = [(leader, nodes.seq(rest, after)) for leader, rest in solved.items()]
            equations[caller] = _sum([*equations[caller].items(), *terms], caller)
            for leader in filter(None, solved):
                callers[leader][caller] = None
        # Its leaders are now all later in the cycle, so no rule leads back to itself.
        options = [
            nodes.seq(nonempty(leader) if leader else EMPTY, rest)
            for leader, rest in solved.items()
        ]
        rule.define(nodes.alt(*options, EMPTY if rule.nullable else NOTHING))


def _sum(terms: list[tuple[Rule | None, Expr]], owner: Rule) -> _Equation:
    by_leader = defaultdict(list)
    for leader, rest in terms:
        by_leader[leader].append(rest)
    spend(20 * len(terms))
    sums = {leader: nodes.alt(*rests) for leader, rests in by_leader.items()}
    # As rules they are shared, where copies could double at each step.
    return {
        leader: nodes.rule(owner.name, rest) if isinstance(rest, Seq | Alt) else rest
        for leader, rest in sums.items()
    }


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
