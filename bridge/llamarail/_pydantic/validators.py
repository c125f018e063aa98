"""Validator functions, and the constraints that Pydantic stacks on a type by means of them.

Pydantic's own are known by name and enforced. A user's run afterwards.
"""

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any
from zoneinfo import available_timezones

from pydantic_core import SchemaError, SchemaValidator, ValidationError

from llamarail._errors import ConstraintError
from llamarail._grammar.nodes import EMPTY, words
from llamarail._grammar.samples import samples
from llamarail._pydantic import addresses, containers, numbers, strings
from llamarail._pydantic.sites import (
    Core,
    Limits,
    Site,
    Unfinished,
    Unwritable,
    annotated_type,
    parts_of,
)
from llamarail._quote import locate
from llamarail._schema.formats import string_format
from llamarail._schema.languages import Language
from llamarail._schema.shapes import (
    ANY_NUMBER,
    ANY_STRING,
    ANYTHING,
    Array,
    Boolean,
    Null,
    Object,
    Schema,
    Shape,
    String,
)
from llamarail._schema.writer import Writer

_IP_VALIDATOR = re.compile(r"ip_?v(4|6|any)_?(address|interface|network)", re.IGNORECASE)
# The names of the validators whose results have no length.
_UNSIZED = re.compile(
    rf"{_IP_VALIDATOR.pattern}|NameEmail|ByteSize|fraction|path(?=_validator)|pattern",
    re.IGNORECASE,
)
_BYTE_SIZE = r"(?:0|[1-9][0-9]{0,11})(?:\.[0-9]{1,6})? ?(?:[KMGTP]i?|k)?B"
_SCALARS = (ANY_STRING, ANY_NUMBER, Boolean(), Null())
_EMBEDDED_DEPTH = 2
_ON_DISK = "it depends on what is on the disk"
# What each validator checks, why no grammar can, and a type that can be used in its place.
_UNENFORCEABLE = {
    "PathType.validate_file": ("FilePath", _ON_DISK, "Path"),
    "PathType.validate_directory": ("DirectoryPath", _ON_DISK, "Path"),
    "PathType.validate_socket": ("SocketPath", _ON_DISK, "Path"),
    "PathType.validate_new": ("NewPath", _ON_DISK, "Path"),
    "import_string": ("ImportString", "it depends on what is installed", "Literal"),
    "PaymentCardNumber.validate": ("PaymentCardNumber", "it has a checksum", "pattern"),
    "Color._validate": ("Color", "its syntax is not known", "pattern"),
}

_NUMBERS = {"int", "float", "decimal", "fraction"}
_MOMENTS = {"date", "time", "datetime"}
_UNORDERED = {"none", "bool", "complex", "uuid"}
_CLASSES = {"model", "dataclass"}
_COMPOSITE = {
    *("list", "deque", "tuple", "named-tuple", "set", "frozenset", "generator"),
    *("dict", "ordered-dict", "counter", "typed-dict", "url", "multi-host-url", *_CLASSES),
}
_WITHOUT_LENGTH = _NUMBERS | _MOMENTS | _UNORDERED | {"timedelta"}
_WITHOUT_RANGE = _UNORDERED | _COMPOSITE | {"str", "bytes"}


def validated(schema: Core, site: Site) -> Schema:
    function = schema["function"]["function"]
    name, inner = _builtin_name(function), schema.get("schema")
    if name.endswith("_validator") and isinstance(function, partial) and inner:
        # A constraint that Pydantic could not put on the type itself, as after a validator.
        return _applicable(site.limited(function.keywords).translate(inner), schema, site)
    if name == "forbid_inf_nan_check" and inner:
        return _applicable(site.translate(inner), schema, site)
    _check_result(schema, name, site)
    if name in _UNENFORCEABLE:
        what, reason, instead = _UNENFORCEABLE[name]
        site.relax(what, reason, f"Use a {instead}")
        return site.translate(inner) if inner else site.string()
    if name in ("EncodedBytes.decode", "EncodedStr.decode_str") and inner:
        return _encoded(inner, function.__self__.encoder, site)
    if name == "pattern_bytes_validator":
        raise site.unwritable("Pydantic reads no bytes pattern from JSON", "Use Pattern[str]")
    if name == "fraction_validator":
        return numbers.fraction({}, site)
    if name == "ByteSize._validate":
        count = numbers.integer({"ge": 0}, site)
        with_unit = String(matching=(strings.language("size", _BYTE_SIZE),))
        return count if site.limits.has_range else site.schema(*count.shapes, with_unit)
    if known := _string_language(name):
        if inner:
            return site.limited({"language": known}).translate(inner)
        if site.limits.has_range:
            site.relax("a bound", "it compares values that are not numbers or dates")
        return site.string(known)
    return _custom(schema, site)


