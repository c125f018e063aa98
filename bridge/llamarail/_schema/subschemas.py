"""Walks the subschemas that a document uses, and passes over its data."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._schema.references import Document, Place

REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})
# The keywords that hold schemas by name, and those that hold one schema or a list of them.
MAPS = frozenset({"properties", "patternProperties", "dependencies", "dependentSchemas"})
_HOLDERS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
NESTING = REFERENCES | MAPS | _HOLDERS


def subschemas(
    document: Document,
    starts: Iterable[Place],
    skip: Callable[[dict[str, Any]], bool] = lambda schema: False,
) -> Iterator[Place]:
    """Each subschema that is a dict, once. It may be edited before the walk looks inside it.

    References are followed wherever they lead, such as into OpenAPI's `components`. What is
    malformed is passed over, for the reader to refuse if it matters.
    """
    places, seen = list(starts), set()
    for place in places:
        if type(schema := place.content) is not dict or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield place
        for keyword in filter(NESTING.__contains__, schema):
            value = schema[keyword]
            if keyword in REFERENCES:
                places += filter(None, [follow(document, place, keyword)])
            elif type(value) is dict and keyword not in MAPS:
                if not skip(value):
                    places.append(document.child(place, keyword))
            elif type(value) is dict or type(value) is list:
                for step, inner in value.items() if type(value) is dict else enumerate(value):
                    if type(inner) is dict and not skip(inner):
                        places.append(document.child(place, keyword, step))


def follow(document: Document, place: Place, keyword: str) -> Place | None:
    """Where a reference leads, or None if it is broken."""
    try:
        return document.resolve(place, keyword)
    except ConstraintError:
        return None
