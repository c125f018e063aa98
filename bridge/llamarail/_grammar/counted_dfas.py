"""Intersection and difference of DFAs that have bounds on their length.

The bounds are kept apart from the states, so that they do not multiply the size of a product.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from llamarail._grammar import nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.lengths import ANY_LENGTH, Lengths
from llamarail._grammar.nodes import Expr


@dataclass(frozen=True)
class CountedDfas:
    """A union of parts, each the texts of a DFA that have one of some lengths."""

    parts: Sequence[tuple[Dfa, Lengths]]

    @property
    def is_empty(self) -> bool:
        """Whether no DFA has a text. It ignores the lengths, and so may miss an empty set."""
        return not any(dfa.finals for dfa, _ in self.parts)

    def may_overlap(self, other: "CountedDfas") -> bool:
        return any(left.overlaps(right) for left, right, _ in self._pairs(other))

    def within(self, lengths: Lengths) -> "CountedDfas":
        return CountedDfas([(dfa, it) for dfa, own in self.parts if (it := own.meet(lengths))])

    def without(self, words: Sequence[str]) -> "CountedDfas":
        if not (words := list(filter(nodes.is_encodable, words))):
            return self
        return CountedDfas([(dfa.without(words), lengths) for dfa, lengths in self.parts])

    def intersection(self, other: "CountedDfas") -> "CountedDfas":
        return CountedDfas([(a.intersection(b), lengths) for a, b, lengths in self._pairs(other)])

    def difference(self, other: "CountedDfas") -> "CountedDfas":
        """A text is outside a part if the DFA refuses it, or else if its length is wrong."""
        parts = self.parts
        for removed, span in other.parts:
            kept = []
            for dfa, lengths in parts:
                if not lengths.meet(span):
                    kept.append((dfa, lengths))
                    continue
                kept.append((dfa.difference(removed), lengths))
                if outside := [it for side in span.complement() if (it := lengths.meet(side))]:
                    shared = dfa.intersection(removed)
                    kept += [(shared, side) for side in outside]
            parts = [part for part in kept if part[0].finals]
        return CountedDfas(parts)

    def to_expr(
        self, lengths: Lengths = ANY_LENGTH, spell: Callable[[Ranges], Expr] = nodes.chars
    ) -> Expr:
        return nodes.alt(*[dfa.to_expr(*span, spell) for dfa, span in self.within(lengths).parts])

    def _pairs(self, other: "CountedDfas") -> Iterator[tuple[Dfa, Dfa, Lengths]]:
        for (left, own), (right, theirs) in product(self.parts, other.parts):
            if lengths := own.meet(theirs):
                yield left, right, lengths
