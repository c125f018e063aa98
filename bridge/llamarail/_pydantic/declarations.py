"""What a user adds to a type's JSON Schema, through `json_schema_extra` or a hook.

Either can be a function that edits the schema, so it is emitted with and without them, and what
differs is the user's. Pydantic's own keywords are left out: they are less exact than its validator.
"""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from functools import cached_property, reduce
from typing import Any, NamedTuple

from pydantic import WithJsonSchema
from pydantic_core import PydanticOmit

from llamarail._errors import ConstraintError
from llamarail._grammar.nodes import NOTHING
from llamarail._pydantic.descriptions import HOOK_KEYS, PartEmitter, hooks
from llamarail._pydantic.sites import Core, Site
from llamarail._schema.algebra import both
from llamarail._schema.dialects import standardize
from llamarail._schema.quotes import UNQUOTABLE, is_quoted
from llamarail._schema.reader import KEYWORDS, NUMBER_LIMITS, Reader
from llamarail._schema.references import Document
from llamarail._schema.shapes import ANYTHING, Schema
from llamarail._schema.subschemas import Json
from llamarail._schema.writer import Writer

FIELD_KINDS = ("model-field", "dataclass-field", "typed-dict-field")
# These share one JSON Schema with what they wrap, so an outer keyword replaces an inner one.
_WRAPPERS = {*FIELD_KINDS, "default", "function-before", "function-after", "function-wrap"}
_EXTRA_KEY = "pydantic_js_extra"

_IN_PLACE = ("$ref", "allOf", "anyOf", "oneOf", "if", "then", "else", "dependentSchemas")
_MEMBERS = ("properties", "patternProperties")
# The siblings that a keyword's meaning depends on.
_SIBLINGS = {
    "if": ("then", "else"),
    "contains": ("minContains", "maxContains"),
    "items": ("prefixItems", "additionalItems"),
    "exclusiveMinimum": ("minimum",),
    "exclusiveMaximum": ("maximum",),
    "additionalProperties": _MEMBERS,
    "unevaluatedProperties": (*_MEMBERS, "additionalProperties", *_IN_PLACE),
    "unevaluatedItems": ("prefixItems", "items", "contains", *_IN_PLACE),
}
_MEANINGFUL = KEYWORDS.union(*_SIBLINGS.values())


class _Difference(NamedTuple):
    """A keyword that one JSON Schema adds to another, as a schema of its own."""

    keyword: str
    schema: Json
    # Leads from the whole value to the one that the keyword is about, as in `.tags[]`.
    path: str = ""
    # A schema for the values that have something at `path`.
    has_path: Json = {}  # noqa: RUF012

    def in_property(self, name: str) -> "_Difference":
        has_path = {"type": "object", "properties": {name: self.has_path}, "required": [name]}
        schema = {"properties": {name: self.schema}}
        return _Difference(self.keyword, schema, f".{name}{self.path}", has_path)

    def in_items(self) -> "_Difference":
        has_path = {"type": "array", "prefixItems": [self.has_path], "minItems": 1}
        return _Difference(self.keyword, {"items": self.schema}, f"[]{self.path}", has_path)


