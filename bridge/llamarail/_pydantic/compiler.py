"""Translates a core schema, recursively, into shapes, and has `_schema` write those as grammar."""

import re
from dataclasses import replace

from llamarail._errors import ConstraintError
from llamarail._grammar import nodes
from llamarail._grammar.determinize import determinize
from llamarail._grammar.limits import LimitError, bounded_work
from llamarail._grammar.memoryless import without_memory
from llamarail._grammar.rewrite import without_rules
from llamarail._pydantic import (
    addresses,
    choices,
    containers,
    declarations,
    moments,
    numbers,
    objects,
    strings,
    validators,
)
from llamarail._pydantic.sites import ANY, Builder, Core, Site, Translation, Unfinished, Unwritable
from llamarail._pydantic.v1 import refuse_v1_models
from llamarail._schema.algebra import both
from llamarail._schema.compiler import CompiledSchema
from llamarail._schema.languages import Language
from llamarail._schema.shapes import ANYTHING, NEVER, Form, Schema
from llamarail._schema.spelling import KeyOrder, Whitespace

_ONLY_PYTHON = ("is-instance", "is-subclass", "callable", "missing-sentinel", "ellipsis")


def compile_core_schema(
    schema: Core,
    name: str,
    *,
    whitespace: Whitespace,
    extra_keys: bool,
    strict: bool,
    key_order: KeyOrder,
) -> tuple[CompiledSchema, bool]:
    """The result, and whether it may leave out a keyword that Pydantic does not check either.

    `name` is what messages call the whole type.
    """
    refuse_v1_models(schema, name)
    translation = Translation(_builder_for, extra_keys, strict)
    with bounded_work():
        root = Site(name, translation).translate(schema)
        compiled = translation.compile(root, whitespace, strict, key_order)
    needs_check = bool(compiled.relaxed and translation.declared)
    relaxed = tuple(dict.fromkeys([*translation.relaxed, *compiled.relaxed]))
    return replace(compiled, relaxed=relaxed), needs_check


def _builder_for(schema: Core) -> Builder:
    """Returned and not called, to save stack frames at each level of a nested type."""
    return _named if "ref" in schema else _builder_for_body(schema)


def _builder_for_body(schema: Core) -> Builder:
    return _narrowed if declarations.may_declare(schema) else _by_kind


def _named(schema: Core, site: Site) -> Schema:
    """A type is translated again wherever its surroundings ask something else of it."""
    reference, named_types = schema["ref"], site.translation.named_types
    config = {**schema.get("config", site.config), "title": None}
    key = (reference, repr(replace(site, path="", config=config)))
    if key not in named_types:
        site.translation.by_reference.setdefault(reference, schema)
        # A reference reads `module.Name:id`, with any type arguments in brackets.
        name = re.split(r"[:\[]", reference)[0].rpartition(".")[2]
        body: Schema | None = None

        def shapes() -> Form:
            if body is None:
                raise Unfinished(f"{name} is defined by itself alone")
            return body.shapes

        # It is listed before it is translated, so that it can refer to itself.
        named_types[key] = Schema(shapes, name, name)
        try:
            body = _builder_for_body(schema)(schema, site)
        except Unwritable as failure:
            body, named_types[key] = NEVER, failure
        if body is ANYTHING:  # It has a rule already, which all schemas share.
            named_types[key] = body
    if isinstance(found := named_types[key], Unwritable):
        raise found
    return found


def _narrowed(schema: Core, site: Site) -> Schema:
    """What the validator accepts, less what the user's own JSON Schema keywords rule out."""
    keywords = declarations.Keywords(schema, site)
    if keywords.names:
        is_described = site.is_described or declarations.has_user_hook(schema)
        site = replace(site, is_narrowed=True, is_described=is_described)
    plain = declarations.without_declarations(schema)
    value = _by_kind(plain, site)
    if not (keywords.names and site.translation.reads_declarations):
        return value
    site.translation.declared.update(keywords.names)
    try:
        keywords.check_against(value)
    except Unfinished:  # It holds the type that it is part of, so try them on a finished copy.
        undeclared = replace(site, translation=site.translation.undeclared)
        keywords.check_against(_by_kind(plain, undeclared))
    return both(value, keywords.schema)


