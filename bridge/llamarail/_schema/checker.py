"""Checks a finished value for the keywords that `strict=False` relaxed.

`jsonschema` does the work, taught to read patterns, formats and mixed drafts as the compiler does.
"""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
from referencing import Registry

from llamarail._errors import ConstraintError, OutputError
from llamarail._grammar.limits import bounded_work
from llamarail._schema.formats import string_format
from llamarail._schema.languages import pattern_language

_Errors = Iterator[ValidationError]

# Where ECMA-262 and Python's `re` spell the same thing differently. Other escapes and
# character classes are matched only so that a `$` inside them is left alone.
_RESPELLINGS = re.compile(r"\\k<(\w+)>|\\.|\[(?:\\.|[^\]])*\]|\(\?<(?=\w)|\$", re.DOTALL)


def check_relaxed(document: Any, text: str) -> None:
    """Raise `OutputError` unless the JSON text is valid. It never uses the network."""
    # Decimals keep `multipleOf` exact.
    schema, value = (
        json.loads(part, parse_float=_decimal) for part in (json.dumps(document), text)
    )
    draft = validators.validator_for(schema, default=Draft202012Validator)
    schema.pop("$schema", None)  # A `$ref` to it would switch back to the stock validator.
    try:
        error = next(_extended(draft)(schema, registry=Registry()).iter_errors(value), None)
    except Exception as failure:  # Such as a pattern that Python's `re` cannot read either.
        message = f"the relaxed keywords could not be checked: {failure}"
        raise OutputError(message, text) from failure
    if error:
        message = f"the value breaks {error.validator} at {error.json_path}: {error.message}"
        raise OutputError(message, text)


@cache
def _extended(draft: Any) -> Any:
    keywords = {**Draft7Validator.VALIDATORS, **Draft202012Validator.VALIDATORS}
    keywords |= {
        "format": _format,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "items": _items,
        "minimum": _bound("minimum", "exclusiveMinimum"),
        "maximum": _bound("maximum", "exclusiveMaximum"),
        "exclusiveMinimum": _unless_flag("exclusiveMinimum"),
        "exclusiveMaximum": _unless_flag("exclusiveMaximum"),
    }
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _format(validator: Any, name: Any, value: Any, schema: Any) -> _Errors:
    language = string_format(name) if isinstance(name, str) else None
    if language and isinstance(value, str) and language.contains(value) is False:
        yield ValidationError(f"{value!r} is no {name}")


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> _Errors:
    if isinstance(value, str) and not _searcher(pattern)(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> _Errors:
    for name in value if isinstance(value, dict) else ():
        for pattern, inner in patterns.items():
            if _searcher(pattern)(name):
                yield from validator.descend(value[name], inner, path=name)


def _additional_properties(validator: Any, inner: Any, value: Any, schema: Any) -> _Errors:
    searchers = [_searcher(pattern) for pattern in schema.get("patternProperties", ())]
    for name in value if isinstance(value, dict) else ():
        if name not in schema.get("properties", ()) and not any(found(name) for found in searchers):
            yield from validator.descend(value[name], inner, path=name)


def _items(validator: Any, items: Any, value: Any, schema: Any) -> Any:
    draft = Draft7Validator if isinstance(items, list) else Draft202012Validator
    return draft.VALIDATORS["items"](validator, items, value, schema)


def _bound(inclusive: str, exclusive: str) -> Callable[..., Any]:
    """Checks `minimum` or `maximum`, which draft 4 makes exclusive with a boolean beside it."""

    def check(validator: Any, bound: Any, value: Any, schema: Any) -> Any:
        keyword = exclusive if schema.get(exclusive) is True else inclusive
        return Draft7Validator.VALIDATORS[keyword](validator, bound, value, schema)

    return check


def _unless_flag(keyword: str) -> Callable[..., Any]:
    """Checks an exclusive bound. Draft 4's boolean form is left to `_bound`."""

    def check(validator: Any, bound: Any, value: Any, schema: Any) -> Any:
        if isinstance(bound, bool):
            return ()
        return Draft7Validator.VALIDATORS[keyword](validator, bound, value, schema)

    return check


@lru_cache(maxsize=256)
def _searcher(pattern: str) -> Callable[[str], object]:
    try:
        with bounded_work():
            return pattern_language(pattern).contains
    except ConstraintError:
        return re.compile(_RESPELLINGS.sub(_respell, pattern), re.ASCII).search


def _respell(found: re.Match[str]) -> str:
    return f"(?P={found[1]})" if found[1] else {"$": r"\Z", "(?<": "(?P<"}.get(found[0], found[0])


def _decimal(spelling: str) -> Decimal | int:
    value = Decimal(spelling)
    return int(value) if value == value.to_integral_value() else value