class Keywords:
    """The keywords that a part of a type declares. Finding them runs the user's functions."""

    def __init__(self, schema: Core, site: Site) -> None:
        self._site = site
        try:
            self._differences, self._definitions = _declared(schema, site.translation.by_reference)
        except Exception as error:  # A user's function may raise anything.
            message = f"emitting the JSON Schema of {site.path} raised {error!r}"
            raise ConstraintError(message) from error
        self.names = {each.keyword for each in self._differences}

    @cached_property
    def schema(self) -> Schema:
        return self._read(each.schema for each in self._differences)

    def check_against(self, value: Schema) -> None:
        """Refuses a keyword that cannot be met. `value` is what the validator accepts."""
        for each in self._differences:
            if self._site.is_key and each.keyword in NUMBER_LIMITS:
                raise self._refusal(each, "cannot be enforced, as a JSON key is a string")
            is_quote = each.keyword == "x-quote" and each.schema.get("x-quote")
            if is_quote and not any(map(is_quoted, both(value, self.schema).shapes)):
                raise self._refusal(each, UNQUOTABLE)
        if self._has_value(value, self._differences) or not self._has_value(value, []):
            return
        for count, each in enumerate(self._differences, 1):
            if not self._has_value(value, self._differences[:count]):
                raise self._refusal(each, "leaves the type no value. Change it, or remove it")

    def _has_value(self, value: Schema, differences: list[_Difference]) -> bool:
        # A keyword on an optional property must leave that property a value, too.
        schemas = [*(it.schema for it in differences), *(it.has_path for it in differences)]
        writer = Writer("spaced", self._site.translation.extra_keys, strict=False)
        return writer.write(both(value, self._read(schemas))) is not NOTHING

    def _read(self, schemas: Iterable[Json]) -> Schema:
        documents = (Document({"$defs": self._definitions} | each) for each in schemas)
        parts = (
            Reader(each).schema(each.root._replace(pointer=self._site.path), self._site.name)
            for each in documents
        )
        return reduce(both, parts, ANYTHING)

    def _refusal(self, difference: _Difference, reason: str) -> ConstraintError:
        return ConstraintError(
            f"{difference.keyword} at {self._site.path}{difference.path} {reason}"
        )


def may_declare(schema: Core) -> bool:
    """Whether there is a function to run, or a dict that holds more than annotations."""
    extras = [*_field_extras(schema), *_class_extras(schema)]
    return has_user_hook(schema) or any(
        not isinstance(extra, Mapping) or not KEYWORDS.isdisjoint(extra) for extra in extras
    )


def has_user_hook(schema: Core) -> bool:
    return any(_is_users(hook) for layer in _layers(schema) for hook in hooks(layer))


def without_declarations(schema: Core) -> Core:
    """A copy without the user's hooks and extras. A class keeps those of its config."""
    metadata = dict(schema.get("metadata") or {})
    metadata.pop(_EXTRA_KEY, None)
    for key in HOOK_KEYS:
        metadata[key] = [hook for hook in metadata.get(key, ()) if not _is_users(hook)]
    inner = {"schema": without_declarations(schema["schema"])} if _is_wrapper(schema) else {}
    return {**schema, **inner, "metadata": metadata}


def _declared(schema: Core, by_reference: Mapping[str, Core]) -> tuple[list[_Difference], Json]:
    """The user's keywords, and the `$defs` that they may refer to."""
    plain = without_declarations(schema)
    if _class_extras(schema):
        plain = {**plain, "cls": _without_extras(schema["cls"])}
    try:
        without, whole = PartEmitter(plain, by_reference), PartEmitter(schema, by_reference)
    except PydanticOmit:
        return [], {}

    def compare() -> list[_Difference]:
        # What the user spells out counts even where Pydantic would have said the same.
        restated = _spelled_out(schema)
        before = {key: value for key, value in without.document().items() if key not in restated}
        return list(_differences(_standardized(before), _standardized(whole.document())))

    # Definitions can be most of a large type, so they are emitted only if the user touched one.
    found = compare()
    if without.definitions == whole.definitions and "$ref" not in repr(found):
        return found, {}
    without.complete()
    whole.complete()
    return compare(), _standardized(whole.document())["$defs"]


def _standardized(document: Json) -> Json:
    document = deepcopy(document)
    standardize(document)
    return document


def _is_wrapper(schema: Core) -> bool:
    return schema["type"] in _WRAPPERS and "ref" not in schema["schema"]


def _layers(schema: Core) -> Iterator[Core]:
    yield schema
    if _is_wrapper(schema):
        yield from _layers(schema["schema"])


def _is_users(hook: Any) -> bool:
    """Whether a hook is the user's, or one of the two in Pydantic that emit what the user wrote.

    `WithJsonSchema` emits the user's schema, and `SkipValidation` that of the annotated type.
    """
    if not (getattr(hook, "__module__", None) or "").startswith("pydantic."):
        return True
    return hook.__qualname__.partition(".")[0] in ("WithJsonSchema", "SkipValidation")


