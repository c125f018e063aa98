"""Translates a core schema, recursively, into a JSON Schema document."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._grammar import nodes
from llamarail._grammar.determinize import determinize
from llamarail._grammar.limits import LimitError, spend
from llamarail._grammar.memoryless import without_memory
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
from llamarail._pydantic.documents import any_of, string_in, without_rules
from llamarail._pydantic.mismatches import check_limits_apply
from llamarail._pydantic.narrowing import Narrower
from llamarail._pydantic.sites import Core, Json, Site, Unwritable
from llamarail._schema.compiler import CompiledSchema, compile_schema
from llamarail._schema.languages import Language
from llamarail._schema.spelling import KeyOrder, Whitespace

_SCALAR: Json = {"type": ["string", "number", "boolean", "null"]}
_EMBEDDED_DEPTH = 2


class Translator:
    """Gives each named type an entry in `$defs`, so that rules and pointers carry its name."""

    def __init__(self, extra_keys: bool, is_wanted: Callable[[str], bool]) -> None:
        """`is_wanted` picks the declared keywords to enforce."""
        self.extra_keys = extra_keys
        self._by_reference: dict[str, Core] = {}
        self._names: dict[tuple[Any, ...], str] = {}
        self._definitions: dict[str, Json | bool] = {}
        self._failures: dict[str, Unwritable] = {}
        self.narrower = Narrower(self._definitions, extra_keys, is_wanted)

    def compile(
        self,
        document: Json,
        whitespace: Whitespace = "spaced",
        strict: bool = False,
        key_order: KeyOrder = "declared",
    ) -> CompiledSchema:
        return compile_schema(
            {**document, "$defs": dict(self._definitions)},
            whitespace=whitespace,
            extra_keys=self.extra_keys,
            strict=strict,
            key_order=key_order,
            # A keyword that the type only declares is never a reason to refuse it.
            advisory={name.partition(" ")[0] for name in self.narrower.seen},
        )

    def value(self, schema: Core, site: Site) -> Json:
        spend(10)
        return self._named(schema, site) if "ref" in schema else self._builder(schema)(schema, site)

    def resolve(self, schema: Core) -> Core:
        """What a reference stands for. Any other schema stands for itself."""
        return self._by_reference[schema["schema_ref"]] if "schema_ref" in schema else schema

    def unchecked(self, schema: Core, site: Site) -> Json:
        """A value that the core does not check: go by what the type says of itself, if anything."""
        if site.is_described:
            # With no validator function to convert them, arrays and objects are unhashable.
            return _SCALAR if site.must_hash and schema["type"] == "any" else {}
        # `PlainValidator` keeps the annotated type only for serializing.
        if annotated := schema.get("serialization", {}).get("schema"):
            with suppress(Unwritable):
                return self.value(annotated, site)
        if site.must_hash and not site.is_key:
            return _SCALAR
        return _shallow_value(_EMBEDDED_DEPTH) if site.is_embedded else {}

    def _builder(self, schema: Core) -> Callable[[Core, Site], Json]:
        """Returned and not called, to save a stack frame for each level of a nested type."""
        return self._narrowed if declarations.may_declare(schema) else self._unnamed

    def _narrowed(self, schema: Core, site: Site) -> Json:
        """What the validator accepts, less what the user's own JSON Schema keywords rule out."""
        try:
            differences, definitions = declarations.declared(schema, self._by_reference)
        except Exception as error:  # A user's function may raise anything.
            self.narrower.unenforced[f"the schema at {site.path}"] = f"emitting it raised {error!r}"
            differences, definitions = [], {}
        if differences:
            is_described = site.is_described or declarations.has_user_hook(schema)
            site = replace(site, is_narrowed=True, is_described=is_described)
        document = self._unnamed(declarations.without_declarations(schema), site)
        return self.narrower.narrow(document, differences, definitions, site)

    def _named(self, schema: Core, site: Site) -> Json:
        """A type is translated again wherever its surroundings ask something else of it."""
        reference = schema["ref"]
        config = {**schema.get("config", site.config), "title": None}
        key = (reference, repr(replace(site, path="", relaxed=None, config=config)))
        if key not in self._names:
            self._by_reference.setdefault(reference, schema)
            name = self._names[key] = self._new_name(reference)
            self._definitions[name] = True
            try:
                self._definitions[name] = self._builder(schema)(schema, site)
            except Unwritable as failure:
                self._definitions[name], self._failures[name] = False, failure
        name = self._names[key]
        if name in self._failures:
            raise self._failures[name]
        return {"$ref": f"#/$defs/{name}"}

    def _new_name(self, reference: str) -> str:
        """A reference reads `module.Name:id`, with any type arguments in brackets."""
        stem = re.sub(r"\W", "_", re.split(r"[:\[]", reference)[0].rpartition(".")[2])
        name, number = stem, 1
        while name in self._definitions:
            number += 1
            name = f"{stem}-{number}"
        return name

    def _unnamed(self, schema: Core, site: Site) -> Json:
        kind = schema["type"]
        check_limits_apply(schema, site)
        try:
            if kind in _LEAVES:
                return _LEAVES[kind](schema, site)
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

    def _inner(self, schema: Core, site: Site) -> Json:
        return self.value(schema["schema"], site)

    def _with_definitions(self, schema: Core, site: Site) -> Json:
        self._by_reference.update({each["ref"]: each for each in schema["definitions"]})
        return self._inner(schema, site)

    def _referred(self, schema: Core, site: Site) -> Json:
        return self.value(self.resolve(schema), site)

    def _lax_or_strict(self, schema: Core, site: Site) -> Json:
        is_strict = schema.get("strict", site.config.get("strict"))
        return self.value(schema["strict_schema" if is_strict else "lax_schema"], site)

    def _nullable(self, schema: Core, site: Site) -> Json:
        # An outer constraint would be applied to None too, and fail.
        null = [] if site.limits.pairs else [{"type": "none"}]
        return self._either([schema["schema"], *null], site)

    def _union(self, schema: Core, site: Site) -> Json:
        choices = (each[0] if isinstance(each, tuple) else each for each in schema["choices"])
        return self._either(choices, site)

    def _tagged_union(self, schema: Core, site: Site) -> Json:
        picker = schema["discriminator"]
        tags = [None] if callable(picker) else [path[0] for path in objects.alias_paths(picker)]
        return self._either(schema["choices"].values(), replace(site, tags=(*site.tags, *tags)))

    def _either(self, choices: Iterable[Core], site: Site) -> Json:
        options, failures = [], []
        for choice in choices:
            try:
                options.append(self.value(choice, site))
            except Unwritable as failure:
                failures.append(failure)
        if failures and not options:
            raise failures[0]
        return any_of(options)

    def _embedded_json(self, schema: Core, site: Site) -> Json:
        """`Json[...]`: a string whose content is itself JSON, which is regular unless it recurs."""
        inside = replace(site, is_embedded=True, is_key=False, is_described=False)
        document = self.value(schema.get("schema", containers.ANY), inside)
        spacings: tuple[Whitespace, ...] = ("spaced", "compact")
        texts = nodes.alt(*(self.compile(document, spacing).grammar for spacing in spacings))
        parts = nodes.descendants(texts)
        if any(type(part) is nodes.Placeholder for part in parts):
            site.relax("Json", "a quote cannot be enforced inside a string", "Use the type itself")
            return {"type": "string"}
        if any(type(part) is nodes.Rule and part in nodes.descendants(part.body) for part in parts):
            site.relax("Json", "a string cannot hold JSON of any depth", "Use the type itself")
            return {"type": "string"}
        if any(type(part) is nodes.Distinct and part.need.keyword for part in parts):
            site.relax(
                "Json", "values cannot be kept distinct inside a string", "Use the type itself"
            )
        texts = without_memory(texts)
        if any(type(part) is nodes.Except for part in parts):  # It cannot be escaped as it stands.
            texts = determinize(texts).to_expr()
        return string_in(Language("json-text", without_rules(texts)))


def _shallow_value(depth: int) -> Json:
    if depth == 0:
        return _SCALAR
    inner = _shallow_value(depth - 1)
    types = ["object", "array", *_SCALAR["type"]]
    return {"type": types, "items": inner, "additionalProperties": inner}


_LEAVES: dict[str, Callable[[Core, Site], Json]] = {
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

_BRANCHES: dict[str, Callable[[Translator, Core, Site], Json]] = {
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
