"""The grammar of arguments that stand in tags, where a string is written with no escapes.

Each value keeps to its schema just as in JSON. The keywords that count or relate an object's keys
are left to JSON itself: they raise `NoSpelling`, and the turn takes the generic form.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, reduce
from typing import NamedTuple

from llamarail._chat.calls.grammar import Literals
from llamarail._chat.calls.syntax import KEY, KINDS, NoSpelling, Tags
from llamarail._gbnf.graphs import cycles
from llamarail._grammar import nodes
from llamarail._grammar.determinize import determinize
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.machines import explore, machine
from llamarail._grammar.markers import before_marker
from llamarail._grammar.nodes import EMPTY, NOTHING, Expr
from llamarail._grammar.rewrite import without_rules
from llamarail._regex.compiler import compile_regex
from llamarail._schema import algebra
from llamarail._schema.languages import Language
from llamarail._schema.objects import known_names
from llamarail._schema.quotes import kind_of
from llamarail._schema.shapes import (
    ANYTHING,
    EVERY_SHAPE,
    NEVER,
    Array,
    Boolean,
    Null,
    Object,
    Schema,
    Shape,
    String,
)
from llamarail._schema.strings import sure_values
from llamarail._schema.writer import Writer


class Value(NamedTuple):
    """One way to write an argument after its key."""

    opening: str
    grammar: Expr
    closing: str
    is_string: bool


class TaggedObject(NamedTuple):
    grammar: Expr
    # The ways to write each declared key's value, and under None that of any other key.
    values: dict[str | None, list[Value]]


def tagged_objects(root: Schema, tags: Tags, literals: Literals) -> list[TaggedObject]:
    """One for each branch of a tool's schema."""
    writer = _BareWriter(tags, literals) if tags.quote else Writer("spaced", False, strict=False)

    def value(shape: Shape) -> Value:
        opening, closing = tags.around[KINDS.index(type(shape))]
        if type(shape) is String:
            return Value(
                opening, _slot(_raw_string(shape, closing), shape), closing, is_string=True
            )
        grammar = _constants(shape, tags) or writer.write(Schema(lambda: (shape,)))
        return Value(opening, grammar, closing, is_string=False)

    def tagged(shape: Object) -> TaggedObject:
        values: dict[str | None, list[Value]] = {}

        def member(name: str | None, key: Expr, schema: Schema) -> Expr:
            ways = values[name] = [
                it for it in map(value, schema.shapes) if it.grammar is not NOTHING
            ]
            after_key = (
                nodes.seq(literals.text(it.opening), it.grammar, literals.text(it.closing))
                for it in ways
            )
            return nodes.seq(literals.text(tags.before_key), key, nodes.alt(*after_key))

        texts = map(literals.text, (tags.separator, tags.empty))
        return TaggedObject(_members(shape, member, *texts, sorts=tags.sorts_keys), values)

    objects = [tagged(shape) for shape in root.shapes if type(shape) is Object]
    if not (written := [it for it in objects if it.grammar is not NOTHING]):
        raise NoSpelling("no arguments can be written")
    return written


class _BareWriter(Writer):
    """Writes Gemma's kind of JSON, with bare keys, and raw strings between two markers."""

    def __init__(self, tags: Tags, literals: Literals) -> None:
        super().__init__("compact", extra_keys=False, strict=False)
        self._tags = tags
        self._quote = literals.text(tags.quote)
        self._anything = Schema(lambda: EVERY_SHAPE)

    def value(self, schema: Schema) -> Expr:
        return super().value(self._anything if schema is ANYTHING else schema)

    def option(self, shape: Shape, schema: Schema) -> Expr:
        if type(shape) is String:
            string = _slot(_raw_string(shape, self._tags.quote), shape)
            return nodes.seq(self._quote, string, self._quote)
        return super().option(shape, schema)

    def _shape(self, shape: Shape, pointer: str) -> Expr:
        if type(shape) is Array:
            if shape.unique:
                raise NoSpelling("the matcher remembers items only as JSON spells them")
            shape = shape._replace(is_set=False)
        if type(shape) is not Object:
            return _constants(shape, self._tags) or super()._shape(shape, pointer)

        def member(name: str | None, key: Expr, schema: Schema) -> Expr:
            return nodes.seq(key, self.marks.colon, self.value(schema))

        members = _members(shape, member, self.marks.comma, EMPTY, sorts=self._tags.sorts_keys)
        return nodes.seq(nodes.text("{"), members, nodes.text("}"))