def _by_kind(schema: Core, site: Site) -> Schema:
    kind = schema["type"]
    validators.check_limits_apply(schema, site)
    if kind in _ONLY_PYTHON:
        name = getattr(schema.get("cls"), "__name__", kind)
        raise site.unwritable(
            f"Pydantic takes only a Python object ({name}) there, never JSON",
            "Give the field a default, or a type that JSON can hold",
        )
    if kind not in _BUILDERS:
        raise ConstraintError(f"the type of {site.path} is of an unsupported kind, {kind!r}")
    try:
        return _BUILDERS[kind](schema, site)
    except LimitError as error:
        raise error.at(site.path) from None


def _inner(schema: Core, site: Site) -> Schema:
    return site.translate(schema["schema"])


def _with_definitions(schema: Core, site: Site) -> Schema:
    site.translation.by_reference.update({each["ref"]: each for each in schema["definitions"]})
    return _inner(schema, site)


def _lax_or_strict(schema: Core, site: Site) -> Schema:
    is_strict = schema.get("strict", site.config.get("strict"))
    return site.translate(schema["strict_schema" if is_strict else "lax_schema"])


def _embedded_json(schema: Core, site: Site) -> Schema:
    """`Json[...]`: a string whose content is itself JSON, which is regular unless it recurs."""
    inside = replace(site, is_embedded=True, is_key=False, is_described=False)
    content = inside.translate(schema.get("schema", ANY))
    if (texts := _regular_texts(content, site.translation)) is None:
        site.relax("Json", "a string cannot hold JSON of any depth", "Use the type itself")
        return site.string()
    parts = nodes.descendants(texts)
    if any(type(part) is nodes.Placeholder for part in parts):
        site.relax("Json", "a quote cannot be enforced inside a string", "Use the type itself")
        return site.string()
    if any(type(part) is nodes.Distinct and part.need.keyword for part in parts):
        site.relax("Json", "values cannot be kept distinct inside a string", "Use the type itself")
    texts = without_memory(texts)
    if any(type(part) is nodes.Except for part in parts):  # It cannot be escaped as it stands.
        texts = determinize(texts).to_expr()
    return site.string(Language("json-text", without_rules(texts)))


def _regular_texts(content: Schema, translation: Translation) -> nodes.Expr | None:
    """A schema's texts, both spaced and compact, or None if it is recursive."""
    spacings: tuple[Whitespace, ...] = ("spaced", "compact")
    try:
        texts = nodes.alt(*(translation.compile(content, spacing).grammar for spacing in spacings))
    except Unfinished:
        return None
    rules = (part for part in nodes.descendants(texts) if type(part) is nodes.Rule)
    return None if any(rule in nodes.descendants(rule.body) for rule in rules) else texts


_BUILDERS: dict[str, Builder] = {
    "none": choices.null,
    "bool": choices.boolean,
    "literal": choices.listed,
    "enum": choices.listed,
    "nullable": choices.nullable,
    "union": choices.plain_union,
    "tagged-union": choices.tagged_union,
    "int": numbers.integer,
    "float": numbers.real,
    "decimal": numbers.decimal,
    "fraction": numbers.fraction,
    "complex": numbers.complex_number,
    "str": strings.string,
    "uuid": strings.uuid,
    "bytes": strings.binary,
    "date": moments.day,
    "time": moments.moment,
    "datetime": moments.moment,
    "timedelta": moments.duration,
    "url": addresses.url,
    "multi-host-url": addresses.url,
    **dict.fromkeys(("list", "deque", "set", "frozenset", "generator"), containers.sequence),
    **dict.fromkeys(("dict", "frozendict", "ordered-dict", "counter"), containers.mapping),
    "tuple": containers.plain_tuple,
    "named-tuple": containers.named_tuple,
    "model": objects.instance,
    "dataclass": objects.instance,
    "model-fields": objects.fields,
    "dataclass-args": objects.fields,
    "typed-dict": objects.typed_dict,
    "call": objects.call,
    "any": validators.unchecked,
    "chain": validators.chained,
    **{f"function-{mode}": validators.validated for mode in ("before", "after", "wrap", "plain")},
    **dict.fromkeys(("default", "custom-error", *declarations.FIELD_KINDS), _inner),
    "definitions": _with_definitions,
    "definition-ref": lambda schema, site: site.translate(site.translation.resolve(schema)),
    "lax-or-strict": _lax_or_strict,
    "json-or-python": lambda schema, site: site.translate(schema["json_schema"]),
    "json": _embedded_json,
}
