"""Writes the normal form as grammar, with one rule for each schema."""

from collections.abc import Container
from functools import cache

from llamarail._grammar import nodes
from llamarail._grammar.limits import LimitError, attempt, spend, spend_linear
from llamarail._grammar.nodes import NOTHING, Expr, Need, Rule, alt, rule
from llamarail._grammar.rewrite import surely_finish, trim
from llamarail._schema.arrays import write_array
from llamarail._schema.numbers import StepError, write_number
from llamarail._schema.objects import write_object
from llamarail._schema.quotes import kind_of
from llamarail._schema.shapes import (
    ANYTHING,
    NEVER,
    Array,
    Boolean,
    Number,
    Object,
    Schema,
    Shape,
    String,
    Unenforced,
)
from llamarail._schema.spelling import KeyOrder, Whitespace, punctuation
from llamarail._schema.strings import StringWriter, without_patterns

# Schemas nested deeper than this are deferred, so that no nesting can exhaust Python's stack.
_MAX_DEPTH = 20
_NULL = nodes.text("null")
_BOOLEAN = rule("boolean", nodes.words(["true", "false"]))


class Writer:
    def __init__(
        self,
        whitespace: Whitespace,
        extra_keys: bool,
        strict: bool,
        key_order: KeyOrder = "declared",
        advisory: Container[str] = (),
    ) -> None:
        """An export may leave out the `advisory` keywords, even if `strict` is set."""
        if whitespace not in ("spaced", "compact", "flexible"):
            raise ValueError(
                f"whitespace must be 'spaced', 'compact' or 'flexible', not {whitespace!r}"
            )
        if key_order not in ("declared", "any"):
            raise ValueError(f"key_order must be 'declared' or 'any', not {key_order!r}")
        self.whitespace = whitespace
        self.marks = punctuation(whitespace)
        self.extra_keys = extra_keys
        self.key_order = key_order
        self.strings = StringWriter()
        self.unenforced: dict[Unenforced, None] = {}
        # The pointers of the schemas found to hold nothing, innermost first.
        self.empty_pointers: list[str] = []
        # Those of empty objects that several free keys might satisfy. The writer only tries to
        # break all avoided objects with a single free key.
        self.maybe_satisfiable: list[str] = []
        # Whether some object has a key for which no value can be written.
        self.has_empty_member = False
        # None marks a schema that is being written.
        self.written: dict[Schema, Expr | None] = {NEVER: NOTHING}
        self._strict = strict
        self._advisory = advisory
        self._forward_rules: dict[Schema, Rule] = {}
        self._deferred: list[Schema] = []
        self._depth = 0

    def write(self, root: Schema) -> Expr:
        grammar = self.value(root)
        for schema in self._deferred:
            self._forward_rules[schema].define(self._body(schema))
        return grammar if surely_finish(self._forward_rules.values()) else trim(grammar)

    def value(self, schema: Schema) -> Expr:
        """The grammar of a schema. It may be a rule that has no body yet."""
        if schema in self.written:
            return self.written[schema] or self._forward_rule(schema)
        if schema is ANYTHING:
            return _any_value(self.whitespace)
        self.written[schema] = None
        if self._depth == _MAX_DEPTH:
            self._deferred.append(schema)
            return self._forward_rule(schema)
        self._depth += 1
        body = self._body(schema)
        self._depth -= 1
        if schema in self._forward_rules:
            self._forward_rules[schema].define(body)
            body = self._forward_rules[schema]
        elif type(body) is not Rule:
            body = rule(schema.name, body)
        self.written[schema] = body
        return body

    def option(self, shape: Shape, schema: Schema) -> Expr:
        """One shape of a schema. If a source may spell its value, it gets a rule that says so."""
        if not (kind := kind_of(shape)):
            return self._shape(shape, schema.pointer)
        assert isinstance(shape, String | Number)
        plain = shape._replace(is_quote=False) if shape.is_quote else shape
        written = self._shape(plain, schema.pointer)
        if not (type(written) is Rule and written.kind):
            written = rule(schema.name, written, kind)
        if not shape.is_quote or written is NOTHING:
            return written
        self.strings.has_quotes = True
        return nodes.Placeholder(False, written)

    def report(self, unmet: Unenforced) -> None:
        if self._strict:
            raise unmet.refusal()
        self.unenforced[unmet] = None

    def need(self, keyword: str, pointer: str, spare_bytes: int) -> Need:
        """A request that the matcher keep values distinct, on behalf of a keyword."""
        is_strict = self._strict and keyword not in self._advisory
        return Need(f"{keyword} at {pointer}", is_strict, spare_bytes)

    def _forward_rule(self, schema: Schema) -> Rule:
        """A rule whose body is defined later, for a schema that is recursive or deferred."""
        if schema not in self._forward_rules:
            self._forward_rules[schema] = nodes.declare(schema.name)
        return self._forward_rules[schema]

    def _body(self, schema: Schema) -> Expr:
        try:
            options = [self.option(shape, schema) for shape in schema.shapes]
        except LimitError as error:
            raise error.at(f"the schema at {schema.pointer}") from None
        body = options[0] if len(options) == 1 else alt(*options)
        if body is NOTHING:
            self.empty_pointers.append(schema.pointer)
        return body

    def _shape(self, shape: Shape, pointer: str) -> Expr:
        spend(10)
        if type(shape) is String:
            written = self._string(shape, pointer)
        elif type(shape) is Object:
            written = write_object(self, shape, pointer)
        elif type(shape) is Array:
            written = write_array(self, shape)
        elif type(shape) is Number:
            return self._number(shape, pointer)
        elif type(shape) is Boolean:
            return _BOOLEAN if len(shape.values) == 2 else nodes.text(str(shape.values[0]).lower())
        else:
            return _NULL
        if written is not NOTHING:
            for unmet in shape.unenforced:
                self.report(unmet)
        return written

    def _string(self, shape: String, pointer: str) -> Expr:
        """A pattern that compiles alone may be too large beside lengths or other patterns."""
        if not (shape.matching or shape.avoiding) or (rest := without_patterns(shape)) == shape:
            return self.strings.write(shape)
        try:
            with attempt():
                return self.strings.write(shape)
        except LimitError as error:
            self.report(Unenforced("pattern", pointer, str(error)))
            return self.strings.write(rest)

    def _number(self, shape: Number, pointer: str) -> Expr:
        spend_linear(200 if shape.low or shape.high else 0)
        try:
            return write_number(shape)
        except StepError as error:
            self.report(Unenforced("multipleOf", pointer, str(error)))
            return write_number(shape._replace(multiple_of=None, not_multiple_of=()))


@cache
def _any_value(whitespace: Whitespace) -> Expr:
    """Any JSON value. All schemas share it, and so do not count as recursive for using it."""
    value = nodes.declare("value")
    writer = Writer(whitespace, extra_keys=True, strict=True)
    writer.written[ANYTHING] = value
    value.define(writer._body(ANYTHING))
    return value
