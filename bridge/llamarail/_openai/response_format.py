"""Reads the `response_format` of any common API as a constraint."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from llamarail._compiled import Compiled
from llamarail._errors import ConstraintError
from llamarail._frontends.envelopes import TEXT, as_data, find_schema, is_type
from llamarail._frontends.schema import as_text, from_json_schema
from llamarail._frontends.typed import current_typed
from llamarail._schema.mistakes import has_keyword
from llamarail._schema.type_names import json_types


def response_constraint(response_format: Any) -> Compiled[Any] | None:
    """The `output` for `chat`, or None for free text."""
    if response_format is None or (schema := _schema_in(response_format)) is TEXT:
        return None
    # A client cannot pass strict=False, and a relaxed keyword is still checked at the end.
    return current_typed(schema, strict=False) if is_type(schema) else _compiled(as_text(schema))


@lru_cache(maxsize=32)
def _compiled(schema: str) -> Compiled[Any]:
    return from_json_schema(schema, strict=False)


def _schema_in(response_format: Any) -> Any:
    """A type, a schema or `TEXT`."""
    if is_type(response_format):
        return response_format
    # Ollama's `format` is "json" or a bare schema.
    envelope = {"type": "json_object"} if response_format == "json" else as_data(response_format)
    try:
        if (schema := find_schema(envelope)) is not None:
            return schema
    except ConstraintError as error:
        raise ValueError(str(error)) from None
    is_schema = isinstance(envelope, Mapping) and has_keyword(envelope)
    if not is_schema or json_types(envelope.get("type", "any")) is None:
        raise ValueError(
            'response_format must be a class, a schema, or a dict whose "type" is "text", '
            f'"json_object" or "json_schema", not {response_format!r:.80}'
        )
    return envelope