def chained(schema: Core, site: Site) -> Schema:
    """Only the first step reads JSON. Later ones that check a string add to its limits."""
    first, *later = schema["steps"]
    for step in later:
        if step["type"] == "function-wrap" and _builtin_name(step["function"]["function"]):
            step = {**step["schema"], "needs_text": "coerce_numbers_to_str" not in step["schema"]}
        if step["type"] == "str":
            site = site.limited(step)
        elif step["type"] == "is-instance" and step["cls"].__name__ == "Hashable":
            site = replace(site, must_hash=True)
    return _applicable(site.translate(first), schema, site)


def _check_result(schema: Core, name: str, site: Site) -> None:
    """Where the class of a validator's result is known, what surrounds it must suit that class."""
    function = schema["function"]["function"]
    if name == "NameEmail._validate":
        containers.refuse_if_hashed(site, "NameEmail")
    if (
        isinstance(function, type)
        and not issubclass(function, Hashable)
        and _gives_final_value(schema)
    ):
        containers.refuse_if_hashed(site, function.__name__)
    if (found := _UNSIZED.search(name)) and not site.is_converted:
        _check_measurable(site, found[0], is_sized=False, is_text=False)


def _gives_final_value(schema: Core) -> bool:
    """Whether a validator's result is the value. That of a `before` one is validated in turn."""
    return bool(schema["type"] != "function-before" or schema["schema"]["type"] == "any")


def _builtin_name(function: Any) -> str:
    """The name of a function of Pydantic's or of `ipaddress`, and "" for any other."""
    function = function.func if isinstance(function, partial) else function
    module = getattr(function, "__module__", None) or ""
    if module.endswith("_decorators_v1"):  # These only wrap a user's `@validator`.
        return ""
    is_builtin = module.partition(".")[0] in ("pydantic", "ipaddress")
    return getattr(function, "__qualname__", "") if is_builtin else ""


def _string_language(name: str) -> Language | None:
    if found := _IP_VALIDATOR.match(name):
        version, kind = found[1].lower(), found[2].lower()
        return addresses.ip(kind, (4, 6) if version == "any" else (int(version),))
    return _LANGUAGES[name]() if name in _LANGUAGES else None


@cache
def _time_zones() -> Language:
    return Language("time-zone", words(sorted(available_timezones())))


_LANGUAGES: dict[str, Callable[[], Language | None]] = {
    "EmailStr._validate": addresses.email,
    "NameEmail._validate": addresses.name_and_email,
    "validate_str_is_valid_iana_tz": _time_zones,
    "pattern_either_validator": partial(string_format, "regex"),
    "pattern_str_validator": partial(string_format, "regex"),
}


def _encoded(inner: Core, encoder: Any, site: Site) -> Schema:
    """The limits around an encoded value are on what it decodes to."""
    undecoded = replace(site, limits=Limits())
    letters = strings.ALPHABETS.get(encoder.get_json_format())
    if letters is None:  # A user's encoder is a custom validator.
        return undecoded.translate(inner)
    if inner["type"] == "bytes":
        encodings = strings.base64_bytes(letters, *site.limits.lengths)
        if site.limits.needs_text:
            site.relax("a string constraint", "it applies to the bytes that Base64 decodes to")
    else:
        encodings = strings.base64_text(letters)
        if site.limits.pairs:
            site.relax("a constraint", "it applies to the text that Base64 decodes to")
    return undecoded.limited({"language": encodings}).translate(inner)


