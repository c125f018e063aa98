"""`json_schema`: a constraint from a JSON Schema document."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from llamarail._compiled import Compiled
from llamarail._errors import ConstraintError, OutputError, warn
from llamarail._frontends.envelopes import TEXT, as_data, find_schema
from llamarail._grammar.limits import bounded_work, check_source
from llamarail._grounding.tracing import placed_quotes
from llamarail._packages import naming_missing_packages
from llamarail._schema.compiler import CompiledSchema, compile_schema
from llamarail._schema.dialects import standardize
from llamarail._schema.instances import with_leaves
from llamarail._schema.mistakes import has_keyword, refuse_field_map

DEFAULTS: dict[str, Any] = {"whitespace": "spaced", "extra_keys": False, "key_order": "declared"}
_WARNINGS_SHOWN = 5


def from_json_schema(schema: Any, *, strict: bool = True, **options: Any) -> Compiled[Any]:
    with bounded_work():
        text = as_text(schema)
        # Reading the text back takes a private copy, which the caller cannot change.
        document = _read_json(text)
        if (inner := find_schema(document)) is TEXT:
            raise ConstraintError("type at # names 'text', a response format that has no schema")
        document = document if inner is None else inner
        mistakes = standardize(document)
        refuse_field_map(document)
    compiled = compile_schema(document, strict=strict, **DEFAULTS | options)
    warn_of([*mistakes, *compiled.unwritable])
    rebuild = partial(from_json_schema, text, strict=strict, **options)
    convert = partial(read_value, document, compiled)
    return json_constraint(compiled, lambda: document, convert, rebuild)


def json_constraint(
    schema: CompiledSchema,
    document: Callable[[], Any],
    convert: Callable[[str], Any],
    rebuild: Callable[[], Compiled[Any]],
) -> Compiled[Any]:
    return Compiled(
        schema.grammar,
        convert,
        lambda: describe_schema(document()),
        rebuild,
        schema,
        document,
        is_all_text=not schema.may_quote,
    )


def read_value(document: Any, compiled: CompiledSchema, text: str) -> Any:
    """The data in a text that matches, once it has passed the keywords that were relaxed."""
    try:
        if compiled.relaxed:
            check_keywords(document, text)
        with placed_quotes(text, compiled, lambda: document) as quotes:
            return with_leaves(json.loads(text), quotes.items())
    except RecursionError:
        raise OutputError("the value is nested too deeply for Python to read", text) from None


def check_keywords(document: Any, text: str) -> None:
    with naming_missing_packages():
        from llamarail._schema.checker import check_relaxed

    check_relaxed(document, text)


def warn_of(mistakes: list[str]) -> None:
    """Give one warning for them all."""
    if mistakes:
        shown, hidden = mistakes[:_WARNINGS_SHOWN], mistakes[_WARNINGS_SHOWN:]
        warn("; ".join([*shown, f"and {len(hidden)} more"] if hidden else shown))


def describe_schema(document: Any) -> str:
    schema = json.dumps(document, ensure_ascii=False)
    return f"Answer with only JSON that matches this schema:\n{schema}"


def as_text(schema: Any) -> str:
    """A schema or an envelope as JSON text."""
    # A client's object is taken, but not an instance of the user's own model.
    data = as_data(schema)
    if data is not schema and (has_keyword(data) or find_schema(data) is not None):
        schema = data
    if not isinstance(schema, (dict, bool, str, Mapping)):
        hint = "; for a Python type, use `typed`" if isinstance(schema, type) else ""
        raise TypeError(
            f"the schema must be a dict or JSON text, not {type(schema).__name__}{hint}"
        )
    try:
        source = schema if isinstance(schema, str) else json.dumps(schema, default=_as_dict)
    except (TypeError, ValueError) as error:
        raise ConstraintError(f"the schema is not JSON data: {error}") from None
    check_source(source)
    return source


def _as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value := as_data(value), Mapping):
        raise TypeError(f"it holds {value!r:.40}, a {type(value).__name__}")
    return dict(value)


def _read_json(source: str) -> Any:
    try:
        return json.loads(source.removeprefix("\ufeff"))
    except ValueError as error:
        raise ConstraintError(f"the schema is not valid JSON: {error}") from None
