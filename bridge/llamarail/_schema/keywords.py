"""Reads the keywords that limit one JSON type into that type's shape."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from math import isfinite
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._schema import algebra, scalars
from llamarail._schema.algebra import both, opposite
from llamarail._schema.evaluated import ALL, evaluated
from llamarail._schema.formats import INTEGER_FORMATS, string_format
from llamarail._schema.quotes import UNQUOTABLE, is_quoted
from llamarail._schema.references import Place
from llamarail._schema.shapes import (
    ANY_ARRAY,
    ANY_NUMBER,
    ANY_OBJECT,
    ANY_STRING,
    ANYTHING,
    EVERY_SHAPE,
    NEVER,
    Array,
    Boolean,
    Bound,
    Contains,
    Form,
    KeyRule,
    Null,
    Number,
    Object,
    Rational,
    Schema,
    Shape,
    String,
    Unenforced,
    exact,
)
from llamarail._schema.visitors import SubschemaReader

_NUMBER = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "format"}
    | {"x-quote"}
)
_STRING = frozenset({"minLength", "maxLength", "pattern", "format", "x-quote"})
_ARRAY = frozenset(
    {"items", "prefixItems", "minItems", "maxItems", "contains", "uniqueItems", "unevaluatedItems"}
)
_OBJECT = frozenset(
    {"properties", "required", "additionalProperties", "patternProperties", "propertyNames"}
    | {"minProperties", "maxProperties", "unevaluatedProperties"}
)
TYPE_KEYWORDS = _NUMBER | _STRING | _ARRAY | _OBJECT | {"type"}
_UNTRACKED = "what the keywords beside it evaluate depends on the value"

_ANY_INTEGER = Number(integer=True)
_ALL_TYPES = ("object", "array", "string", "number", "boolean", "null")


def read_types(reader: SubschemaReader, place: Place) -> Form:
    """The shapes that `type` and the keywords of each type allow."""
    if TYPE_KEYWORDS.isdisjoint(place.content):
        return EVERY_SHAPE
    names = place.content.get("type", _ALL_TYPES)
    shapes = []
    for name in names if isinstance(names, list | tuple) else (names,):
        if not isinstance(name, str) or name not in _READERS:
            raise place.error("type", f"names {name!r}, which is not a JSON type")
        keywords, unlimited, read = _READERS[name]
        shape = unlimited
        if not keywords.isdisjoint(place.content):
            shape = read(reader, place, unlimited)
        if shape is not None:
            shapes.append(shape)
    if place.content.get("x-quote") and shapes and not any(map(is_quoted, shapes)):
        raise place.error("x-quote", UNQUOTABLE)
    return tuple(shapes)


def read_constants(values: list[Any]) -> Form:
    """The shapes of an `enum`."""
    strings = tuple(dict.fromkeys(str.__str__(value) for value in values if isinstance(value, str)))
    shapes: list[Shape] = [String(values=strings)] if strings else []
    others = [value for value in values if not isinstance(value, str)]
    if numbers := tuple(value for value in others if _is_number(value)):
        shapes.append(Number(values=numbers))
    if booleans := tuple(dict.fromkeys(value for value in others if isinstance(value, bool))):
        shapes.append(Boolean(booleans))
    if None in others:
        shapes.append(Null())
    for value in others:
        if isinstance(value, list | tuple):
            shapes.append(Array(tuple(map(constant, value)), NEVER, len(value), len(value)))
        elif isinstance(value, dict):
            members = {name: constant(member) for name, member in value.items()}
            shapes.append(Object(members, members, members, (KeyRule(ANYTHING, NEVER),)))
    return tuple(shapes)


def read_names(place: Place, keyword: str, names: Any) -> dict[str, None]:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise place.error(keyword, "must be a list of property names")
    return dict.fromkeys(names)


def read_map(place: Place, keyword: str) -> dict[str, Any]:
    members = place.content.get(keyword, {})
    if not isinstance(members, dict) or not all(isinstance(name, str) for name in members):
        raise place.error(keyword, "must be an object")
    return members


def constant(value: Any) -> Schema:
    return Schema(lambda: read_constants([value]))


def _is_number(value: Any) -> bool:
    if isinstance(value, float):
        return isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool)


def _rational(place: Place, keyword: str) -> Rational:
    value = place.content[keyword]
    if isinstance(value, Fraction) or (isinstance(value, Decimal) and value.is_finite()):
        return Fraction(value)
    if not _is_number(value):
        raise place.error(keyword, f"must be a finite number, not {value!r}")
    return exact(value)


def _count(place: Place, keyword: str) -> int | None:
    if keyword not in place.content:
        return None
    value = place.content[keyword]
    if not _is_number(value) or value < 0 or value != int(value):
        raise place.error(keyword, f"must be a whole number of 0 or more, not {value!r}")
    return int(value)


def _format(place: Place) -> str:
    name = place.content.get("format")
    return name if isinstance(name, str) else ""


def _is_quote(place: Place) -> bool:
    if not isinstance(is_quote := place.content.get("x-quote", False), bool):
        raise place.error("x-quote", f"must be true or false, not {is_quote!r}")
    return is_quote


def _read_number(reader: SubschemaReader, place: Place, unlimited: Number) -> Number | None:
    content = place.content
    limits = []
    for side, inclusive, exclusive in (
        ("low", "minimum", "exclusiveMinimum"),
        ("high", "maximum", "exclusiveMaximum"),
    ):
        bounds = []
        if inclusive in content:  # In draft 4 the exclusive keyword is a flag on this one.
            bounds.append(Bound(_rational(place, inclusive), content.get(exclusive) is True))
        if not isinstance(content.get(exclusive, False), bool):
            bounds.append(Bound(_rational(place, exclusive), True))
        limits += [Number(low=bound) if side == "low" else Number(high=bound) for bound in bounds]
    if "multipleOf" in content:
        if (step := _rational(place, "multipleOf")) <= 0:
            raise place.error("multipleOf", "must be above 0")
        limits.append(Number(multiple_of=step))
    if (span := INTEGER_FORMATS.get(_format(place))) and not reader.is_draft_only:
        limits.append(Number(unlimited.integer, Bound(span[0]), Bound(span[1])))
    if _is_quote(place):
        limits.append(Number(is_quote=True))
    shape: Number | None = unlimited
    for limit in limits:
        shape = shape and scalars.meet_numbers(shape, limit)
    return shape


def _read_string(reader: SubschemaReader, place: Place, unlimited: String) -> String:
    languages = []
    unenforced: tuple[Unenforced, ...] = ()
    if known := string_format(_format(place)):
        languages.append(known)
    if "pattern" in place.content:
        try:
            languages.append(reader.pattern(place.content["pattern"]))
        except ConstraintError as error:
            unenforced = (Unenforced("pattern", place.pointer, str(error)),)
    low, high = _count(place, "minLength") or 0, _count(place, "maxLength")
    return String(low, high, tuple(languages), unenforced=unenforced, is_quote=_is_quote(place))


def _read_array(reader: SubschemaReader, place: Place, unlimited: Array) -> Shape | None:
    content = place.content
    is_tuple = isinstance(content.get("items"), list)
    head, tail = ("items", "additionalItems") if is_tuple else ("prefixItems", "items")
    prefix = tuple(reader.each(place, head)) if head in content else ()
    rest = reader.child(place, tail) if tail in content else ANYTHING
    if "prefixItems" in content and is_tuple:
        raise place.error("prefixItems", "stands beside a list in items; keep only one of them")
    if "prefixItems" in reader.foreign and tail == "items":  # Before 2020-12 it covers all items.
        prefix = tuple(both(item, rest) for item in prefix)
    contains = _read_contains(reader, place) if "contains" in content else ()
    if not isinstance(content.get("uniqueItems", False), bool):
        raise place.error("uniqueItems", "must be true or false")
    unique = place.pointer if content.get("uniqueItems") else None
    low, high = _count(place, "minItems") or 0, _count(place, "maxItems")
    shape = Array(prefix, rest, low, high, contains, unique)
    if content.get("unevaluatedItems", True) is True:
        return shape
    return algebra.meet(shape, _unevaluated_items(reader, place))


def _unevaluated_items(reader: SubschemaReader, place: Place) -> Array:
    claims = evaluated(reader.document, place, "unevaluatedItems", reader.foreign)
    if claims is None:
        return Array(unenforced=(Unenforced("unevaluatedItems", place.pointer, _UNTRACKED),))
    if ALL in claims:
        return ANY_ARRAY
    return Array((ANYTHING,) * len(claims), reader.child(place, "unevaluatedItems"))


def _read_contains(reader: SubschemaReader, place: Place) -> tuple[Contains, ...]:
    low, high = _count(place, "minContains"), _count(place, "maxContains")
    if low is None or "minContains" in reader.foreign:
        low = low or 1
    # `maxContains` must count every item that a validator would, so it takes the wider reading.
    wanted, counted = reader.child(place, "contains"), reader.draft_only.child(place, "contains")
    if high is None or wanted is counted:
        return (Contains(wanted, low, high),)
    return Contains(wanted, low), Contains(counted, 0, high)


def _read_object(reader: SubschemaReader, place: Place, unlimited: Object) -> Shape | None:
    content = place.content
    declared = read_map(place, "properties")
    properties = reader.properties(place, declared)
    rules, unenforced = _pattern_rules(reader, place)
    if "propertyNames" in content:
        rules.append(KeyRule(opposite(reader.child(place, "propertyNames")), NEVER))
    if rules:
        limits = Object(rules=tuple(rules))
        properties = {
            name: both(value, algebra.value_at(limits, name)) for name, value in properties.items()
        }
    if "additionalProperties" in content:
        unmatched = _unmatched(reader, place, read_map(place, "patternProperties"))
        rules.append(
            KeyRule(unmatched, reader.child(place, "additionalProperties"), is_requested=True)
        )
    shape = Object(
        properties,
        declared if "properties" in content else None,
        read_names(place, "required", content.get("required", ())),
        tuple(rules),
        _count(place, "minProperties") or 0,
        _count(place, "maxProperties"),
        unenforced=tuple(unenforced),
    )
    if "unevaluatedProperties" not in content:
        return shape
    return algebra.meet(shape, _unevaluated_properties(reader, place))


def _unevaluated_properties(reader: SubschemaReader, place: Place) -> Object:
    value = reader.child(place, "unevaluatedProperties")
    claims = evaluated(reader.document, place, "unevaluatedProperties", reader.foreign)
    if claims is None and value is not ANYTHING:
        return Object(unenforced=(Unenforced("unevaluatedProperties", place.pointer, _UNTRACKED),))
    if ALL in (claims := claims or []):
        return ANY_OBJECT
    names = {name: ANYTHING for kind, name in claims if kind == "properties"}
    patterns = [name for kind, name in claims if kind == "patternProperties"]
    return Object(
        names, rules=(KeyRule(_unmatched(reader, place, patterns), value, is_requested=True),)
    )


def _pattern_rules(reader: SubschemaReader, place: Place) -> tuple[list[KeyRule], list[Unenforced]]:
    rules, unenforced = [], []
    for pattern in read_map(place, "patternProperties"):
        try:
            keys = _matching(reader, place, pattern)
        except ConstraintError as error:
            unenforced.append(Unenforced("patternProperties", place.pointer, str(error)))
        else:
            value = reader.child(place, "patternProperties", pattern)
            rules.append(KeyRule(keys, value, is_requested=True))
    return rules, unenforced


def _unmatched(reader: SubschemaReader, place: Place, patterns: Iterable[str]) -> Schema:
    """The keys that surely match none of the patterns."""
    unmatched = ANYTHING
    for pattern in patterns:
        try:
            unmatched = both(unmatched, opposite(_matching(reader, place, pattern)))
        except ConstraintError:  # `_pattern_rules` reports the pattern.
            return NEVER
    return unmatched


def _matching(reader: SubschemaReader, place: Place, pattern: str) -> Schema:
    form = (String(matching=(reader.pattern(pattern),)),)
    return Schema(partial(tuple, form), "key", place.pointer)


_READERS: dict[
    str, tuple[frozenset[str], Any, Callable[[SubschemaReader, Place, Any], Shape | None]]
] = {
    "object": (_OBJECT, ANY_OBJECT, _read_object),
    "array": (_ARRAY, ANY_ARRAY, _read_array),
    "string": (_STRING, ANY_STRING, _read_string),
    "number": (_NUMBER, ANY_NUMBER, _read_number),
    "integer": (_NUMBER, _ANY_INTEGER, _read_number),
    "boolean": (frozenset(), Boolean(), lambda reader, place, shape: shape),
    "null": (frozenset(), Null(), lambda reader, place, shape: shape),
}
