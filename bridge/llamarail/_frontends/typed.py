"""`typed`: a constraint from any type that Pydantic accepts."""

import json
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from llamarail._compiled import Compiled, validation_context
from llamarail._errors import ConstraintError, OutputError
from llamarail._frontends.schema import DEFAULTS, check_keywords, json_constraint
from llamarail._grounding.tracing import placed_quotes
from llamarail._pydantic.compiler import compile_core_schema
from llamarail._pydantic.descriptions import emitted_schema
from llamarail._pydantic.moments import depends_on_the_clock
from llamarail._pydantic.quotes import restore_quotes
from llamarail._pydantic.sites import parts_of
from llamarail._schema.instances import with_exact_decimals


def from_type(annotation: Any, *, strict: bool = True, **options: Any) -> Compiled[Any]:
    return _compiled(annotation, _adapter(annotation), strict, **options)


class _Version(NamedTuple):
    """A type as it was when it was compiled."""

    core_schema: Any
    emitted: str
    constraint: Compiled[Any]


def current_typed(annotation: Any, *, strict: bool = True) -> Compiled[Any]:
    """`typed`, which gives the same constraint again for as long as the type's schema is the same.

    A hook can give another JSON Schema for the same core schema, as one that lists a customer's own
    values does, so both are compared. A type that depends on the clock is compiled each time.
    """
    adapter = _adapter(annotation)
    try:
        latest = _latest_version(annotation, strict)
        emitted = json.dumps(emitted_schema(adapter.core_schema), default=repr)
        for version in latest:
            if (version.emitted, version.core_schema) == (emitted, adapter.core_schema):
                return version.constraint
    except Exception:  # The annotation has no hash, or a hook fails, which compiling reports.
        return _compiled(annotation, adapter, strict)
    constraint = _compiled(annotation, adapter, strict)
    assert constraint.document
    # The schema may have changed while it was compiled.
    is_same = emitted == json.dumps(constraint.document(), default=repr)
    if is_same and not depends_on_the_clock(adapter.core_schema):
        latest[:] = [_Version(adapter.core_schema, emitted, constraint)]
    return constraint


@lru_cache(maxsize=256)
def _latest_version(annotation: Any, strict: bool) -> list[_Version]:
    """A place for the latest version of a type."""
    return []


def _compiled(
    annotation: Any, adapter: TypeAdapter[Any], strict: bool, **options: Any
) -> Compiled[Any]:
    name = annotation.__name__ if isinstance(annotation, type) else "value"
    compiled, needs_check = compile_core_schema(
        adapter.core_schema, name, strict=strict, **DEFAULTS | options
    )
    document = cache(partial(emitted_schema, adapter.core_schema))
    # These would take a string for something else than the number that it spells.
    kinds = ("union", "function-before", "function-wrap", "function-plain")
    keeps_zeros = not any(it.get("type") in kinds for it in parts_of(adapter.core_schema))

    def convert(text: str) -> Any:
        try:
            exact = with_exact_decimals(text, compiled.root, keeps_zeros=keeps_zeros)
        except ValueError as error:
            raise OutputError(str(error), text) from error
        with placed_quotes(text, compiled, document):
            try:
                value = adapter.validate_json(exact, context=validation_context.get())
            except ValidationError as error:
                raise OutputError(str(error), text) from error
            except Exception as error:  # Pydantic wraps only a validator's ValueError or assertion.
                raise OutputError(f"a validator of {name} raised {error!r}", text) from error
            if needs_check:
                check_keywords(emitted_schema(adapter.core_schema, is_shown=False), text)
            return restore_quotes(value, adapter.core_schema)

    rebuild = partial(from_type, annotation, strict=strict, **options)
    return json_constraint(compiled, document, convert, rebuild)


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    if isinstance(annotation, Mapping):
        raise TypeError("typed takes a type, not a dict; for a JSON Schema, use `json_schema`")
    try:
        adapter = TypeAdapter(annotation)
        adapter.rebuild()  # This finishes a deferred type, or names what is still undefined.
    except Exception as error:  # Besides its own errors, Pydantic lets those of any hook through.
        raise ConstraintError(f"Pydantic cannot handle {annotation!r:.80}: {error}") from error
    return adapter
