"""Translates a core schema, recursively, into the shapes that `_schema` writes as grammar."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from llamarail._errors import ConstraintError
from llamarail._grammar import nodes
from llamarail._grammar.determinize import determinize
from llamarail._grammar.limits import LimitError, spend
from llamarail._grammar.memoryless import without_memory
from llamarail._grammar.rewrite import without_rules
from llamarail._pydantic import (
    addresses,
    binary,
    constants,
    containers,
    declarations,
    durations,
    moments,
    numbers,
    objects,
    strings,
    validators,
)
from llamarail._pydantic.forms import string_in
from llamarail._pydantic.mismatches import check_limits_apply
from llamarail._pydantic.narrowing import Keywords
from llamarail._pydantic.sites import Core, Site, Unfinished, Unwritable
from llamarail._schema.algebra import both
from llamarail._schema.compiler import CompiledSchema, compile_shapes
from llamarail._schema.languages import Language
from llamarail._schema.shapes import (
    ANY_NUMBER,
    ANY_STRING,
    ANYTHING,
    NEVER,
    Array,
    Boolean,
    Form,
    Null,
    Object,
    Schema,
)
from llamarail._schema.spelling import KeyOrder, Whitespace
from llamarail._schema.writer import Writer

_SCALARS: Form = (ANY_STRING, ANY_NUMBER, Boolean(), Null())
_EMBEDDED_DEPTH = 2


class Translator:
    def __init__(self, extra_keys: bool, *, reads_declarations: bool = True) -> None:
        self.extra_keys = extra_keys
        # The keywords that the user has added to the type's JSON Schema.
        self.declared: set[str] = set()
        self._reads_declarations = reads_declarations
        self._by_reference: dict[str, Core] = {}
        self._named_types: dict[tuple[str, str], Schema | Unwritable] = {}

    def compile(
        self,
        root: Schema,
        whitespace: Whitespace = "spaced",
        strict: bool = False,
        key_order: KeyOrder = "declared",
    ) -> CompiledSchema:
        # An export may leave out a keyword that the type only declares. `parse` still checks it.
        writer = Writer(whitespace, self.extra_keys, strict, key_order, self.declared)
        return compile_shapes(root, writer)

    def value(self, schema: Core, site: Site) -> Schema:
        spend(10)
        return self._named(schema, site) if "ref" in schema else self._builder(schema)(schema, site)

    def resolve(self, schema: Core) -> Core:
        """What a reference stands for. Any other schema stands for itself."""
        return self._by_reference[schema["schema_ref"]] if "schema_ref" in schema else schema

    def unchecked(self, schema: Core, site: Site) -> Schema:
        """A value that the core does not check: go by what the type says of itself, if anything."""
        if site.is_described:
            # With no validator function to convert them, arrays and objects are unhashable.
            return site.schema(_SCALARS) if site.must_hash and schema["type"] == "any" else ANYTHING
        # `PlainValidator` keeps the annotated type only for serializing.
        if annotated := schema.get("serialization", {}).get("schema"):
            with suppress(Unwritable):
                return self.value(annotated, site)
        if site.must_hash and not site.is_key:
            return site.schema(_SCALARS)
        return _shallow_value(_EMBEDDED_DEPTH, site) if site.is_embedded else ANYTHING

    def _builder(self, schema: Core) -> Callable[[Core, Site], Schema]:
        """Returned and not called, to save a stack frame for each level of a nested type."""
        return self._narrowed if declarations.may_declare(schema) else self._unnamed

    def _narrowed(self, schema: Core, site: Site) -> Schema:
        """What the validator accepts, less what the user's own JSON Schema keywords rule out."""
        try:
            differences, definitions = declarations.declared(schema, self._by_reference)
        except Exception as error:  # A user's function may raise anything.
            message = f"emitting the JSON Schema of {site.path} raised {error!r}"
            raise ConstraintError(message) from error
        if differences:
            is_described = site.is_described or declarations.has_user_hook(schema)
            site = replace(site, is_narrowed=True, is_described=is_described)
        plain = declarations.without_declarations(schema)
        value = self._unnamed(plain, site)
        if not (differences and self._reads_declarations):
            return value
        self.declared.update(each.keyword for each in differences)
        keywords = Keywords(differences, definitions, site, self.extra_keys)
        try:
            keywords.check_against(value)
        except Unfinished:  # It holds the type that it is part of, so try them on a finished copy.
            keywords.check_against(self._undeclared._unnamed(plain, site))
        return both(value, keywords.schema)

    @cached_property
    def _undeclared(self) -> "Translator":
        """A translator that leaves out every declared keyword."""
        other = Translator(self.extra_keys, reads_declarations=False)
        other._by_reference = self._by_reference
        return other

    def _named(self, schema: Core, site: Site) -> Schema:
        """A type is translated again wherever its surroundings ask something else of it."""
        reference = schema["ref"]
        config = {**schema.get("config", site.config), "title": None}
        key = (reference, repr(replace(site, path="", relaxed=None, config=config)))
        if key not in self._named_types:
            self._by_reference.setdefault(reference, schema)
            # A reference reads `module.Name:id`, with any type arguments in brackets.
            name = re.split(r"[:\[]", reference)[0].rpartition(".")[2]
            body: Schema | None = None

            def shapes() -> Form:
                if body is None:
                    raise Unfinished(f"{name} is defined by itself alone")
                return body.shapes

            # It is listed before it is translated, so that it can refer to itself.
            self._named_types[key] = Schema(shapes, name, name)
            try:
                body = self._builder(schema)(schema, site)
            except Unwritable as failure:
                body, self._named_types[key] = NEVER, failure
            if body is ANYTHING:  # It has a rule already, which all schemas share.
                self._named_types[key] = body
        if isinstance(found := self._named_types[key], Unwritable):
            raise found
        return found

    def _unnamed(self, schema: Core, site: Site) -> Schema:
        kind = schema["type"]
        check_limits_apply(schema, site)
        try:
            if kind in _LEAVES:
                return site.schema(_LEAVES[kind](schema, site))
            if kind in _BRANCHES:
                return _BRANCHES[kind](self, schema, site)
        except LimitError as error:
            raise error.at(site.path) from None
        if kind in ("is-instance", "is-subclass", "callable", "missing-sentinel", "ellipsis"):
            name = getattr(schema.get("cls"), "__name__", kind)
            raise site.unwritable(
                f"Pydantic takes only a Python object ({name}) there, never JSON",
                "Give the field a default, or a type that JSON can hold",
            )
        raise ConstraintError(f"the type of {site.path} is of an unsupported kind, {kind!r}")

    def _inner(self, schema: Core, site: Site) -> Schema:
        return self.value(schema["schema"], site)

    def _with_definitions(self, schema: Core, site: Site) -> Schema:
        self._by_reference.update({each["ref"]: each for each in schema["definitions"]})
        return self._inner(schema, site)

    def _referred(self, schema: Core, site: Site) -> Schema:
        return self.value(self.resolve(schema), site)

    def _lax_or_strict(self, schema: Core, site: Site) -> Schema:
        is_strict = schema.get("strict", site.config.get("strict"))
        return self.value(schema["strict_schema" if is_strict else "lax_schema"], site)

    def _nullable(self, schema: Core, site: Site) -> Schema:
        # An outer constraint would be applied to None too, and fail.
        null = [] if site.limits.pairs else [{"type": "none"}]
        return self._either([schema["schema"], *null], site)

    def _union(self, schema: Core, site: Site) -> Schema:
        choices = (each[0] if isinstance(each, tuple) else each for each in schema["choices"])
        return self._either(choices, site)

    def _tagged_union(self, schema: Core, site: Site) -> Schema:
        picker = schema["discriminator"]
        tags = [None] if callable(picker) else [path[0] for path in objects.alias_paths(picker)]
        return self._either(schema["choices"].values(), replace(site, tags=(*site.tags, *tags)))

    def _either(self, choices: Iterable[Core], site: Site) -> Schema:
        options, failures = [], []
        for choice in choices:
            try:
                options.append(self.value(choice, site))
            except Unwritable as failure:
                failures.append(failure)
        if failures and not options:
            raise failures[0]
        return site.any_of(*options)

    def _embedded_json(self, schema: Core, site: Site) -> Schema:
        """`Json[...]`: a string whose content is itself JSON, which is regular unless it recurs."""
        inside = replace(site, is_embedded=True, is_key=False, is_described=False)
        content = self.value(schema.get("schema", containers.ANY), inside)
        if (texts := self._regular_texts(content)) is None:
            site.relax("Json", "a string cannot hold JSON of any depth", "Use the type itself")
            return site.schema(string_in())
        parts = nodes.descendants(texts)
        if any(type(part) is nodes.Placeholder for part in parts):
            site.relax("Json", "a quote cannot be enforced inside a string", "Use the type itself")
            return site.schema(string_in())
        if any(type(part) is nodes.Distinct and part.need.keyword for part in parts):
            site.relax(
                "Json", "values cannot be kept distinct inside a string", "Use the type itself"
            )
        texts = without_memory(texts)
        if any(type(part) is nodes.Except for part in parts):  # It cannot be escaped as it stands.
            texts = determinize(texts).to_expr()
        return site.schema(string_in(Language("json-text", without_rules(texts))))

    def _regular_texts(self, content: Schema) -> nodes.Expr | None:
        """A schema's texts, both spaced and compact, or None if it is recursive."""
        spacings: tuple[Whitespace, ...] = ("spaced", "compact")
        try:
            texts = nodes.alt(*(self.compile(content, spacing).grammar for spacing in spacings))
        except Unfinished:
            return None
        rules = (part for part in nodes.descendants(texts) if type(part) is nodes.Rule)
        return None if any(rule in nodes.descendants(rule.body) for rule in rules) else texts