def _field_extras(schema: Core) -> list[Any]:
    extras = ((layer.get("metadata") or {}).get(_EXTRA_KEY) for layer in _layers(schema))
    return list(filter(None, extras))


def _class_extras(schema: Core) -> list[Any]:
    if schema["type"] not in ("model", "dataclass", "typed-dict"):
        return []
    extras = [_config(schema.get("cls")).get("json_schema_extra")]
    if schema.get("root_model"):
        extras.append(schema["cls"].model_fields["root"].json_schema_extra)
    return list(filter(None, extras))


def _config(cls: Any) -> Core:
    return getattr(cls, "__pydantic_config__", None) or getattr(cls, "model_config", {})


def _without_extras(cls: type) -> type:
    """Pydantic reads a config's extras from the class itself, so this one stands in for it."""
    config = {**_config(cls), "json_schema_extra": None}
    return type(cls.__name__, (), {"model_config": config, "__pydantic_config__": config})


def _spelled_out(schema: Core) -> set[str]:
    """The keywords that the user gives in a dict, as opposed to through a function."""
    owners = (getattr(hook, "__self__", None) for layer in _layers(schema) for hook in hooks(layer))
    replacements = [
        owner.json_schema
        for owner in owners
        if isinstance(owner, WithJsonSchema) and owner.mode != "serialization"
    ]
    sources = [*_field_extras(schema), *_class_extras(schema), *replacements]
    return {key for source in sources if isinstance(source, Mapping) for key in source} & KEYWORDS


def _differences(before: Json, after: Json) -> Iterator[_Difference]:
    """Both are documents with `$defs`. Annotations and unknown keys make no difference."""
    old_definitions, new_definitions = (
        {f"#/$defs/{name}": body for name, body in document["$defs"].items()}
        for document in (before, after)
    )

    def compare(old: Any, new: Json, followed: tuple[str, ...]) -> Iterator[_Difference]:
        old = old if isinstance(old, dict) else {}
        # A hook may have copied a definition, or edited it where it stands.
        if (reference := old.get("$ref")) in old_definitions and reference not in followed:
            if new.get("$ref") != reference:
                old = old_definitions[reference] | old
            elif old_definitions[reference] != new_definitions.get(reference):
                old, new = (
                    old_definitions[reference] | old,
                    new_definitions.get(reference, {}) | new,
                )
            followed = (*followed, reference)
        for keyword, value in new.items():
            if keyword == "properties" and value and _is_map_of_schemas(value):
                known = old.get("properties", {})
                for name, member in value.items():
                    if name not in known:
                        yield _Difference("properties", {}).in_property(name)
                    for difference in compare(known.get(name), member, followed):
                        yield difference.in_property(name)
            elif keyword == "items" and isinstance(value, dict) and "prefixItems" not in new:
                yield from map(_Difference.in_items, compare(old.get("items"), value, followed))
            elif keyword in KEYWORDS:
                isolated = _isolated(keyword, new)
                if keyword not in old or _without_annotations(isolated) != _without_annotations(
                    _isolated(keyword, old)
                ):
                    yield _Difference(keyword, isolated)

    return compare(before, after, ())


def _is_map_of_schemas(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, dict) for each in value.values())


def _isolated(keyword: str, schema: Json) -> Json:
    """One keyword, with just enough of its siblings to mean the same."""
    siblings = {name: schema[name] for name in _SIBLINGS.get(keyword, ()) if name in schema}
    for name in _MEMBERS:
        if isinstance(siblings.get(name), dict):
            siblings[name] = dict.fromkeys(siblings[name], True)
    return siblings | {keyword: schema[keyword]}


def _without_annotations(schema: Any) -> Any:
    """A schema, or a list of them, without annotations."""
    if isinstance(schema, list):
        return list(map(_without_annotations, schema))
    if not isinstance(schema, dict):
        return schema
    bare = {keyword: value for keyword, value in schema.items() if keyword in _MEANINGFUL}
    for keyword, value in bare.items():
        if keyword in _MEMBERS and isinstance(value, dict):
            bare[keyword] = {name: _without_annotations(member) for name, member in value.items()}
        elif keyword not in ("enum", "const"):
            bare[keyword] = _without_annotations(value)
    return bare