def _custom(schema: Core, site: Site) -> Schema:
    """The input that a validator declares, or else the type that it stands in front of."""
    declared = schema.get("json_schema_input_schema", {"type": "any"})
    if declared["type"] != "any":
        return replace(site, limits=Limits()).translate(declared)
    converts = _gives_final_value(schema) and not _builtin_name(schema["function"]["function"])
    if converts:
        site = replace(site, is_converted=bool(site.limits.pairs))
    if inner := schema.get("schema"):
        # A model's own validator, which carries its reference, returns that model.
        if converts and site.must_hash and "ref" not in schema:
            with suppress(Unwritable):
                return site.translate(inner)
            site = replace(site, must_hash=False)  # The validator may well make it hashable.
        return site.translate(inner)
    return unchecked(schema, site)


def unchecked(schema: Core, site: Site) -> Schema:
    """A value that the core does not check: go by what the type says of itself, if anything."""
    if site.is_described:
        # With no validator function to convert them, arrays and objects are unhashable.
        return site.schema(*_SCALARS) if site.must_hash and schema["type"] == "any" else ANYTHING
    if annotated := annotated_type(schema):
        with suppress(Unwritable):
            return site.translate(annotated)
    if site.must_hash and not site.is_key:
        return site.schema(*_SCALARS)
    if not site.is_embedded:
        return ANYTHING
    value = site.schema(*_SCALARS)
    for _ in range(_EMBEDDED_DEPTH):
        members = containers.free_members(ANYTHING, value)
        value = site.schema(Object(rules=members), Array(rest=value), *_SCALARS)
    return value


def check_limits_apply(schema: Core, site: Site) -> None:
    """Refuses a constraint that does not suit its type, such as `max_length` on an int.

    Pydantic takes one as it builds the type, as on each branch of a union, and fails on validating.
    """
    for length in (*site.limits.all("min_length"), *site.limits.all("max_length")):
        if not isinstance(length, int | float) or length < 0 or length % 1:
            message = f"a length at {site.path} must be a whole number of 0 or more, not {length!r}"
            raise ConstraintError(message)
    if site.is_converted:
        return
    kind = schema["type"]
    is_sized = (
        hasattr(schema["cls"], "__len__") if kind in _CLASSES else kind not in _WITHOUT_LENGTH
    )
    _check_measurable(
        site, kind, is_sized=is_sized, is_text=kind not in _WITHOUT_LENGTH | _COMPOSITE
    )
    if kind in _MOMENTS and site.limits.all("multiple_of"):
        raise site.unwritable(f"a {kind} is no multiple of anything", "Remove multiple_of")
    has_length = site.limits.lengths != (0, None) or site.limits.all("pattern")
    has_range = site.limits.has_range
    if (has_range and kind in _WITHOUT_RANGE) or (kind == "any" and (has_length or has_range)):
        site.relax("a constraint", f"it is not known for a value of type {kind}")


def _check_measurable(site: Site, name: str, *, is_sized: bool, is_text: bool) -> None:
    if site.limits.lengths != (0, None) and not is_sized:
        raise site.unwritable(f"a value of type {name} has no length", "Remove the limit")
    if site.limits.needs_text and not is_text:
        raise site.unwritable(
            f"a value of type {name} takes no pattern or other string constraint", "Remove it"
        )


def _applicable(value: Schema, schema: Any, site: Site) -> Schema:
    """Tries a constraint that Pydantic stacks on a type, on a sample of each of that type's shapes.

    `decimal_places` on a float, or `pattern` on a `SecretStr`, is a `TypeError` for every value.
    """
    functions = (it["function"] for it in parts_of(schema) if callable(it.get("function")))
    if not all(_builtin_name(it) or it is locate for it in functions):
        return value  # A user's validator may have side effects.

    def fault_of(shape: Shape) -> Exception | None:
        grammar = Writer("compact", extra_keys=False, strict=False).write(site.schema(shape))
        for text in samples(grammar, 1, EMPTY):
            try:
                validator.validate_json(text)
            except ValidationError:
                pass
            except TypeError as error:
                return error
        return None

    try:
        validator = SchemaValidator(schema)
        faults = list(map(fault_of, value.shapes))
    except (SchemaError, Unfinished):  # It refers to a type that is defined elsewhere.
        return value
    if faults and all(faults):
        raise ConstraintError(
            f"a constraint at {site.path} does not suit its type, so Pydantic would refuse every "
            f"value ({faults[0]}). Remove it, or use a type that it applies to"
        )
    kept = tuple(shape for shape, fault in zip(value.shapes, faults, strict=True) if not fault)
    return site.schema(*kept) if any(faults) else value
