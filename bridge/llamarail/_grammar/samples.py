"""Shows that a grammar has enough texts, where each may be used only once."""

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, islice
from math import inf, log2

from llamarail._grammar import charset, nodes
from llamarail._grammar.limits import spend
from llamarail._grammar.machines import longest_paths
from llamarail._grammar.members import in_order
from llamarail._grammar.nodes import (
    Alt,
    Chars,
    Distinct,
    Except,
    Expr,
    Fallback,
    Machine,
    Members,
    Placeholder,
    Repeat,
    Rule,
    Seq,
    Text,
    Words,
)

# No output can use up 2 ** 24 texts.
_ENOUGH_BITS = 24
_PRINTABLE = charset.span(" ", "~")


def is_inexhaustible(node: Expr) -> bool:
    """Whether a grammar plainly has more texts than an output could hold. It may miss some."""
    return _bits(node) >= _ENOUGH_BITS


def _bits(node: Expr) -> float:
    """A lower bound on the binary logarithm of the number of texts that a string's grammar has."""
    match node:
        case Except() | Repeat(max=None):
            return inf
        case Repeat():
            return max(_bits(node.body), (node.max or 0) * _character_bits(node.body))
        case Machine(max=None) if longest_paths(node.edges)[0] == inf:
            return inf
        case Machine():
            loops = (label for at, row in enumerate(node.edges) for label, to in row if to == at)
            rounds = (node.max or 0) - 2 * len(node.edges)
            return max(rounds, 0) * max(map(_character_bits, loops), default=0)
    return max(map(_bits, nodes.children(node)), default=0)


def _character_bits(node: Expr) -> float:
    """The same, of the texts that are one character long."""
    if isinstance(node, Rule | Alt):
        return max(map(_character_bits, nodes.children(node)), default=0)
    return log2(charset.size(node.ranges)) if type(node) is Chars else 0


def samples(root: Expr, limit: int, blank: Expr) -> list[str]:
    """Up to `limit` texts of a grammar, short ones first, with the empty text for `blank`.

    It ignores what `Distinct` nodes forbid, and follows no recursion.
    """
    found: dict[Expr, list[str]] = {blank: [""]}

    def some(texts: Iterable[str]) -> list[str]:
        taken = list(dict.fromkeys(islice(texts, limit)))
        spend(1 + len(taken) + sum(map(len, taken)) // 256)
        return taken

    def joined(heads: list[str], tails: list[str]) -> list[str]:
        # The head varies fastest, as the tails of a number often only respell it: `0`, `0.0`.
        return some(head + tail for tail in tails for head in heads)

    def visit(node: Expr) -> list[str]:
        if node not in found:
            found[node] = []
            found[node] = some(texts_of(node))
        return found[node]

    def texts_of(node: Expr) -> Iterable[str]:
        match node:
            case Text():
                return [node.text]
            case Words():
                return node.words
            case Chars():
                printable = charset.intersection(node.ranges, _PRINTABLE)
                return chain(charset.characters(printable), charset.characters(node.ranges))
            case Seq():
                texts = [""]
                for part in node.parts:
                    texts = joined(texts, visit(part))
                return texts
            case Repeat():
                return paths([[(node.body, 0)]], {0}, node.min, node.max)
            case Machine():
                return paths(node.edges, node.finals, node.min, node.max)
            case Except():
                wider = samples(nodes.repeat(node.char), limit + len(node.words), blank)
                return (text + node.end for text in wider if text not in node.words)
            case Members():
                return visit(in_order(node))
            case Fallback():
                return visit(node.subset)
            case Alt() | Rule() | Distinct():
                return chain.from_iterable(map(visit, nodes.children(node)))
            case Placeholder():  # A source may have only one span that fits.
                return islice(visit(node.wanted), 1) if type(node.wanted) is Rule else [""]
        return []

    def paths(
        edges: Sequence[Sequence[tuple[Expr, int]]],
        finals: Container[int],
        low: int,
        high: int | None,
    ) -> Iterator[str]:
        layer = {0: [""]}
        for length in range(1 + (low + len(edges) + limit if high is None else high)):
            if length >= low:
                yield from chain.from_iterable(layer[at] for at in layer if at in finals)
            before, layer = layer, {}
            for state, heads in before.items():
                for label, target in edges[state]:
                    if texts := some(layer.get(target, []) + joined(heads, visit(label))):
                        layer[target] = texts
            if not layer:
                return

    return visit(root)
