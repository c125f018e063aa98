"""Respells for ECMA-262 two things that schemas borrow from other dialects.

`[[:digit:]]` and `a{,3}` are errors under the Unicode flag, which JSON Schema asks for. Without the
flag they are literal text, which no author means.
"""

import re
import string

from llamarail._grammar import charset

_POSIX_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "ascii": "".join(map(chr, range(128))),
    "blank": " \t",
    "cntrl": "".join(map(chr, [*range(32), 127])),
    "digit": string.digits,
    "graph": string.ascii_letters + string.digits + string.punctuation,
    "lower": string.ascii_lowercase,
    "print": string.ascii_letters + string.digits + string.punctuation + " ",
    "punct": string.punctuation,
    "space": string.whitespace,
    "upper": string.ascii_uppercase,
    "word": string.ascii_letters + string.digits + "_",
    "xdigit": string.hexdigits,
}
_POSIX = rf"\[:(\^?)({'|'.join(_POSIX_CLASSES)}):\]"
# A dash beside a POSIX class is itself, and must not make a range with the class's first member.
_MEMBER = re.compile(rf"\\.|(-?){_POSIX}(-?)", re.DOTALL)
_TOKEN = re.compile(
    rf"""
    \(\?(?:<?[=!]|P?<\w+>|[a-z-]*[:)]) | \{{\d+,?\d*\}} | \\[bB]  # Nothing can repeat these.
    | (?P<atom>
        \\[pPu]\{{[\w=]*\}} | \\.
        | \[ (?:{_POSIX}|\\.|[^\]])*+ (?P<closed>\])?
        | [^(|^$*+?]
    ) (?:\{{,(?P<most>\d+)\}})?
    """,
    re.DOTALL | re.VERBOSE,
)


def to_ecma(pattern: str) -> str:
    """The pattern with its POSIX classes as ranges, and with `{,n}` as `{0,n}`."""
    return _TOKEN.sub(_respell, pattern) if "[:" in pattern or "{," in pattern else pattern


def _respell(token: re.Match[str]) -> str:
    atom = token["atom"] or token[0]
    if token["closed"]:
        atom = "[" + _MEMBER.sub(_as_ranges, atom[1:])
    return f"{atom}{{0,{token['most']}}}" if token["most"] else atom


def _as_ranges(member: re.Match[str]) -> str:
    dash_before, negation, name, dash_after = member.groups()
    if name is None:
        return member[0]
    ranges = charset.of(_POSIX_CLASSES[name])
    spans = charset.complement(ranges) if negation else ranges
    members = "".join(f"{_escape(low)}-{_escape(high)}" for low, high in spans)
    return members + r"\-" * bool(dash_before or dash_after)


def _escape(point: int) -> str:
    is_plain = point > 0xFFFF or (point < 128 and chr(point).isalnum())
    return chr(point) if is_plain else f"\\u{point:04x}"
