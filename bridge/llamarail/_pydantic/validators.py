"""Validator functions. Pydantic's own are known by name and enforced; a user's run afterwards."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from zoneinfo import available_timezones

from llamarail._grammar.nodes import words
from llamarail._pydantic import addresses, binary, numbers
from llamarail._pydantic.documents import any_of, language, string_in
from llamarail._pydantic.sites import Core, Json, Limits, Site
from llamarail._schema.formats import string_format
from llamarail._schema.languages import Language

if TYPE_CHECKING:
    from llamarail._pydantic.translator import Translator

_IP_VALIDATOR = re.compile(r"ip_?v(4|6|any)_?(address|interface|network)", re.IGNORECASE)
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


def validated(translator: Translator, schema: Core, site: Site) -> Json:
    function = schema["function"]["function"]
    name, inner = _own_name(function), schema.get("schema")
    if name.endswith("_validator") and isinstance(function, partial) and inner:
        # A constraint that Pydantic could not put on the type itself, as after a validator.
        return translator.value(inner, site.limited(function.keywords))
    if name in _UNENFORCEABLE:
        what, reason, instead = _UNENFORCEABLE[name]
        site.relax(what, reason, f"Use a {instead}")
        return translator.value(inner, site) if inner else {"type": "string"}
    if name in ("EncodedBytes.decode", "EncodedStr.decode_str") and inner:
        return _encoded(translator, inner, function.__self__.encoder, site)
    if name == "pattern_bytes_validator":
        raise site.unwritable("Pydantic reads no bytes pattern from JSON", "Use Pattern[str]")
    if name == "fraction_validator":
        return numbers.fraction({}, site)
    if name == "ByteSize._validate":
        count = numbers.integer({"ge": 0}, site)
        is_limited = any(site.limits.bounds())
        return count if is_limited else any_of([count, string_in(language("size", _BYTE_SIZE))])
    if known := _string_language(name):
        if inner:
            return translator.value(inner, site.limited({"language": known}))
        if any(site.limits.bounds()):
            site.relax("a bound", "it compares values that are not numbers or dates")
        return string_in(known)
    return _custom(translator, schema, site)


def chained(translator: Translator, schema: Core, site: Site) -> Json:
    """Only the first step reads JSON. Later ones that check a string add to its limits."""
    first, *later = schema["steps"]
    for step in later:
        if step["type"] == "function-wrap" and _own_name(step["function"]["function"]):
            step = step["schema"]
        if step["type"] == "str":
            site = site.limited(step)
        elif step["type"] == "is-instance" and step["cls"].__name__ == "Hashable":
            site = replace(site, must_hash=True)
    return translator.value(first, site)


def _own_name(function: Any) -> str:
    """The name of a function of Pydantic's or of `ipaddress`, and "" for any other."""
    function = function.func if isinstance(function, partial) else function
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    return getattr(function, "__qualname__", "") if package in ("pydantic", "ipaddress") else ""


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


def _encoded(translator: Translator, inner: Core, encoder: Any, site: Site) -> Json:
    """The limits around an encoded value are on what it decodes to."""
    undecoded = replace(site, limits=Limits())
    letters = binary.ALPHABETS.get(encoder.get_json_format())
    if letters is None:  # A user's encoder is a custom validator.
        return translator.value(inner, undecoded)
    if inner["type"] == "bytes":
        encodings = binary.base64_bytes(letters, *site.limits.lengths)
    else:
        encodings = binary.base64_text(letters)
        if site.limits.pairs:
            site.relax("a constraint", "it applies to the text that Base64 decodes to")
    return translator.value(inner, undecoded.limited({"language": encodings}))


def _custom(translator: Translator, schema: Core, site: Site) -> Json:
    """The input that a user's validator declares, or else the type that it stands in front of."""
    declared = schema.get("json_schema_input_schema", {"type": "any"})
    if declared["type"] != "any":
        return translator.value(declared, replace(site, limits=Limits()))
    site = replace(site, is_converted=bool(site.limits.pairs))
    if inner := schema.get("schema"):
        if inner["type"] in ("list", "set", "dict"):  # The validator may well make it hashable.
            site = replace(site, must_hash=False)
        return translator.value(inner, site)
    return translator.unchecked(schema, site)
