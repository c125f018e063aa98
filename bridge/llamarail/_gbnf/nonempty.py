"""Takes the empty text out of a language, so that it can be repeated or called first."""

from functools import cache

from llamarail._grammar import nodes
from llamarail._grammar.graphs import cycles, postorder
from llamarail._grammar.limits import spend, spend_linear
from llamarail._grammar.machines import machine
from llamarail._grammar.nodes import NOTHING, Alt, Expr, Machine, Repeat, Rule, Seq, Words
from llamarail._grammar.rewrite import trim


def without_empty_loops(grammar: Expr) -> Expr:
    """The same language with no loop that can go round without reading text."""
    if not any(map(_is_empty_loop, nodes.descendants(grammar))):
        return grammar
    spend_linear(12 * nodes.size(grammar))
    nonempty = NonEmpty()

    @cache
    def mended(node: Expr) -> Expr:
        match node:
            case Repeat() if _is_empty_loop(node):
                node = nodes.repeat(nonempty(node.body), node.min, node.max)
            case Machine() if _is_empty_loop(node):
                rows = [nonempty.edges(node, state) for state in range(len(node.edges))]
                finals = [state for state, (_, is_final) in enumerate(rows) if is_final]
                node = machine([edges for edges, _ in rows], finals)
        nonempty.finish()
        return node

    return trim(grammar, replace_branch=mended)


def _is_empty_loop(node: Expr) -> bool:
    if isinstance(node, Machine) and any(label.nullable for label in nodes.children(node)):
        return bool(cycles(range(len(node.edges)), lambda state: empty_moves(node, state)))
    return isinstance(node, Repeat) and node.body.nullable


class NonEmpty:
    """Call it on nodes, then `finish`. A rule that matched only "" is left for `rewrite.trim`."""

    def __init__(self) -> None:
        self._done: dict[Expr, Expr] = {}
        self._undefined: list[tuple[Rule, Rule]] = []

    def __call__(self, node: Expr) -> Expr:
        if not node.nullable:
            return node
        if node not in self._done:
            self._done[node] = self._build(node)
        return self._done[node]

    def finish(self) -> None:
        """Give a body to each rule that was returned."""
        while self._undefined:
            source, nonempty = self._undefined.pop()
            nonempty.define(self(source.body))

    def edges(self, node: Machine, state: int) -> tuple[list[tuple[Expr, int]], bool]:
        """The ways to read text from a state of a machine, and whether it can end without any."""
        reached = list(postorder([state], lambda at: empty_moves(node, at)))
        edges = [(self(label), to) for at in reversed(reached) for label, to in node.edges[at]]
        spend(len(edges))
        return edges, not node.finals.isdisjoint(reached)

    def _build(self, node: Expr) -> Expr:
        match node:
            case Words():
                return nodes.words(filter(None, node.words))
            case Alt():
                return nodes.alt(*map(self, node.options))
            case Seq():
                parts = node.parts
                spend(len(parts) ** 2 // 8)
                return nodes.alt(*[nodes.seq(self(p), *parts[i:]) for i, p in enumerate(parts, 1)])
            case Repeat():
                return nodes.repeat(self(node.body), 1, node.max)
            case Machine() if node.is_counted:
                return machine(node.edges, node.finals, 1, node.max)
            case Machine():
                rows = [self.edges(node, 0)[0], *node.edges]
                shifted = [[(label, to + 1) for label, to in row] for row in rows]
                return machine(shifted, [state + 1 for state in node.finals])
            case Rule():
                nonempty = nodes.declare(node.name)
                self._undefined.append((node, nonempty))
                return nonempty
        return NOTHING


def empty_moves(node: Machine, state: int) -> list[int]:
    """The states that one edge can reach without reading text."""
    return [target for label, target in node.edges[state] if label.nullable]
