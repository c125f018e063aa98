"""`json_schema`: a constraint from a JSON Schema document."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from llamarail._constraint import Constraint, Definition
from llamarail._errors import ConstraintError, OutputError
from llamarail._grammar.limits import bounded_work, check_source
from llamarail._schema.compiler import compile_schema
from llamarail._schema.envelopes import unwrap
from llamarail._schema.spelling import Whitespace


def json_schema(
    schema: Mapping[str, Any] | bool | str,
    *,
    whitespace: Whitespace = "spaced",
    extra_keys: bool = False,
    strict: bool = True,
) -> Constraint[Any]:
    """The JSON texts that satisfy a schema, given as a dict or as JSON text.

    The schema may stand inside an OpenAI `response_format` or tool definition. `extra_keys` lets
    objects have keys that they do not declare. With `strict=False`, a keyword that cannot be
    enforced is checked on the finished value instead of being refused.
    """
    with bounded_work():
        source = _as_text(schema)
        # Reading the text back takes a private copy, which the caller cannot change.
        document = unwrap(_read_json(source))
    compiled = compile_schema(document, whitespace=whitespace, extra_keys=extra_keys, strict=strict)

    def convert(text: str) -> Any:
        try:
            if compiled.relaxed:
                from llamarail._schema.checker import check_relaxed

                check_relaxed(document, text)
            return json.loads(text)
        except RecursionError:
            raise OutputError("the value is nested too deeply for Python to read", text) from None

    rebuild = partial(
        json_schema, source, whitespace=whitespace, extra_keys=extra_keys, strict=strict
    )
    return Constraint(
        Definition(compiled.grammar, convert, partial(describe_schema, document), rebuild, compiled)
    )


def describe_schema(document: Any) -> str:
    """The words that tell a model which JSON to write."""
    schema = json.dumps(document, ensure_ascii=False)
    return f"Answer with only JSON that matches this schema:\n{schema}"


def _as_text(schema: Any) -> str:
    if not isinstance(schema, (dict, bool, str, Mapping)):
        hint = "; for a Python type, use `typed`" if isinstance(schema, type) else ""
        raise TypeError(
            f"the schema must be a dict or JSON text, not {type(schema).__name__}{hint}"
        )
    try:
        source = schema if isinstance(schema, str) else _ENCODER.encode(schema)
    except (TypeError, ValueError) as error:
        raise ConstraintError(f"the schema is not JSON data: {error}") from None
    check_source(source)
    return source


def _as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"it holds {value!r:.40}, a {type(value).__name__}")
    return dict(value)


_ENCODER = json.JSONEncoder(default=_as_dict)


def _read_json(source: str) -> Any:
    try:
        return json.loads(source.removeprefix("\ufeff"))
    except ValueError as error:
        raise ConstraintError(f"the schema is not valid JSON: {error}") from None
