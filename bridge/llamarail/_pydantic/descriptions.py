"""Pydantic's own JSON Schema: for the prompt, and for what a type declares of itself."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, SkipJsonSchema
from pydantic_core import to_jsonable_python

from llamarail._pydantic.sites import Core
from llamarail._schema.subschemas import Json

# Where a core schema's metadata holds `__get_pydantic_json_schema__` methods.
HOOK_KEYS = ("pydantic_js_functions", "pydantic_js_annotation_functions")


class _Tolerant(GenerateJsonSchema):
    """A part that has no JSON Schema is no reason to describe nothing."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}


class PartEmitter(_Tolerant):
    """Emits one part of a type. A named type inside it is a reference until its body is needed."""

    def __init__(self, schema: Core, by_reference: Mapping[str, Core]) -> None:
        super().__init__()
        self._by_reference = dict(by_reference)
        self._started: set[str] = set()
        self._part = self.generate_inner({key: schema[key] for key in schema if key != "ref"})

    def document(self) -> Json:
        """The part as plain data, with the definitions that have been emitted."""
        plain: Json = to_jsonable_python({**self._part, "$defs": self.definitions}, fallback=repr)
        return plain

    def complete(self) -> None:
        """Emit every definition that the part leads to."""
        while waiting := [each for each in self.json_to_defs_refs if each not in self._started]:
            for reference in waiting:
                self.get_schema_from_definitions(reference)

    def generate_inner(self, schema: Any) -> Json:
        if "ref" in schema:
            self._by_reference.setdefault(schema["ref"], schema)
            return self.get_cache_defs_ref_schema(schema["ref"])[1]
        # A hook edits in place, and must not reach a dict that belongs to the user's type.
        return deepcopy(super().generate_inner(schema))

    def get_schema_from_definitions(self, json_ref: Any) -> Json | None:
        if json_ref in self.json_to_defs_refs and json_ref not in self._started:
            self._started.add(json_ref)
            reference, _ = self.defs_to_core_refs[self.json_to_defs_refs[json_ref]]
            if reference in self._by_reference:
                super().generate_inner(self._by_reference[reference])
        return super().get_schema_from_definitions(json_ref)

    def handle_ref_overrides(self, json_schema: Json) -> Json:
        """Pydantic only tidies here, for which it would need every field's definition."""
        return json_schema


class _ForTheModel(_Tolerant):
    def decimal_schema(self, schema: Any) -> Json:
        """Pydantic says "a number or a string", and a model then writes words in that string."""
        emitted = super().decimal_schema(schema)
        number: Json = emitted.get("anyOf", [emitted])[0]
        return number


def emitted_schema(schema: Any, *, is_shown: bool = True) -> Json:
    """One that is not shown to the model can judge a value."""
    return (_ForTheModel if is_shown else _Tolerant)().generate(schema)


def hooks(schema: Core) -> list[Any]:
    metadata = schema.get("metadata") or {}
    return [hook for key in HOOK_KEYS for hook in metadata.get(key, ())]


def is_hidden(schema: Core) -> bool:
    """Whether `SkipJsonSchema` keeps a field from the model's sight."""
    marker: Any = SkipJsonSchema
    if any(isinstance(getattr(hook, "__self__", None), marker) for hook in hooks(schema)):
        return True
    return schema["type"] == "default" and is_hidden(schema["schema"])