def _shallow_value(depth: int, site: Site) -> Schema:
    if depth == 0:
        return site.schema(_SCALARS)
    inner = _shallow_value(depth - 1, site)
    members = containers.free_members(ANYTHING, inner)
    return site.schema((Object(rules=members), Array(rest=inner), *_SCALARS))


_LEAVES: dict[str, Callable[[Core, Site], Form]] = {
    "none": constants.null,
    "bool": constants.boolean,
    "literal": constants.listed,
    "enum": constants.listed,
    "int": numbers.integer,
    "float": numbers.real,
    "decimal": numbers.decimal,
    "fraction": numbers.fraction,
    "complex": numbers.complex_number,
    "str": strings.string,
    "uuid": strings.uuid,
    "bytes": binary.binary,
    "date": moments.day,
    "time": moments.moment,
    "datetime": moments.moment,
    "timedelta": durations.duration,
    "url": addresses.url,
    "multi-host-url": addresses.url,
}

_BRANCHES: dict[str, Callable[[Translator, Core, Site], Schema]] = {
    "any": Translator.unchecked,
    "definitions": Translator._with_definitions,
    "definition-ref": Translator._referred,
    "default": Translator._inner,
    **dict.fromkeys(declarations.FIELD_KINDS, Translator._inner),
    "custom-error": Translator._inner,
    "lax-or-strict": Translator._lax_or_strict,
    "json-or-python": lambda self, schema, site: self.value(schema["json_schema"], site),
    "json": Translator._embedded_json,
    "nullable": Translator._nullable,
    "union": Translator._union,
    "tagged-union": Translator._tagged_union,
    "chain": validators.chained,
    **{f"function-{mode}": validators.validated for mode in ("before", "after", "wrap", "plain")},
    **dict.fromkeys(("list", "deque", "set", "frozenset", "generator"), containers.sequence),
    **dict.fromkeys(("dict", "frozendict", "ordered-dict", "counter"), containers.mapping),
    "tuple": containers.plain_tuple,
    "named-tuple": lambda self, schema, site: containers.named_tuple(self, schema["fields"], site),
    "model": objects.instance,
    "dataclass": objects.instance,
    "model-fields": objects.fields,
    "dataclass-args": objects.fields,
    "typed-dict": objects.typed_dict,
    "call": objects.call,
}
