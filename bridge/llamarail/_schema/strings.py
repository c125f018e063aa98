"""Writes a `String` shape as grammar."""

from collections.abc import Iterable
from functools import cache
from itertools import combinations

from llamarail._grammar import nodes
from llamarail._grammar.counted_dfas import CountedDfas
from llamarail._grammar.determinize import determinize
from llamarail._grammar.lengths import ANY_LENGTH, Lengths
from llamarail._grammar.nodes import Expr, Repeat, repeat, rule, seq
from llamarail._schema.formats import for_long_limit
from llamarail._schema.languages import Language
from llamarail._schema.quotes import Quotation
from llamarail._schema.scalars import holds_string, least
from llamarail._schema.shapes import ANY_STRING, String
from llamarail._schema.spelling import CANONICAL_CHARACTER, FREE_CHARACTER, QUOTE, escape, spell_set

_ANY_STRING = rule("string", seq(QUOTE, repeat(FREE_CHARACTER), QUOTE))


class StringWriter:
    """Remembers the DFAs of one schema, whose key patterns tend to be combined many times."""

    def __init__(self) -> None:
        self._dfas: dict[tuple[tuple[Language, ...], tuple[Language, ...]], CountedDfas] = {}
        self._overlaps: dict[tuple[Language, Language], bool] = {}
        self._written: dict[String, Expr] = {}
        self.has_quotes = False

    def write(self, shape: String) -> Expr:
        return _ANY_STRING if shape == ANY_STRING else seq(QUOTE, self.after_quote(shape))

    def after_quote(self, shape: String) -> Expr:
        """The string without its opening quote."""
        if shape not in self._written:
            self._written[shape] = self._after_quote(shape)
        return self._written[shape]

    def simplified(self, shape: String) -> String | None:
        """The shape without the languages that it avoids anyway, or None if it is empty."""
        if len(shape.matching) + len(shape.avoiding) < 2:
            return shape
        if not all(self._overlap(a, b) for a, b in combinations(shape.matching, 2)):
            return None
        avoiding = tuple(
            avoided
            for avoided in shape.avoiding
            if all(self._overlap(matched, avoided.widened) for matched in shape.matching)
        )
        is_empty = self._dfa(shape.matching, avoiding).is_empty
        return None if is_empty else shape._replace(avoiding=avoiding)

    def _overlap(self, a: Language, b: Language) -> bool:
        if (a, b) not in self._overlaps:
            self._overlaps[a, b] = self._overlaps[b, a] = a.counted_dfas.may_overlap(b.counted_dfas)
        return self._overlaps[a, b]

    def _span(self, shape: String) -> Expr:
        """A placeholder for a quote of this shape, which is filled in once there is a source."""
        self.has_quotes = True
        if shape.values is not None or not (shape.matching or shape.avoiding or shape.excluded):
            return nodes.Placeholder(False, Quotation(shape))
        dfas = self._dfa(shape.matching, shape.avoiding).without(shape.excluded)
        return nodes.Placeholder(
            False, Quotation(shape, dfas.within(Lengths(shape.min, shape.max)))
        )

    def _after_quote(self, shape: String) -> Expr:
        if shape.is_quote:
            return seq(self._span(shape._replace(is_quote=False)), QUOTE)
        if shape.values is not None:
            return nodes.words(escape(value) + '"' for value in sure_values(shape))
        excluded = shape.excluded
        if shape.matching or shape.avoiding or shape.min or shape.max is not None:
            unlimited = shape._replace(excluded=())
            excluded = tuple(
                word for word in excluded if holds_string(unlimited, word) is not False
            )
        elif excluded:
            return any_key_but(excluded)
        if not (excluded or shape.avoiding):
            if not shape.matching:
                return seq(repeat(FREE_CHARACTER, shape.min, shape.max), QUOTE)
            if len(shape.matching) == 1 and (inside := _without_dfa(shape.matching[0], shape)):
                return seq(inside, QUOTE)
        dfas = self._dfa(shape.matching, shape.avoiding).without(excluded)
        return seq(dfas.to_expr(Lengths(shape.min, shape.max), spell_set), QUOTE)

    def _dfa(self, matching: tuple[Language, ...], avoiding: tuple[Language, ...]) -> CountedDfas:
        if not avoiding and len(matching) < 2:
            return matching[0].counted_dfas if matching else _everything()
        if (matching, avoiding) not in self._dfas:
            if avoiding:
                removed = avoiding[-1].widened.counted_dfas
                dfa = self._dfa(matching, avoiding[:-1]).difference(removed)
            else:
                dfa = self._dfa(matching[:-1], ()).intersection(matching[-1].counted_dfas)
            self._dfas[matching, avoiding] = dfa
        return self._dfas[matching, avoiding]


def any_key_but(excluded: Iterable[str]) -> Expr:
    """Any string but these, without its opening quote.

    The matcher vetoes each one. To subtract them from a DFA would cost more than all else together.
    """
    return nodes.excepting(CANONICAL_CHARACTER, '"', map(escape, excluded))


def sure_values(shape: String) -> tuple[str, ...]:
    """The listed values, without those that a format known only in part cannot confirm."""
    if not (shape.matching or shape.avoiding):
        return shape.values or ()
    others = shape._replace(values=None, unenforced=())
    return tuple(value for value in shape.values or () if holds_string(others, value))


def without_patterns(shape: String) -> String:
    matching, avoiding = (
        tuple(language for language in languages if language.name != "pattern")
        for languages in (shape.matching, shape.avoiding)
    )
    return shape._replace(matching=matching, avoiding=avoiding)


def _without_dfa(language: Language, shape: String) -> Expr | None:
    """One language at the shape's lengths, if it can be written as it stands."""
    if run := _bounded_run(language.narrow, shape):
        return run
    language = for_long_limit(language, shape.max) or language
    return rule(language.name, language.spelled) if _fits(language, shape) else None


def _bounded_run(pattern: Expr, shape: String) -> Expr | None:
    """A pattern that repeats one class needs no DFA to take the shape's lengths."""
    if type(pattern) is Repeat and (ranges := nodes.single_characters(pattern.body)):
        return repeat(spell_set(ranges), max(pattern.min, shape.min), least(pattern.max, shape.max))
    return None


def _fits(language: Language, shape: String) -> bool:
    """Whether every member has a length that the shape allows."""
    if not shape.min and shape.max is None:
        return True
    shortest, longest = language.lengths
    return shape.min <= shortest and (shape.max is None or longest <= shape.max)


@cache
def _everything() -> CountedDfas:
    return CountedDfas([(determinize(nodes.ANY_TEXT), ANY_LENGTH)])
