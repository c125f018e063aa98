"""Rewrites the common dialects of JSON Schema as the standard, where their intent is plain.

It runs once, before anything else reads the document, so the masks, the relaxed check, the prompt
and the exports all see the same schema.
"""

import json
import re
from functools import cached_property
from typing import Any

from llamarail._regex.respelling import to_ecma
from llamarail._schema.mistakes import (
    ANNOTATIONS,
    ignored_keys,
    misplaced_required,
    misspelt_keyword,
)
from llamarail._schema.reader import KEYWORDS
from llamarail._schema.references import DEFINITIONS, MAPS, Document, Place
from llamarail._schema.subschemas import NESTING, Json, follow, subschemas
from llamarail._schema.type_names import JSON_TYPES, has_type, json_types

_COUNTS = frozenset(
    f"{end}{unit}" for end in ("min", "max") for unit in ("Length", "Items", "Properties")
)
_GEMINI_NAMES = {
    re.sub("([A-Z])", r"_\1", keyword).lower(): keyword
    for keyword in (*_COUNTS, "anyOf", "additionalProperties", "propertyOrdering")
}
_ASSERTIONS = KEYWORDS | NESTING | {"minContains", "maxContains"}
_NULL_IS_DATA = frozenset({"const", "default"})
_NEGATING = ("not", "if", "oneOf", "contains")
# These can refuse null whatever `type` says.
_COMBINATORS = frozenset({"$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if", "const"})
_STANDARD = _ASSERTIONS | ANNOTATIONS | DEFINITIONS | {"$schema"}
_STANDARD_IN_LEAF = _STANDARD - NESTING - {"required", "pattern"}
_NUMERAL = re.compile(r"-?(0|[1-9][0-9]{0,19})(\.[0-9]+)?")


def standardize(content: Any) -> list[str]:
    """Rewrite a document in place, and return a warning for each part whose intent is not plain."""
    return _Rewriter(Document(content)).run()


def _is_standard_leaf(schema: Json) -> bool:
    """Whether a subschema has nothing to rewrite. Most are such, and the walk skips them."""
    kind = schema.get("type")
    return (
        type(kind) is str
        and kind in JSON_TYPES
        and _STANDARD_IN_LEAF.issuperset(schema)
        and None not in schema.values()
    )


def _may_need_rearranging(schema: Json) -> bool:
    return (
        ("type" not in schema and "$ref" not in schema)
        or "patternProperties" in schema
        or ("required" in schema and "items" in schema)
        or not _STANDARD.issuperset(schema)
    )


class _Rewriter:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._warnings: list[str] = []

    def run(self) -> list[str]:
        objects, unusual, flagged = [], [], set()
        for place in subschemas(self._document, [self._document.root], skip=_is_standard_leaf):
            schema = place.content
            if schema.get("required") is True:
                flagged.add(id(schema))
            _respell(schema)
            if "properties" in schema:
                objects.append(place)
            if _may_need_rearranging(schema):
                unusual.append(place)
        # What follows must know where every reference leads.
        for place in objects if flagged else ():
            self._require_flagged(place, flagged)
        self._warnings += filter(None, map(misplaced_required, objects))
        for place in unusual:
            self._rearrange(place)
        return self._warnings

    def _require_flagged(self, place: Place, flagged: set[int]) -> None:
        """In draft 3, `required` was a flag on the property, or on what that refers to."""
        properties, names = place.content["properties"], []
        for name in properties if isinstance(properties, dict) else ():
            inner = self._document.child(place, "properties", name)
            is_reference = isinstance(inner.content, dict) and "$ref" in inner.content
            target = follow(self._document, inner, "$ref") if is_reference else None
            if id(inner.content) in flagged or (target and id(target.content) in flagged):
                names.append(name)
        _require(place.content, names)

    def _rearrange(self, place: Place) -> None:
        schema = place.content
        if warning := ignored_keys(place, self._is_referenced) or misspelt_keyword(place):
            self._warnings.append(warning)
        if "required" in schema and schema.get("type") == "array":
            self._require_in_items(place)
        if isinstance(schema.get("patternProperties"), dict):
            self._respell_key_patterns(place)
        if "propertyOrdering" in schema:
            _order_properties(schema)
        if schema.get("nullable") is True or schema.get("x-nullable") is True:
            self._allow_null(place)

    def _is_referenced(self, place: Place, key: str) -> bool:
        """Whether a reference leads to what is under a key, or into it."""
        return self._document.child(place, key).pointer in self._referenced

    @cached_property
    def _referenced(self) -> set[str]:
        return self._document.referenced()

    @cached_property
    def _negated(self) -> set[int]:
        """The `id` of each subschema under a keyword that can negate it.

        To narrow one of these could widen the whole schema.
        """
        starts = [
            place._replace(content={keyword: place.content[keyword]})
            for place in subschemas(self._document, [self._document.root])
            for keyword in _NEGATING
            if keyword in place.content
        ]
        return {id(place.content) for place in subschemas(self._document, starts)}

    def _require_in_items(self, place: Place) -> None:
        """On an array `required` does nothing, so it was meant for the items that declare it."""
        schema = place.content
        names, items = schema["required"], schema.get("items")
        if not (names and _is_name_list(names) and isinstance(items, dict)):
            return
        declared = items.get("properties")
        if not isinstance(declared, dict) or not declared.keys() >= set(names):
            return
        # A document that names its draft is written for validators, which ignore this too.
        has_side_effects = id(schema) in self._negated or self._is_referenced(place, "items")
        if has_side_effects or "$schema" in self._document.root.content:
            self._warnings.append(f"required at {place.pointer} is ignored; move it into items")
        else:
            _require(items, schema.pop("required"))

    def _respell_key_patterns(self, place: Place) -> None:
        patterns = place.content["patternProperties"]
        respelled = {to_ecma(pattern): value for pattern, value in patterns.items()}
        if respelled.keys() == patterns.keys():
            return
        if len(respelled) < len(patterns) or self._is_referenced(place, "patternProperties"):
            self._warnings.append(
                f"patternProperties at {place.pointer} is read as ECMA-262, "
                "which has no POSIX classes and no {,n}"
            )
        else:
            place.content["patternProperties"] = respelled

    def _allow_null(self, place: Place) -> None:
        schema = place.content
        if _COMBINATORS.isdisjoint(schema):
            kind = schema.get("type", "null")
            if "null" not in (kinds := kind if isinstance(kind, list) else [kind]):
                schema["type"] = [*kinds, "null"]
            if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
                schema["enum"].append(None)
        else:
            moved = [key for key in schema if key in _ASSERTIONS]
            if any(self._is_referenced(place, key) for key in moved):
                self._warnings.append(f"nullable at {place.pointer} is ignored; use anyOf")
                return
            if "$ref" in schema and self._document.ignores_ref_siblings:
                moved += schema.keys() & {"id", "$id"}
            inner = {key: schema.pop(key) for key in moved}
            schema["anyOf"] = [inner, {"type": "null"}]
        for flag in ("nullable", "x-nullable"):
            schema.pop(flag, None)


