"""Finds the schema inside OpenAI's `response_format` and tool definitions."""

from typing import Any

from llamarail._errors import ConstraintError

# An envelope has no other keys than these. Read as a schema, it would allow any value at all.
_ENVELOPE_KEYS = frozenset(
    {"name", "description", "strict", "schema", "parameters", "input_schema"}
)


def unwrap(document: Any) -> Any:
    """The schema in an envelope, or the document itself if it is none."""
    if not isinstance(document, dict):
        return document
    if document.keys() == {"response_format"}:
        return unwrap(document["response_format"])
    kind = document.get("type")
    if kind == "json_object":
        return document.get("schema", {"type": "object"})
    is_envelope = kind in ("json_schema", "function")
    inner = document.get(kind, document) if is_envelope else document
    if isinstance(inner, dict) and (is_envelope or inner.keys() <= _ENVELOPE_KEYS):
        for key in ("schema", "parameters", "input_schema"):
            if isinstance(inner.get(key), dict | bool):
                return inner[key]
    if kind == "function":
        return {"type": "object", "properties": {}}
    if kind == "json_schema":
        raise ConstraintError('the response_format at # has no "schema" in it')
    return document
