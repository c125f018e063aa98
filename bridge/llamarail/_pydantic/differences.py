"""The keywords that one JSON Schema adds to another, each as a schema of its own."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from llamarail._pydantic.sites import Json
from llamarail._schema.reader import KEYWORDS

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


class Difference(NamedTuple):
    keyword: str
    schema: Json
    # Leads from the whole value to the one that the keyword is about, as in `.tags[]`.
    path: str = ""
    # A schema for the values that have something at `path`.
    has_path: Json = {}  # noqa: RUF012

    @property
    def may_have_reference(self) -> bool:
        """Whether it may hold a reference."""
        return "$ref" in repr(self.schema)

    def in_property(self, name: str) -> "Difference":
        has_path = {"type": "object", "properties": {name: self.has_path}, "required": [name]}
        schema = {"properties": {name: self.schema}}
        return Difference(self.keyword, schema, f".{name}{self.path}", has_path)

    def in_items(self) -> "Difference":
        has_path = {"type": "array", "prefixItems": [self.has_path], "minItems": 1}
        return Difference(self.keyword, {"items": self.schema}, f"[]{self.path}", has_path)


def differences(before: Json, after: Json) -> Iterator[Difference]:
    """Both are documents with `$defs`. Annotations and unknown keys make no difference."""
    old_definitions, new_definitions = (
        {f"#/$defs/{name}": body for name, body in document["$defs"].items()}
        for document in (before, after)
    )

    def compare(old: Any, new: Json, followed: tuple[str, ...]) -> Iterator[Difference]:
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
                        yield Difference("properties", {}).in_property(name)
                    for difference in compare(known.get(name), member, followed):
                        yield difference.in_property(name)
            elif keyword == "items" and isinstance(value, dict) and "prefixItems" not in new:
                yield from map(Difference.in_items, compare(old.get("items"), value, followed))
            elif keyword in KEYWORDS:
                isolated = _isolated(keyword, new)
                if keyword not in old or _without_annotations(isolated) != _without_annotations(
                    _isolated(keyword, old)
                ):
                    yield Difference(keyword, isolated)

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
