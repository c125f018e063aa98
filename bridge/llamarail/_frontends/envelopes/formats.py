"""Finds the schema in a response format or a tool.

An envelope has few keywords or none, so read as a schema itself it would usually allow any JSON.
"""

from collections.abc import Mapping
from typing import Any, get_origin

from llamarail._errors import ConstraintError
from llamarail._frontends.envelopes.definitions import is_tool, listed_tools, read_tools
from llamarail._frontends.envelopes.fields import Fields, as_data, decoded
from llamarail._schema.mistakes import has_keyword
from llamarail._schema.type_names import has_type

# What `find_schema` gives for a format that asks for free text.
TEXT: Any = object()

# Keys that hold another envelope. Some APIs put the bare schema under the first three.
_BARE_WRAPPERS = ("response_format", "json_schema", "output_format")
_WRAPPERS = (
    *_BARE_WRAPPERS,
    *("format", "text", "output_config", "text_format", "structure", "generation_config", "config"),
)
_SCHEMAS = ("schema", "response_json_schema", "response_schema")


def find_schema(envelope: Any) -> Any:
    """The schema that an envelope holds, or `TEXT`, or None if this is no envelope."""
    if not isinstance(envelope := as_data(envelope), Mapping) or _is_schema(envelope):
        return None
    fields = Fields(envelope)
    if (schema := _format_schema(fields)) is not None:
        return schema
    if _is_field_map(fields) or not (is_tool(fields) or listed_tools(fields)):
        return None
    try:
        tools = read_tools([envelope])
    except TypeError:  # It only shares a key with an envelope, as {"tools": ["saw"]} does.
        return None
    if len(tools) != 1 or callable(tools[0]):
        raise ConstraintError(
            f"this is a list of {len(tools)} tools, not a schema; pass one of them, or use `tools`"
        )
    schema = tools[0]["parameters"] or {"type": "object", "properties": {}}
    return _described(schema, tools[0]["description"])


def is_type(value: Any) -> bool:
    """Clients take a class, or an annotation such as `list[Recipe]`, in place of a schema."""
    return isinstance(value, type) or get_origin(value) is not None


def _is_schema(document: Mapping[str, Any]) -> bool:
    if document.get("type") is not None:
        return has_type(document)
    if isinstance(document.get("name"), str):  # A tool may have a stray `required`.
        document = {key: value for key, value in document.items() if key != "required"}
    return "$schema" in document or has_keyword(document)


def _is_field_map(fields: Fields) -> bool:
    """Whether this maps field names to schemas, so that a key such as "schema" is a field."""
    is_named = isinstance(fields.get("name", "type"), str)
    return not is_named and sum(map(has_type, fields.given.values())) > 1


def _format_schema(fields: Fields) -> Any:
    kind = fields.get("type")
    if kind not in (None, "json_schema", "json_object"):
        return TEXT if kind == "text" else None
    for inner in fields.each(*_WRAPPERS):
        if isinstance(inner, Mapping) and (schema := _wrapped_schema(inner, fields)) is not None:
            return schema
    media_type = fields.get("response_mime_type")
    if media_type not in (None, "application/json", "text/plain"):
        raise ConstraintError(f"the response's MIME type {media_type!r} is not supported")
    schema = decoded(fields.get(*_SCHEMAS))
    is_given = isinstance(schema, Mapping | bool) or is_type(schema)
    if is_given and not _is_field_map(fields):
        return _described(schema, fields.get("description"))
    if kind == "json_schema" or (kind and schema is not None):
        raise ConstraintError('the response_format has no schema: put it under "schema"')
    if kind == "json_object":
        return {"type": "object"}
    return {"application/json": {}, "text/plain": TEXT}.get(media_type)


def _wrapped_schema(inner: Mapping[str, Any], outer: Fields) -> Any:
    if not _is_schema(inner):
        return _format_schema(Fields(inner))
    # Ollama's `format` holds a bare schema too, but so would a field of that name.
    is_ollama = outer.given.keys() == {"format"} or isinstance(outer.get("model"), str)
    names = (*_BARE_WRAPPERS, "format") if is_ollama else _BARE_WRAPPERS
    return inner if any(inner is value for value in outer.each(*names)) else None


def _described(schema: Any, description: Any) -> Any:
    """The schema with its envelope's description, which is meant for the model too."""
    if not description or not isinstance(description, str) or not isinstance(schema, Mapping):
        return schema
    own = schema.get("description")
    texts = dict.fromkeys([description, own] if own and isinstance(own, str) else [description])
    return {**schema, "description": "\n".join(texts)}
