"""Pydantic's own JSON Schema: for the prompt, and for types that only describe their input."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, SkipJsonSchema

from llamarail._pydantic.sites import Core, Json


class _Tolerant(GenerateJsonSchema):
    """A part that has no JSON Schema is no reason to describe nothing."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}


def emitted_schema(schema: Any) -> Json:
    return _Tolerant().generate(schema)


def describes_itself(schema: Core) -> bool:
    """Whether a type has `__get_pydantic_json_schema__`, or a `WithJsonSchema` annotation."""
    return bool(_hooks(schema))


def is_hidden(schema: Core) -> bool:
    """Whether `SkipJsonSchema` keeps a field from the model's sight."""
    marker: Any = SkipJsonSchema
    if any(isinstance(getattr(hook, "__self__", None), marker) for hook in _hooks(schema)):
        return True
    return schema["type"] == "default" and is_hidden(schema["schema"])


def _hooks(schema: Core) -> list[Any]:
    metadata = schema.get("metadata") or {}
    return [
        *metadata.get("pydantic_js_functions", ()),
        *metadata.get("pydantic_js_annotation_functions", ()),
    ]
