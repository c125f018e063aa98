"""Checks a finished value for the keywords that `strict=False` relaxed.

`jsonschema` does the work, taught to read patterns, formats and mixed drafts as the compiler does.
A schema may come from a stranger, and both backtracking and `$ref` can take exponential time, so a
check has a deadline.
"""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from decimal import Decimal
from functools import cache, lru_cache
from re import _parser
from typing import Any

import regex
from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
from referencing import Registry

from llamarail._errors import ConstraintError, OutputError
from llamarail._grammar.limits import bounded_work
from llamarail._schema.formats import string_format
from llamarail._schema.languages import pattern_language

_Errors = Iterator[ValidationError]

# A check gets this long, and as long again for each 100,000 characters of the value.
SECONDS = 3
_MOST_UNROLLED = 200_000
_deadline: ContextVar[float] = ContextVar("deadline")

# Where ECMA-262 and Python's `re` spell the same thing differently. Other escapes and
# character classes are matched only so that a `$` inside them is left alone. To `regex`, a
# brace that starts no count may ask for a fuzzy match.
_RESPELLINGS = re.compile(
    r"\\k<(\w+)>|\\.|\[(?:\\.|[^\]])*\]|\(\?<(?=\w)|\$|\{(?![\d,]+\})", re.DOTALL
)


def check_relaxed(document: Any, text: str) -> None:
    """Raise `OutputError` unless the JSON text is valid. It never uses the network."""
    # Decimals keep `multipleOf` exact.
    schema, value = (
        json.loads(part, parse_float=_decimal) for part in (json.dumps(document), text)
    )
    draft = validators.validator_for(schema, default=Draft202012Validator)
    schema.pop("$schema", None)  # A `$ref` to it would switch back to the stock validator.
    _deadline.set(time.monotonic() + SECONDS * (1 + len(text) / 100_000))
    try:
        error = next(_extended(draft)(schema, registry=Registry()).iter_errors(value), None)
    except TimeoutError:
        raise OutputError("the relaxed keywords take too long to check", text) from None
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
        "unevaluatedProperties": _unevaluated_properties,
        "items": _items,
        "minimum": _bound("minimum", "exclusiveMinimum"),
        "maximum": _bound("maximum", "exclusiveMaximum"),
        "exclusiveMinimum": _bound("exclusiveMinimum", "exclusiveMinimum"),
        "exclusiveMaximum": _bound("exclusiveMaximum", "exclusiveMaximum"),
    }
    timed = {name: _in_time(check) for name, check in keywords.items()}
    return validators.extend(draft, timed)  # type: ignore[no-untyped-call]


def _in_time(check: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        _seconds_left()
        return check(*arguments)

    return timed


def _seconds_left() -> float:
    if (left := _deadline.get() - time.monotonic()) <= 0:
        raise TimeoutError
    return left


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


def _unevaluated_properties(validator: Any, inner: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict):
        others = {key: part for key, part in schema.items() if key != "unevaluatedProperties"}
        evaluated = _evaluated_names(validator, value, others)
        for name in (name for name in value if name not in evaluated):
            yield from validator.descend(value[name], inner, path=name)


def _evaluated_names(validator: Any, value: dict[str, Any], schema: Any) -> set[str]:
    """The keys that a schema has a rule for, itself or in a subschema that the value fits."""
    _seconds_left()
    if not isinstance(schema, dict):
        return set()
    if schema.keys() & {"additionalProperties", "unevaluatedProperties"}:
        return set(value)

    def fits(part: Any) -> bool:
        return next(validator.descend(value, part), None) is None

    names: set[str] = value.keys() & schema.get("properties", {})
    for pattern in schema.get("patternProperties", ()):
        names.update(filter(_searcher(pattern), value))
    parts = [part for keyword in ("allOf", "anyOf", "oneOf") for part in schema.get(keyword, ())]
    parts += [part for name, part in schema.get("dependentSchemas", {}).items() if name in value]
    if "if" in schema:
        parts += [schema["if"], schema.get("then" if fits(schema["if"]) else "else", True)]
    for part in filter(fits, parts):
        names |= _evaluated_names(validator, value, part)
    for keyword in schema.keys() & {"$ref", "$dynamicRef"}:
        target = validator._resolver.lookup(schema[keyword])
        there = validator.evolve(schema=target.contents, _resolver=target.resolver)
        names |= _evaluated_names(there, value, target.contents)
    return names


def _items(validator: Any, items: Any, value: Any, schema: Any) -> Any:
    draft = Draft7Validator if isinstance(items, list) else Draft202012Validator
    return draft.VALIDATORS["items"](validator, items, value, schema)


def _bound(keyword: str, exclusive: str) -> Callable[..., Any]:
    """Checks a bound. In draft 4 the `exclusive` keyword is a flag on the inclusive one."""

    def check(validator: Any, bound: Any, value: Any, schema: Any) -> _Errors:
        meant = exclusive if schema.get(exclusive) is True else keyword
        if not isinstance(bound, bool):
            yield from Draft7Validator.VALIDATORS[meant](validator, bound, value, schema)

    return check


@lru_cache(maxsize=256)
def _searcher(pattern: str) -> Callable[[str], object]:
    try:
        with bounded_work():
            return pattern_language(pattern).contains
    except ConstraintError:
        respelled = _RESPELLINGS.sub(_respell, pattern)
    # `re` cannot be interrupted, and `regex` can, but it writes out each repeat's minimum.
    if _unrolled_size(_parser.parse(respelled)) > _MOST_UNROLLED:
        raise ValueError(f"the counts in {pattern!r:.80} are too large")
    compiled = regex.compile(respelled, regex.ASCII)
    return lambda text: compiled.search(text, concurrent=True, timeout=_seconds_left())


def _unrolled_size(node: Any) -> int:
    match node:
        case (operator, (int(least), _, body)) if str(operator).endswith("REPEAT"):
            return (least + 1) * _unrolled_size(body)
        case list() | tuple() | _parser.SubPattern():
            return sum(map(_unrolled_size, node))
    return 1


def _respell(found: re.Match[str]) -> str:
    spellings = {"$": r"\Z", "(?<": "(?P<", "{": r"\{"}
    return f"(?P={found[1]})" if found[1] else spellings.get(found[0], found[0])


def _decimal(spelling: str) -> Decimal | int:
    value = Decimal(spelling)
    return int(value) if value == value.to_integral_value() else value
