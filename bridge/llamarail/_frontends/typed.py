"""`typed`: a constraint from any type that Pydantic accepts."""

from functools import partial
from typing import Any, TypeVar, overload

from pydantic import TypeAdapter, ValidationError

from llamarail._constraint import Constraint, Definition
from llamarail._errors import OutputError
from llamarail._frontends.schema import describe_schema
from llamarail._schema.compiler import compile_schema
from llamarail._schema.spelling import Whitespace

T = TypeVar("T")


@overload
def typed(
    annotation: type[T],
    *,
    whitespace: Whitespace = ...,
    extra_keys: bool = ...,
    strict: bool = ...,
) -> Constraint[T]: ...


@overload
def typed(
    annotation: Any, *, whitespace: Whitespace = ..., extra_keys: bool = ..., strict: bool = ...
) -> Constraint[Any]: ...


def typed(
    annotation: Any,
    *,
    whitespace: Whitespace = "spaced",
    extra_keys: bool = False,
    strict: bool = True,
) -> Constraint[Any]:
    """The JSON texts that Pydantic accepts for a type. `parse` returns an instance of it."""
    adapter = TypeAdapter(annotation)
    document = adapter.json_schema()
    compiled = compile_schema(document, whitespace=whitespace, extra_keys=extra_keys, strict=strict)

    def convert(text: str) -> Any:
        try:
            return adapter.validate_json(text)
        except ValidationError as error:
            raise OutputError(str(error), text) from error

    rebuild = partial(
        typed, annotation, whitespace=whitespace, extra_keys=extra_keys, strict=strict
    )
    return Constraint(
        Definition(compiled.grammar, convert, partial(describe_schema, document), rebuild, compiled)
    )
