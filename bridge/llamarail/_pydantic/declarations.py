"""What a user adds to a type's JSON Schema, through `json_schema_extra` or a hook.

Either can be a function that edits the schema, so it is emitted with and without them, and what
differs is the user's. Pydantic's own keywords are left out: they are less exact than its validator.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from pydantic import WithJsonSchema
from pydantic_core import PydanticOmit

from llamarail._pydantic.descriptions import HOOK_KEYS, PartEmitter, hooks
from llamarail._pydantic.differences import Difference, differences
from llamarail._pydantic.sites import Core, Json
from llamarail._schema.dialects import standardize
from llamarail._schema.reader import KEYWORDS

FIELD_KINDS = ("model-field", "dataclass-field", "typed-dict-field")
# These share one JSON Schema with what they wrap, so an outer keyword replaces an inner one.
_WRAPPERS = {*FIELD_KINDS, "default", "function-before", "function-after", "function-wrap"}
_EXTRA_KEY = "pydantic_js_extra"


def may_declare(schema: Core) -> bool:
    """Whether there is a function to run, or a dict that holds more than annotations."""
    extras = [*_field_extras(schema), *_class_extras(schema)]
    return has_user_hook(schema) or any(
        not isinstance(extra, Mapping) or not KEYWORDS.isdisjoint(extra) for extra in extras
    )


def has_user_hook(schema: Core) -> bool:
    return any(_is_users(hook) for layer in _layers(schema) for hook in hooks(layer))


def without_declarations(schema: Core) -> Core:
    """A copy without the user's hooks and extras. A class keeps those of its config."""
    metadata = dict(schema.get("metadata") or {})
    metadata.pop(_EXTRA_KEY, None)
    for key in HOOK_KEYS:
        metadata[key] = [hook for hook in metadata.get(key, ()) if not _is_users(hook)]
    inner = {"schema": without_declarations(schema["schema"])} if _is_wrapper(schema) else {}
    return {**schema, **inner, "metadata": metadata}


def declared(schema: Core, by_reference: Mapping[str, Core]) -> tuple[list[Difference], Json]:
    """The user's keywords, and the `$defs` that they may refer to. It runs the user's functions."""
    plain = without_declarations(schema)
    if _class_extras(schema):
        plain = {**plain, "cls": _without_extras(schema["cls"])}
    try:
        without, whole = PartEmitter(plain, by_reference), PartEmitter(schema, by_reference)
    except PydanticOmit:
        return [], {}

    def compare() -> list[Difference]:
        # What the user spells out counts even where Pydantic would have said the same.
        restated = _spelled_out(schema)
        before = {key: value for key, value in without.document().items() if key not in restated}
        return list(differences(_standardized(before), _standardized(whole.document())))

    # Definitions can be most of a large type, so they are emitted only if the user touched one.
    found = compare()
    if without.definitions == whole.definitions and not any(
        each.may_have_reference for each in found
    ):
        return found, {}
    without.complete()
    whole.complete()
    return compare(), _standardized(whole.document())["$defs"]


def _standardized(document: Json) -> Json:
    document = deepcopy(document)
    standardize(document)
    return document


def _is_wrapper(schema: Core) -> bool:
    return schema["type"] in _WRAPPERS and "ref" not in schema["schema"]


def _layers(schema: Core) -> Iterator[Core]:
    yield schema
    if _is_wrapper(schema):
        yield from _layers(schema["schema"])


def _is_users(hook: Any) -> bool:
    """Whether a hook is the user's, or one of the two in Pydantic that emit what the user wrote.

    `WithJsonSchema` emits the user's schema, and `SkipValidation` that of the annotated type.
    """
    if not (getattr(hook, "__module__", None) or "").startswith("pydantic."):
        return True
    return hook.__qualname__.partition(".")[0] in ("WithJsonSchema", "SkipValidation")


def _field_extras(schema: Core) -> list[Any]:
    extras = ((layer.get("metadata") or {}).get(_EXTRA_KEY) for layer in _layers(schema))
    return list(filter(None, extras))


def _class_extras(schema: Core) -> list[Any]:
    if schema["type"] not in ("model", "dataclass", "typed-dict"):
        return []
    extras = [_config(schema.get("cls")).get("json_schema_extra")]
    if schema.get("root_model"):
        extras.append(schema["cls"].model_fields["root"].json_schema_extra)
    return list(filter(None, extras))


def _config(cls: Any) -> Core:
    return getattr(cls, "__pydantic_config__", None) or getattr(cls, "model_config", {})


def _without_extras(cls: type) -> type:
    """Pydantic reads a config's extras from the class itself, so this one stands in for it."""
    config = {**_config(cls), "json_schema_extra": None}
    return type(cls.__name__, (), {"model_config": config, "__pydantic_config__": config})


def _spelled_out(schema: Core) -> set[str]:
    """The keywords that the user gives in a dict, as opposed to through a function."""
    owners = (getattr(hook, "__self__", None) for layer in _layers(schema) for hook in hooks(layer))
    replacements = [
        owner.json_schema
        for owner in owners
        if isinstance(owner, WithJsonSchema) and owner.mode != "serialization"
    ]
    sources = [*_field_extras(schema), *_class_extras(schema), *replacements]
    return {key for source in sources if isinstance(source, Mapping) for key in source} & KEYWORDS
