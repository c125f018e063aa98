"""Strings and UUIDs."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from llamarail._errors import ConstraintError
from llamarail._grammar import charset
from llamarail._grammar.limits import attempt
from llamarail._grammar.nodes import chars, repeat
from llamarail._pydantic.forms import language, string_in
from llamarail._pydantic.sites import Core, Site
from llamarail._regex.compiler import compile_regex
from llamarail._regex.scanner import Dialect
from llamarail._schema.languages import Language
from llamarail._schema.shapes import Form

ASCII = r"[\x00-\x7f]*"
# Not whitespace to Rust, whose `trim` is what Pydantic strips with.
_NON_SPACE = r"[^\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"
_STRIPPED = f"(?s:{_NON_SPACE}(?:.*{_NON_SPACE})?)?"
_CONFIGURABLE = ("min_length", "max_length", "strip_whitespace", "to_lower", "to_upper")
_LAST_CASED_PLANE_END = 0x20000


def string(schema: Core, site: Site) -> Form:
    own = {name: site.config.get(f"str_{name}") for name in _CONFIGURABLE} | dict(schema)
    limits = site.limits.plus(own)
    low, high = limits.lengths
    languages = limits.all("language")
    languages += patterns(schema, site)
    if any(limits.all("ascii_only")):
        languages.append(language("ascii", ASCII))
    # A check sees the converted string, so write only what the conversion leaves alone.
    if any(limits.all("strip_whitespace")) and (low or limits.all("pattern")):
        languages.append(language("stripped", _STRIPPED))
    if any(site.limits.lengths) or site.limits.all("pattern") or site.limits.all("language"):
        conversions = {"to_lower": str.lower, "to_upper": str.upper}
        languages += [_unchanged_by(how) for n, how in conversions.items() if any(limits.all(n))]
    return string_in(*languages, low=low, high=high)


def uuid(schema: Core, site: Site) -> Form:
    digit = "[0-9a-fA-F]"
    version, variant = (schema["version"], "[89abAB]") if schema.get("version") else (digit, digit)
    pattern = f"{digit}{{8}}-{digit}{{4}}-{version}{digit}{{3}}-{variant}{digit}{{3}}-{digit}{{12}}"
    return string_in(language("uuid", pattern))


def patterns(schema: Core, site: Site) -> Iterator[Language]:
    engine = schema.get("regex_engine", site.config.get("regex_engine"))
    for pattern in site.limits.plus(schema).all("pattern"):
        dialect, flags = Dialect.PYTHON if engine == "python-re" else Dialect.RUST, ""
        if isinstance(pattern, re.Pattern):
            flags = "".join(flag for flag in "aimsx" if pattern.flags & re.RegexFlag[flag.upper()])
            dialect, pattern = Dialect.PYTHON, pattern.pattern
        try:
            with attempt():
                grammar = compile_regex(pattern, dialect, flags, search=True)
        except ConstraintError as error:
            site.relax("pattern", str(error))
        else:
            yield Language("pattern", grammar)


@cache
def _unchanged_by(convert: Callable[[str], str]) -> Language:
    changed = (
        letter for letter in map(chr, range(_LAST_CASED_PLANE_END)) if convert(letter) != letter
    )
    return Language(convert.__name__, repeat(chars(charset.complement(charset.of(changed)))))
