"""Validator functions. Pydantic's own are known by name and enforced; a user's run afterwards."""

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any
from zoneinfo import available_timezones

from llamarail._grammar.nodes import words
from llamarail._pydantic import addresses, binary, containers, numbers
from llamarail._pydantic.forms import language, string_in
from llamarail._pydantic.mismatches import check_measurable, without_unsuited_shapes
from llamarail._pydantic.sites import Core, Limits, Site, Unwritable, parts_of
from llamarail._pydantic.visitors import InnerTranslator
from llamarail._quote import locate
from llamarail._schema.formats import string_format
from llamarail._schema.languages import Language
from llamarail._schema.shapes import Schema

_IP_VALIDATOR = re.compile(r"ip_?v(4|6|any)_?(address|interface|network)", re.IGNORECASE)
# The names of the validators whose results have no length.
_UNSIZED = re.compile(
    rf"{_IP_VALIDATOR.pattern}|NameEmail|ByteSize|fraction|path(?=_validator)|pattern",
    re.IGNORECASE,
)
_BYTE_SIZE = r"(?:0|[1-9][0-9]{0,11})(?:\.[0-9]{1,6})? ?(?:[KMGTP]i?|k)?B"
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


def validated(translator: InnerTranslator, schema: Core, site: Site) -> Schema:
    function = schema["function"]["function"]
    name, inner = _builtin_name(function), schema.get("schema")
    if name.endswith("_validator") and isinstance(function, partial) and inner:
        # A constraint that Pydantic could not put on the type itself, as after a validator.
        return _applicable(translator.value(inner, site.limited(function.keywords)), schema, site)
    if name == "forbid_inf_nan_check" and inner:
        return _applicable(translator.value(inner, site), schema, site)
    _check_result(schema, name, site)
    if name in _UNENFORCEABLE:
        what, reason, instead = _UNENFORCEABLE[name]
        site.relax(what, reason, f"Use a {instead}")
        return translator.value(inner, site) if inner else site.schema(string_in())
    if name in ("EncodedBytes.decode", "EncodedStr.decode_str") and inner:
        return _encoded(translator, inner, function.__self__.encoder, site)
    if name == "pattern_bytes_validator":
        raise site.unwritable("Pydantic reads no bytes pattern from JSON", "Use Pattern[str]")
    if name == "fraction_validator":
        return site.schema(numbers.fraction({}, site))
    if name == "ByteSize._validate":
        count = numbers.integer({"ge": 0}, site)
        is_limited = any(site.limits.bounds()) or site.limits.all("multiple_of")
        return site.schema(count if is_limited else count + string_in(language("size", _BYTE_SIZE)))
    if known := _string_language(name):
        if inner:
            return translator.value(inner, site.limited({"language": known}))
        if any(site.limits.bounds()) or site.limits.all("multiple_of"):
            site.relax("a bound", "it compares values that are not numbers or dates")
        return site.schema(string_in(known))
    return _custom(translator, schema, site)


def chained(translator: InnerTranslator, schema: Core, site: Site) -> Schema:
    """Only the first step reads JSON. Later ones that check a string add to its limits."""
    first, *later = schema["steps"]
    for step in later:
        if step["type"] == "function-wrap" and _builtin_name(step["function"]["function"]):
            step = {**step["schema"], "needs_text": "coerce_numbers_to_str" not in step["schema"]}
        if step["type"] == "str":
            site = site.limited(step)
        elif step["type"] == "is-instance" and step["cls"].__name__ == "Hashable":
            site = replace(site, must_hash=True)
    return _applicable(translator.value(first, site), schema, site)


def _applicable(value: Schema, schema: Core, site: Site) -> Schema:
    """A user's validator may have side effects, so a schema that holds one is not tried out."""
    functions = (it["function"] for it in parts_of(schema) if callable(it.get("function")))
    is_builtin = all(_builtin_name(it) or it is locate for it in functions)
    return without_unsuited_shapes(value, schema, site) if is_builtin else value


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
        check_measurable(site, found[0], is_sized=False, is_text=False)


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


def _encoded(translator: InnerTranslator, inner: Core, encoder: Any, site: Site) -> Schema:
    """The limits around an encoded value are on what it decodes to."""
    undecoded = replace(site, limits=Limits())
    letters = binary.ALPHABETS.get(encoder.get_json_format())
    if letters is None:  # A user's encoder is a custom validator.
        return translator.value(inner, undecoded)
    if inner["type"] == "bytes":
        encodings = binary.base64_bytes(letters, *site.limits.lengths)
        if site.limits.needs_text:
            site.relax("a string constraint", "it applies to the bytes that Base64 decodes to")
    else:
        encodings = binary.base64_text(letters)
        if site.limits.pairs:
            site.relax("a constraint", "it applies to the text that Base64 decodes to")
    return translator.value(inner, undecoded.limited({"language": encodings}))


def _custom(translator: InnerTranslator, schema: Core, site: Site) -> Schema:
    """The input that a validator declares, or else the type that it stands in front of."""
    declared = schema.get("json_schema_input_schema", {"type": "any"})
    if declared["type"] != "any":
        return translator.value(declared, replace(site, limits=Limits()))
    converts = _gives_final_value(schema) and not _builtin_name(schema["function"]["function"])
    if converts:
        site = replace(site, is_converted=bool(site.limits.pairs))
    if inner := schema.get("schema"):
        # A model's own validator, which carries its reference, returns that model.
        if converts and site.must_hash and "ref" not in schema:
            with suppress(Unwritable):
                return translator.value(inner, site)
            site = replace(site, must_hash=False)  # The validator may well make it hashable.
        return translator.value(inner, site)
    return translator.unchecked(schema, site)
