"""Finds the schema inside a `response_format` or a tool definition."""

from typing import Any

from llamarail._errors import ConstraintError
from llamarail._schema.reader import KEYWORDS

_SCHEMA_KEYS = ("schema", "parameters", "input_schema", "inputSchema")
_WRAPPER_KEYS = ("json_schema", "function")


def unwrap(document: Any) -> Any:
    """The schema in an envelope, or the document itself if it is none.

    Read as a schema, most envelopes would silently allow any value at all.
    """
    if not isinstance(document, dict):
        return document
    kind = document.get("type")
    if kind == "json_object":
        return document.get("schema", {"type": "object"})
    is_envelope = kind in ("json_schema", "function")
    if not is_envelope and not KEYWORDS.isdisjoint(document):
        return document
    if isinstance(document.get("response_format"), dict):
        return unwrap(document["response_format"])
    wrapped = (document[key] for key in _WRAPPER_KEYS if isinstance(document.get(key), dict))
    inner = next(wrapped, document)
    if is_envelope or "$schema" not in document:
        for key in _SCHEMA_KEYS:
            if isinstance(inner.get(key), dict | bool):
                return inner[key]
    if kind == "function":
        return {"type": "object", "properties": {}}
    if kind == "json_schema":
        raise ConstraintError('the response_format at # has no "schema" in it')
    return document
