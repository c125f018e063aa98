"""Writes and reads arguments that stand in tags, where a string has no escapes.

Each value keeps to its schema just as in JSON. The keywords that count or relate an object's keys
are left to JSON itself: they raise `NoSpelling`, and the turn takes the generic form.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial, reduce
from typing import NamedTuple

from llamarail._chat.calls.syntax import KEY, KINDS, NoSpelling, Tags
from llamarail._compiled import of_grammar
from llamarail._frontends.composition import match_ends
from llamarail._grammar import nodes
from llamarail._grammar.determinize import determinize
from llamarail._grammar.dfa import Dfa, before_marker
from llamarail._grammar.graphs import cycles
from llamarail._grammar.machines import explore, machine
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

_as_json = partial(json.dumps, ensure_ascii=False)


class _Value(NamedTuple):
    """One way to write an argument after its key."""

    opening: str
    grammar: Expr
    closing: str
    is_string: bool


class _Branch(NamedTuple):
    """One of the objects that a tool's schema allows."""

    grammar: Expr
    # The ways to write each declared key's value, and under None that of any other key.
    values: dict[str | None, list[_Value]]


class TaggedArguments:
    """One tool's arguments. `literal` gives the grammar of one of the syntax's own texts."""

    def __init__(self, root: Schema, tags: Tags, literal: Callable[[str], Expr]) -> None:
        self._tags, self._literal = tags, literal
        self._compiled = cache(of_grammar)
        writer = _BareWriter(tags, literal) if tags.quote else Writer("spaced", False, strict=False)
        branches = (self._branch(shape, writer) for shape in root.shapes if type(shape) is Object)
        self._branches = [it for it in branches if it.grammar is not NOTHING]
        if not self._branches:
            raise NoSpelling("no arguments can be written")
        self.grammar = nodes.alt(*(it.grammar for it in self._branches))

    def _branch(self, shape: Object, writer: Writer) -> _Branch:
        tags, literal = self._tags, self._literal
        values: dict[str | None, list[_Value]] = {}

        def member(name: str | None, key: Expr, schema: Schema) -> Expr:
            ways = (self._value(it, writer) for it in schema.shapes)
            values[name] = [it for it in ways if it.grammar is not NOTHING]
            after_key = (
                nodes.seq(literal(it.opening), it.grammar, literal(it.closing))
                for it in values[name]
            )
            return nodes.seq(literal(tags.before_key), key, nodes.alt(*after_key))

        separator, empty = literal(tags.separator), literal(tags.empty)
        return _Branch(_members(shape, member, separator, empty, sorts=tags.sorts_keys), values)

    def _value(self, shape: Shape, writer: Writer) -> _Value:
        opening, closing = self._tags.around[KINDS.index(type(shape))]
        if type(shape) is String:
            return _Value(opening, _string(shape, closing), closing, is_string=True)
        grammar = _constants(shape, self._tags) or writer.write(Schema(lambda: (shape,)))
        return _Value(opening, grammar, closing, is_string=False)

    def read(self, text: str) -> tuple[str, int]:
        """The arguments that start a text, as JSON, and their length in that text."""
        data = text.encode()
        readings = filter(None, (self._read_branch(it, data) for it in self._branches))
        arguments, end = max(readings, key=lambda reading: reading[1])
        return arguments, len(data[:end].decode())

    def _read_branch(self, branch: _Branch, data: bytes) -> tuple[str, int] | None:
        before_key = f"(?:{re.escape(self._tags.separator)})?{re.escape(self._tags.before_key)}"
        next_key = re.compile(f"{before_key}({KEY})".encode())
        members, place = [], 0
        while found := next_key.match(data, place):
            key = found[1].decode()
            ways = branch.values.get(key, branch.values.get(None, []))
            # Only the schema tells whether `7` is a number or a string. If both fit, a number.
            ways = sorted(ways, key=lambda way: way.is_string)
            readings = (self._read_value(way, data, found.end()) for way in ways)
            if not (reading := next(filter(None, readings), None)):
                return None
            value, place = reading
            members.append(f"{_as_json(key)}: {value}")
        place = place or len(self._tags.empty.encode())
        fits = place in match_ends(self._compiled(branch.grammar), data[:place], 0, place.__eq__)
        return (f"{{{', '.join(members)}}}", place) if fits else None

    def _read_value(self, way: _Value, data: bytes, place: int) -> tuple[str, int] | None:
        opening, closing = way.opening.encode(), way.closing.encode()
        if not data.startswith(opening, place):
            return None
        start, is_closed = place + len(opening), partial(data.startswith, closing)
        end = max(match_ends(self._compiled(way.grammar), data, start, is_closed), default=None)
        if end is None:
            return None
        text = data[start:end].decode()
        return _as_json(text) if way.is_string else self._respelled(text), end + len(closing)

    def _respelled(self, value: str) -> str:
        """A value other than a string, with JSON's constants, keys and quotation marks."""
        constants, quote = dict(self._tags.constants), re.escape(self._tags.quote)
        if not quote:
            return constants.get(value, value)

        def as_json(found: re.Match[str]) -> str:
            if found.lastindex:
                return _as_json(found[found.lastindex])
            return constants.get(found[0], found[0])

        return re.sub(rf"(?s){quote}(.*?){quote}|(?<=[{{,])({KEY})(?=:)|\w+", as_json, value)


class _BareWriter(Writer):
    """Writes Gemma's kind of JSON, with bare keys, and raw strings between two markers."""

    def __init__(self, tags: Tags, literal: Callable[[str], Expr]) -> None:
        super().__init__("compact", extra_keys=False, strict=False)
        self._tags = tags
        self._quote = literal(tags.quote)
        self._anything = Schema(lambda: EVERY_SHAPE)

    def value(self, schema: Schema) -> Expr:
        return super().value(self._anything if schema is ANYTHING else schema)

    def option(self, shape: Shape, schema: Schema) -> Expr:
        if type(shape) is String:
            return nodes.seq(self._quote, _string(shape, self._tags.quote), self._quote)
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


def _string(shape: String, closing: str) -> Expr:
    """Marks a date or the like, which the model may then spell as the source does."""
    string = _raw_string(shape, closing)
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
