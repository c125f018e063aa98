"""Finds the parts of a valid schema that can hardly be what its author meant."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._grammar.nodes import NOTHING, Expr
from llamarail._schema.algebra import value_at
from llamarail._schema.reader import KEYWORDS
from llamarail._schema.references import DEFINITIONS, Document, Place
from llamarail._schema.shapes import NEVER, Object, Schema
from llamarail._schema.subschemas import NESTING, subschemas
from llamarail._schema.type_names import has_type, json_types

_TEXT_ANNOTATIONS = frozenset(
    {"title", "description", "id", "$id", "$comment", "markdownDescription"}
)
ANNOTATIONS = _TEXT_ANNOTATIONS | {
    "default",
    "examples",
    "example",
    "deprecated",
    "readOnly",
    "writeOnly",
}
_HARMLESS = (
    ANNOTATIONS
    | {"$schema", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary"}
    | {"contentEncoding", "contentMediaType", "contentSchema", "nullable", "optional"}
)
# Beside one of these, an unknown key is more likely an extension than a field.
_STRUCTURAL = frozenset(
    {"properties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf", "enum"}
)
_KNOWN = KEYWORDS | NESTING | DEFINITIONS
# Those of two words, which people often spell in another case.
_BY_LETTERS = {it.lower(): it for it in KEYWORDS if not it.islower()}


def has_keyword(schema: Mapping[str, Any]) -> bool:
    """Whether anything in a dict limits a value. A `format` that is no string does not."""
    keywords = KEYWORDS.intersection(schema)
    return bool(keywords) and (keywords != {"format"} or isinstance(schema["format"], str))


def ignored_keys(place: Place, is_referenced: Callable[[Place, str], bool]) -> str | None:
    """A warning for a dict that says what it wants in no keyword, such as a bare map of fields."""
    schema = place.content
    if not _STRUCTURAL.isdisjoint(schema) or schema.get("type", "object") != "object":
        return None
    if has_keyword(schema):
        effect = "has fields outside properties"
        keys = [key for key in schema if key not in _KNOWN and has_type(schema[key])]
    else:
        effect = "has no keyword, so it allows any JSON"
        keys = list(schema)
    keys = [key for key in keys if _is_stray(key, schema[key]) and not is_referenced(place, key)]
    if not keys:
        return None
    listed = ", ".join(f"{key!r:.40}" for key in keys[:3]) + (", ..." if keys[3:] else "")
    return f"the schema at {place.pointer} {effect} (ignored: {listed})"


def misspelt_keyword(place: Place) -> str | None:
    """A warning for a key such as `maxlength` or `max_length`, which the standard ignores.

    With an underscore in front, a keyword has been switched off on purpose.
    """
    for key in place.content:
        meant = _BY_LETTERS.get(key.replace("_", "").lower())
        if meant and meant not in place.content and not key.startswith("_"):
            return f"{key} at {place.pointer} is no keyword, and is ignored: write {meant}"
    return None


def refuse_field_map(schema: Any) -> None:
    """A whole schema that names its fields outside `properties` would let the model write anything.

    Inside a schema that is common, and only gets a warning.
    """
    if not isinstance(schema, dict) or not _STRUCTURAL.isdisjoint(schema):
        return
    limits = {
        key
        for key in KEYWORDS.intersection(schema)
        if not (key == "format" and has_type(schema[key]))
    }
    if limits - {"type", "required"} or schema.get("type", "object") != "object":
        return
    fields = [key for key, value in schema.items() if key != "type" and _is_field(key, value)]
    if fields:
        raise ConstraintError(
            f"the schema has the field {fields[0]!r:.40} outside properties, where it limits "
            'nothing: write {"type": "object", "properties": {...}, "required": [...]}'
        )


def _is_field(key: str, value: Any) -> bool:
    """Whether a key holds a schema, or the name of a type, and is no keyword that would."""
    is_type_name = isinstance(value, str) and json_types(value) is not None
    is_schema = isinstance(value, dict) and has_keyword(value)
    return (
        (is_type_name or is_schema) and key not in NESTING | DEFINITIONS and _is_stray(key, value)
    )


def _is_stray(key: str, value: Any) -> bool:
    if key in _TEXT_ANNOTATIONS:  # Fields often have these names.
        return isinstance(value, dict)
    return key not in _HARMLESS and not key.startswith("x-")


def misplaced_required(place: Place) -> str | None:
    """A warning for a required name that only a nested object declares.

    It is not moved there, since by the standard the outer object needs a key of that name.
    """
    required, properties = place.content.get("required"), place.content.get("properties")
    if type(required) is not list or type(properties) is not dict:
        return None
    undeclared = [name for name in required if type(name) is str and name not in properties]
    if not undeclared or len(_STRUCTURAL.intersection(place.content)) > 1:
        return None
    owners = {name: key for key, inner in properties.items() for name in _declared_in(inner)}
    if (name := next(filter(owners.__contains__, undeclared), None)) is None:
        return None
    return f"required at {place.pointer} names {name!r}, which only {owners[name]!r} declares"


def _declared_in(schema: Any) -> Iterable[str]:
    """The properties of an object, or of an array's items."""
    if isinstance(schema, dict):
        schema = schema.get("items", schema)
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else ()


def unwritable_properties(document: Document, written: Mapping[Schema, Expr | None]) -> list[str]:
    """A warning for each declared property that has no value."""
    declarations = list(_declarations(written))
    writable = {name for _, name, value in declarations if written.get(value) is not NOTHING}
    forbidden = _forbidden_names(document)
    warnings: dict[str, None] = {}
    for schema, name, value in declarations:
        if written.get(value) is not NOTHING or name in forbidden:
            continue
        if value is not NEVER and not value.terms:
            cause = f"no value satisfies the schema at {value.pointer}"
        elif name not in writable:  # Otherwise a branch or a subtype leaves it out on purpose.
            cause = f"the object at {schema.pointer} declares it and also rules it out"
        else:
            continue
        warnings[f"the property {name!r} can never be written: {cause}"] = None
    return list(warnings)


def _declarations(written: Mapping[Schema, Expr | None]) -> Iterator[tuple[Schema, str, Schema]]:
    for schema in written:
        for shape in schema.shapes:
            if type(shape) is Object:
                yield from ((schema, name, value_at(shape, name)) for name in shape.declared or ())


def _forbidden_names(document: Document) -> set[str]:
    """The properties that are declared only to forbid them, with `false` or `{"not": {}}`."""
    return {
        name
        for place in subschemas(document, [document.root])
        if isinstance(properties := place.content.get("properties"), dict)
        for name, inner in properties.items()
        if inner is False or (isinstance(inner, dict) and inner.get("not") in ({}, True))
    }
