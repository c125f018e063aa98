"""Strings, UUIDs, and bytes, which JSON holds as text, as hex or as Base64."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from string import ascii_lowercase, ascii_uppercase, digits

from llamarail._errors import ConstraintError
from llamarail._grammar import charset
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.limits import attempt
from llamarail._grammar.machines import explore, machine
from llamarail._grammar.nodes import chars, repeat, words
from llamarail._pydantic.sites import Core, Site
from llamarail._regex.compiler import compile_regex
from llamarail._regex.scanner import Dialect
from llamarail._schema.formats import HEX
from llamarail._schema.languages import Language
from llamarail._schema.shapes import Schema

_ASCII = r"[\x00-\x7f]*"
# Not whitespace to Rust, whose `trim` is what Pydantic strips with.
_NON_SPACE = r"[^\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"
_STRIPPED = f"(?s:{_NON_SPACE}(?:.*{_NON_SPACE})?)?"
_CONFIGURABLE = ("min_length", "max_length", "strip_whitespace", "to_lower", "to_upper")
_LAST_CASED_PLANE_END = 0x20000

# The last two letters of each Base64 alphabet, by Pydantic's name for it.
ALPHABETS = {"base64": "+/", "base64url": "-_"}

# Well-formed UTF-8, with each byte as the character of that number.
_UTF8 = (
    r"(?:[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]"
    r"|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]"
    r"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2})*"
)
# The state of a DFA over the decoded bytes, and the count and value of the bits left over.
_Position = tuple[int, int, int]
# After the first `=` of two, and after the last `=`.
_HALF_PADDED: _Position = (0, -1, 0)
_PADDED: _Position = (0, -2, 0)


def string(schema: Core, site: Site) -> Schema:
    own = {name: site.config.get(f"str_{name}") for name in _CONFIGURABLE} | dict(schema)
    limits = site.limits.plus(own)
    low, high = limits.lengths
    languages = limits.all("language")
    languages += patterns(schema, site)
    if any(limits.all("ascii_only")):
        languages.append(language("ascii", _ASCII))
    # A check sees the converted string, so write only what the conversion leaves alone.
    if any(limits.all("strip_whitespace")) and (low or limits.all("pattern")):
        languages.append(language("stripped", _STRIPPED))
    if any(site.limits.lengths) or site.limits.all("pattern") or site.limits.all("language"):
        conversions = {"to_lower": str.lower, "to_upper": str.upper}
        languages += [_unchanged_by(how) for n, how in conversions.items() if any(limits.all(n))]
    return site.string(*languages, low=low, high=high)


def uuid(schema: Core, site: Site) -> Schema:
    version, variant = (schema["version"], "[89abAB]") if schema.get("version") else (HEX, HEX)
    pattern = f"{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-{variant}{HEX}{{3}}-{HEX}{{12}}"
    return site.string(language("uuid", pattern))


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


@lru_cache(maxsize=256)
def language(name: str, pattern: str) -> Language:
    """The strings that match one of this package's own patterns in full."""
    return Language(name, compile_regex(pattern))


@cache
def _unchanged_by(convert: Callable[[str], str]) -> Language:
    changed = (
        letter for letter in map(chr, range(_LAST_CASED_PLANE_END)) if convert(letter) != letter
    )
    return Language(convert.__name__, repeat(chars(charset.complement(charset.of(changed)))))


def binary(schema: Core, site: Site) -> Schema:
    limits = site.limits.plus(schema)
    low, high = limits.lengths
    # What a later step asks of the bytes, once they have been read from the string.
    contents = [*limits.all("language"), *patterns({}, site)]
    encoding = site.config.get("val_json_bytes")
    if encoding not in ("base64", "hex"):
        # The limit counts bytes, which are the characters only in ASCII.
        if high is not None and not limits.all("language"):
            contents.append(language("ascii", _ASCII))
        return site.string(*contents, low=low, high=high)
    if limits.needs_text:
        contents.append(language("ascii", _ASCII))
    if encoding == "hex":
        pairs = f"(?:{HEX}{{2}}){{{low},{'' if high is None else high}}}"
        return site.string(language("hex", pairs), *map(_as_hex, contents))
    letters = ALPHABETS["base64url"]
    encodings = (_as_base64(letters, each) for each in contents)
    return site.string(base64_bytes(letters, low, high), *encodings)


def base64_bytes(extra_letters: str, low: int, high: int | None) -> Language:
    """The padded encodings of `low` to `high` bytes, with no stray bits in the last letter."""
    letter = f"[{extra_letters}A-Za-z0-9]"
    endings = ("", f"{letter}[AQgw]==", f"{letter}{{2}}[AEIMQUYcgkosw048]=")
    by_groups: dict[str, list[str]] = {}
    for size, ending in enumerate(endings):
        fewest, most = max(-((size - low) // 3), 0), None if high is None else (high - size) // 3
        if most is None or fewest <= most:
            by_groups.setdefault(f"{fewest},{'' if most is None else most}", []).append(ending)
    options = [f"(?:{letter}{{4}}){{{n}}}(?:{'|'.join(ends)})" for n, ends in by_groups.items()]
    return language("base64", "|".join(options) or r"[^\s\S]")


@cache
def base64_text(extra_letters: str) -> Language:
    """The encodings of well-formed UTF-8."""
    return _as_base64(extra_letters, language("utf-8", _UTF8), last_byte=0xFF)


def _byte_moves(texts: Language, last_byte: int = 0x7F) -> list[dict[int, int]]:
    """For each state of a language's DFA, where each byte leads. By default only ASCII does."""
    return [
        {
            byte: target
            for ranges, target in texts.dfa.edges(state)
            for first, last in ranges
            for byte in range(first, min(last, last_byte) + 1)
        }
        for state in range(len(texts.dfa.rows))
    ]


def _as_hex(texts: Language) -> Language:
    """The encodings of a language's ASCII members."""
    edges = [
        [(words([f"{byte:02x}", f"{byte:02X}"]), target) for byte, target in row.items()]
        for row in _byte_moves(texts)
    ]
    return Language("hex-text", machine(edges, texts.dfa.finals))


def _as_base64(extra_letters: str, texts: Language, last_byte: int = 0x7F) -> Language:
    """The encodings of a language's members, as strings of bytes up to `last_byte`."""
    rows, ends = _byte_moves(texts, last_byte), texts.dfa.finals
    letters = ascii_uppercase + ascii_lowercase + digits + extra_letters + "="
    padding = letters.index("=")

    def moves(position: _Position) -> Iterator[tuple[int, _Position]]:
        state, count, bits = position
        if position == _HALF_PADDED:
            yield padding, _PADDED
        if position in (_HALF_PADDED, _PADDED):
            return
        if count in (2, 4) and state in ends and not bits:
            yield padding, _PADDED if count == 2 else _HALF_PADDED
        for value in range(padding):
            if count == 0:
                yield value, (state, 6, value)
                continue
            byte, left = divmod(bits << 6 | value, 1 << count - 2)
            if byte in rows[state]:
                yield value, (rows[state][byte], count - 2, left)

    positions, edges = explore((0, 0, 0), moves)
    finals = [
        number
        for number, position in enumerate(positions)
        if position == _PADDED or (position[0] in ends and position[1] == 0)
    ]
    classes = [*map(charset.of, letters), charset.complement(charset.of(letters))]
    return Language("base64-text", Dfa.minimal(classes, edges, finals).to_expr())
