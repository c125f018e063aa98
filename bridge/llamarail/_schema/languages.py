"""Sets of strings that a pattern or a format stands for."""

from collections.abc import Callable
from functools import cached_property

from llamarail._grammar.counted_dfas import CountedDfas
from llamarail._grammar.determinize import Nfa, determinize
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.lengths import Lengths, length_range, without_counts
from llamarail._grammar.limits import attempt, spend
from llamarail._grammar.nodes import Expr
from llamarail._regex.compiler import compile_regex
from llamarail._regex.scanner import Dialect
from llamarail._schema.spelling import spell


class Language:
    """A set of decoded strings, which may be known only in part.

    `narrow` holds only members, and is what gets written. `wide` holds every member, and is what
    gets negated. Leave `wide` out where `narrow` is exact.
    """

    def __init__(self, name: str, narrow: Expr, wide: Callable[[], Expr] | None = None) -> None:
        self.name = name
        self.narrow = narrow
        self._wide = wide

    def contains(self, text: str) -> bool | None:
        """Whether a string is a member, or None if that is not known."""
        spend(5)
        if any(span.holds(len(text)) and nfa.accepts(text) for nfa, span in self._parts):
            return True
        return None if self._wide and self.widened.contains(text) else False

    @cached_property
    def widened(self) -> "Language":
        return Language(self.name, self._wide()) if self._wide else self

    @cached_property
    def dfa(self) -> Dfa:
        return determinize(self.narrow)

    @cached_property
    def counted_dfas(self) -> CountedDfas:
        return CountedDfas([(nfa.to_dfa(), lengths) for nfa, lengths in self._parts])

    @cached_property
    def lengths(self) -> tuple[int, float]:
        return length_range(self.narrow)

    @cached_property
    def spelled(self) -> Expr:
        """`narrow` as it stands between the quotes of a JSON string."""
        return spell(self.narrow)

    @cached_property
    def _parts(self) -> list[tuple[Nfa, Lengths]]:
        return [(Nfa(part), lengths) for part, lengths in without_counts(self.narrow)]


def pattern_language(source: str) -> Language:
    """What the `pattern` keyword means: an unanchored ECMA-262 search."""
    with attempt():
        return Language("pattern", compile_regex(source, Dialect.ECMA, search=True))
