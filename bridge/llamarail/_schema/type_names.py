"""JSON's types under the names that Gemini, Python, Java and JavaScript give them."""

import re
from collections.abc import Mapping
from typing import Any

_SYNONYMS = {
    "object": "dict dictionary map hashmap hashtable",
    "array": "list tuple set arraylist queue stack",
    "string": "str char",
    "number": "float double",
    "integer": "int byte short long bigint",
    "boolean": "bool",
    "null": "none nonetype",
}
JSON_TYPES = frozenset(_SYNONYMS)
_BY_NAME = {name: kind for kind, names in _SYNONYMS.items() for name in [kind, *names.split()]}
_ANY = frozenset({"any", "type_unspecified", ""})


def json_types(names: Any) -> list[str] | None:
    """The JSON types that the value of a `type` keyword names, or None if a name is unknown.

    An empty list stands for any type. Ollama's client writes a union as "string, integer".
    """
    if isinstance(names, str) and names in JSON_TYPES:
        return [names]
    listed = re.split("[,|]", names) if isinstance(names, str) else names
    if not isinstance(listed, list) or not listed:
        return None
    folded = [str(name).strip().lower() for name in listed]
    if not all(name in _BY_NAME or name in _ANY for name in folded):
        return None
    return list(dict.fromkeys(map(_BY_NAME.__getitem__, folded))) if _ANY.isdisjoint(folded) else []


def has_type(value: Any) -> bool:
    """Whether a value looks like a schema, by naming a type."""
    return isinstance(value, Mapping) and json_types(value.get("type")) is not None
