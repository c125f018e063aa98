"""Pydantic's own JSON Schema: for the prompt, and for what a type declares of itself."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, SkipJsonSchema
from pydantic_core import to_jsonable_python

from llamarail._pydantic.sites import Core, Json

# Where a core schema's metadata holds `__get_pydantic_json_schema__` methods.
HOOK_KEYS = ("pydantic_js_functions", "pydantic_js_annotation_functions")


class _Tolerant(GenerateJsonSchema):
    """A part that has no JSON Schema is no reason to describe nothing."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}


class _PartEmitter(_Tolerant):
    """Emits one part of a type, and only those definitions that the part leads to."""

    def __init__(self, by_reference: Mapping[str, Core]) -> None:
        super().__init__()
        self._unvisited = dict(by_reference)

    def generate_inner(self, schema: Any) -> Json:
        # A hook edits in place, and must not reach a dict that belongs to the user's type.
        return deepcopy(super().generate_inner(schema))

    def definition_ref_schema(self, schema: Any) -> Json:
        if target := self._unvisited.pop(schema["schema_ref"], None):
            self.generate_inner(target)
        return super().definition_ref_schema(schema)


def emitted_schema(schema: Any) -> Json:
    return _Tolerant().generate(schema)


def emitted_part(schema: Core, by_reference: Mapping[str, Core]) -> Json:
    """The JSON Schema of a part of a type, as plain data and with its own `$defs`."""
    emitter = _PartEmitter(by_reference)
    document = emitter.generate_inner({key: schema[key] for key in schema if key != "ref"})
    plain: Json = to_jsonable_python({"$defs": emitter.definitions, **document}, fallback=repr)
    return plain


def hooks(schema: Core) -> list[Any]:
    metadata = schema.get("metadata") or {}
    return [hook for key in HOOK_KEYS for hook in metadata.get(key, ())]


def is_hidden(schema: Core) -> bool:
    """Whether `SkipJsonSchema` keeps a field from the model's sight."""
    marker: Any = SkipJsonSchema
    if any(isinstance(getattr(hook, "__self__", None), marker) for hook in hooks(schema)):
        return True
    return schema["type"] == "default" and is_hidden(schema["schema"])