def _members(
    shape: Object,
    member: Callable[[str | None, Expr, Schema], Expr],
    separator: Expr,
    empty: Expr,
    *,
    sorts: bool,
) -> Expr:
    """A machine that takes or skips each declared key in turn, and then takes any others."""
    names, known = known_names(shape, is_open=shape.declared is None)
    names = sorted(names, key=str.lower) if sorts else names
    free_value = _free_value(shape)
    has_room = shape.max is None or (free_value is NEVER and shape.max >= len(names))
    has_dependencies = not all(algebra.are_disjoint(shape, other) for other in shape.avoiding)
    if shape.min > len(shape.required) or not has_room or has_dependencies:
        raise NoSpelling("the keys of an object depend on each other")
    if not all(re.fullmatch(KEY, name) for name in names):
        raise NoSpelling("a key holds punctuation of the syntax")
    members = [member(name, nodes.text(name), algebra.value_at(shape, name)) for name in names]
    free = NOTHING
    if free_value is not NEVER:
        free = member(None, _any_key().without(list(known)).to_expr(), free_value)

    def moves(state: tuple[int, bool]) -> Iterator[tuple[Expr, tuple[int, bool]]]:
        index, has_some = state
        before = separator if has_some else EMPTY
        if index < len(names):
            yield nodes.seq(before, members[index]), (index + 1, True)
            if names[index] not in shape.required:
                yield EMPTY, (index + 1, has_some)
        elif index == len(names):
            yield nodes.seq(before, free), (index, True)
            yield EMPTY if has_some else empty, (index + 1, True)

    states, edges = explore((0, False), moves)
    grammar = machine(edges, [n for n, (index, _) in enumerate(states) if index > len(names)])
    return nodes.rule("arguments", grammar)


def _free_value(shape: Object) -> Schema:
    """What a key that is not declared may hold."""
    if shape.declared is not None and not any(rule.is_requested for rule in shape.rules):
        return NEVER
    if any(rule.keys is not ANYTHING for rule in shape.rules):
        raise NoSpelling("the keys of an object must match a pattern")
    return reduce(algebra.both, (rule.value for rule in shape.rules), ANYTHING)


def _constants(shape: Shape, tags: Tags) -> Expr | None:
    """Templates print `True` or `None`, and their models may still write JSON's words."""
    if type(shape) is Boolean:
        words = [str(value).lower() for value in shape.values]
    elif type(shape) is Null:
        words = ["null"]
    else:
        return None
    return nodes.words([*words, *(own for own, word in tags.constants if word in words)])


def _slot(string: Expr, shape: String) -> Expr:
    """Marks a date or the like, which the model may then spell as the source does."""
    return nodes.rule("text", string, kind) if (kind := kind_of(shape)) else string


def _raw_string(shape: String, closing: str) -> Expr:
    """With no escapes, a string cannot hold the text that closes it."""
    if shape.is_quote or any(closing in value for value in shape.values or ()):
        raise NoSpelling("a string may have to hold the text that closes it")
    if shape.values is not None:
        return nodes.words(sure_values(shape))
    if not (shape.matching or shape.avoiding or shape.excluded):
        return _free_text(closing, shape.min, shape.max)
    # Each closing holds a `<`, which most formats never write.
    cannot_hold_closing = not all(nodes.may_write(it.narrow, "<") for it in shape.matching)
    if cannot_hold_closing and shape._replace(unenforced=()) == String(matching=shape.matching[:1]):
        return nodes.rule(shape.matching[0].name, shape.matching[0].narrow)
    dfas = list(map(_dfa_of, shape.matching))
    dfa = reduce(Dfa.intersection, dfas if cannot_hold_closing else [*dfas, before_marker(closing)])
    dfa = reduce(Dfa.difference, (language.widened.dfa for language in shape.avoiding), dfa)
    if excluded := list(filter(nodes.is_encodable, shape.excluded)):
        dfa = dfa.without(excluded)
    return nodes.rule("text", dfa.to_expr(shape.min, shape.max))


def _dfa_of(language: Language) -> Dfa:
    """A custom tool's grammar has rules."""
    if not nodes.has_rules(language.narrow):
        return language.dfa
    if cycles([language.narrow], lambda it: list(nodes.children(it))):
        raise NoSpelling("a recursive grammar may hold the text that closes it")
    return determinize(without_rules(language.narrow))


@lru_cache(maxsize=64)
def _free_text(closing: str, low: int, high: int | None) -> Expr:
    return nodes.rule("text", before_marker(closing).to_expr(low, high))


@cache
def _any_key() -> Dfa:
    return determinize(compile_regex(KEY))
