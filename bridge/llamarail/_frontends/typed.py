"""`typed`: a constraint from any type that Pydantic accepts."""

import warnings
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, TypeVar, overload

from pydantic import TypeAdapter, ValidationError

from llamarail._constraint import Constraint, Definition, validation_context
from llamarail._errors import ConstraintError, LlamarailWarning, OutputError
from llamarail._frontends.schema import describe_schema
from llamarail._pydantic.compiler import compile_core_schema
from llamarail._pydantic.descriptions import emitted_schema
from llamarail._pydantic.quotes import restore_quotes
from llamarail._schema.spelling import KeyOrder, Whitespace

T = TypeVar("T")


@overload
def typed(
    annotation: type[T],
    *,
    whitespace: Whitespace = ...,
    extra_keys: bool = ...,
    strict: bool = ...,
    source: str | None = ...,
    key_order: KeyOrder = ...,
) -> Constraint[T]: ...


@overload
def typed(
    annotation: Any,
    *,
    whitespace: Whitespace = ...,
    extra_keys: bool = ...,
    strict: bool = ...,
    source: str | None = ...,
    key_order: KeyOrder = ...,
) -> Constraint[Any]: ...


def typed(
    annotation: Any,
    *,
    whitespace: Whitespace = "spaced",
    extra_keys: bool = False,
    strict: bool = True,
    source: str | None = None,
    key_order: KeyOrder = "declared",
) -> Constraint[Any]:
    """The JSON texts that Pydantic accepts for a type. `parse` returns a value of that type.

    Keywords that the type adds to its JSON Schema, as with `json_schema_extra`, are enforced too,
    or else named in a warning.

    `extra_keys` lets a model that ignores unknown keys have some. With `strict=False`, what cannot
    be enforced is checked on the finished value instead of being refused, as custom validators are.
    `key_order="any"` lets keys come in any order, except in the exports.
    `source` is the text that each `Quote` is copied from.
    """
    name = annotation.__name__ if isinstance(annotation, type) else "value"
    adapter = _adapter(annotation)
    compiled, unenforced = compile_core_schema(
        adapter.core_schema,
        name,
        whitespace=whitespace,
        extra_keys=extra_keys,
        strict=strict,
        key_order=key_order,
    )
    for keyword, reason in unenforced.items():
        message = f"{keyword} is declared but not enforced: {reason}"
        warnings.warn(message, LlamarailWarning, stacklevel=2)

    def convert(text: str) -> Any:
        try:
            value = adapter.validate_json(text, context=validation_context.get())
        except ValidationError as error:
            raise OutputError(str(error), text) from error
        except Exception as error:  # Pydantic wraps only a validator's ValueError or assertion.
            raise OutputError(f"a validator of {name} raised {error!r}", text) from error
        return restore_quotes(value, adapter.core_schema)

    @cache
    def describe() -> str:
        return describe_schema(emitted_schema(adapter.core_schema))

    rebuild = partial(
        typed,
        annotation,
        whitespace=whitespace,
        extra_keys=extra_keys,
        strict=strict,
        key_order=key_order,
    )
    document = cache(partial(emitted_schema, adapter.core_schema))
    definition = Definition(
        compiled.grammar,
        convert,
        describe,
        rebuild,
        compiled,
        document,
        is_all_text=not compiled.may_quote,
    )
    return Constraint(definition)._with_source(source)


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    if isinstance(annotation, Mapping):
        raise TypeError("typed takes a type, not a dict; for a JSON Schema, use `json_schema`")
    try:
        adapter = TypeAdapter(annotation)
        adapter.rebuild()  # This finishes a deferred type, or names what is still undefined.
    except Exception as error:  # Besides its own errors, Pydantic lets those of any hook through.
        raise ConstraintError(f"Pydantic cannot handle {annotation!r:.80}: {error}") from error
    return adapter