def _respell(schema: Json) -> None:
    """The rewrites that one subschema can take by itself."""
    if not all(schema.values()):
        _respell_empty_values(schema)
    kind = schema.get("type")
    if type(kind) is not str or kind not in JSON_TYPES:
        _respell_type(schema)
    if type(pattern := schema.get("pattern")) is str:
        schema["pattern"] = to_ecma(pattern)
    if schema.get("required") is True:
        del schema["required"]
    properties = schema.get("properties")
    if (
        type(properties) is dict
        and "required" in properties
        and _is_name_list(properties["required"])
    ):
        _require(schema, properties.pop("required"))  # It was written one level too low.


def _respell_empty_values(schema: Json) -> None:
    """Servers write null for what is not set, and PHP and Lua mix up empty lists and maps."""
    if KEYWORDS.isdisjoint(schema):
        return  # It may be a map of fields, which gets a warning.
    for key, value in list(schema.items()):
        if (value is None and key not in _NULL_IS_DATA) or (
            key == "required" and value in (False, {})
        ):
            del schema[key]
        elif value == [] and (key in MAPS or key == "additionalProperties"):
            schema[key] = {}


def _respell_type(schema: Json) -> None:
    kind = schema.get("type")
    if kind is None:
        branches = schema.get("any_of")
        is_union = isinstance(branches, list) and any(map(has_type, branches))
        if is_union or str(schema.get("ref")).startswith("#/defs/"):
            _respell_gemini(schema)
        return
    if (kinds := json_types(kind)) is None or kinds == kind:
        return
    if kinds:
        schema["type"] = kinds if len(kinds) > 1 else kinds[0]
    else:
        del schema["type"]
    if isinstance(kind, str) and kind.isupper():
        _respell_gemini(schema)


def _respell_gemini(schema: Json) -> None:
    """Gemini's client has keywords in snake case, and its API has numbers in strings."""
    for name in [name for name in schema if name in _GEMINI_NAMES]:
        schema.setdefault(_GEMINI_NAMES[name], schema.pop(name))
    if "anyOf" in schema and schema.get("type") == "object" and "properties" not in schema:
        del schema["type"]  # The client gives every union this type.
    if "ref" in schema:
        schema.setdefault("$ref", schema.pop("ref"))
    for keyword in _COUNTS.intersection(schema):
        schema[keyword] = _as_number(schema[keyword])
    if schema.get("type") in ("integer", "number") and isinstance(schema.get("enum"), list):
        schema["enum"] = list(map(_as_number, schema["enum"]))


def _as_number(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and _NUMERAL.fullmatch(value) else value


def _require(schema: Json, names: list[str]) -> None:
    if names and _is_name_list(required := schema.get("required", [])):
        schema["required"] = list(dict.fromkeys([*required, *names]))


def _order_properties(schema: Json) -> None:
    order, properties = schema["propertyOrdering"], schema.get("properties")
    if _is_name_list(order) and isinstance(properties, dict):
        first = {name: properties[name] for name in order if name in properties}
        schema["properties"] = first | properties
        del schema["propertyOrdering"]


def _is_name_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)
