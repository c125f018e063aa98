"""Takes the empty text out of a language, so that it can be repeated or called first."""

from collections.abc import Sequence

from llamarail._gbnf.graphs import postorder
from llamarail._grammar import nodes
from llamarail._grammar.limits import spend
from llamarail._grammar.machines import machine
from llamarail._grammar.nodes import NOTHING, Alt, Expr, Machine, Repeat, Rule, Seq, Words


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
        reached = postorder([state], lambda at: empty_moves(node, at))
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


def leading_parts(parts: Sequence[Expr]) -> list[Expr]:
    """The parts of a sequence that can hold its first character."""
    count = next((i for i, part in enumerate(parts, 1) if not part.nullable), len(parts))
    return list(parts[:count])
