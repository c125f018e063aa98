"""URLs, email addresses and IP addresses, in the plain forms that their parsers always accept."""

import re
from functools import cache, lru_cache

from llamarail._grammar.determinize import determinize
from llamarail._grammar.nodes import EMPTY, Expr, alt, optional, repeat, seq, text, words
from llamarail._pydantic.sites import Core, Site
from llamarail._regex.compiler import compile_regex as regex
from llamarail._schema.formats import HEX, IPV4, IPV6
from llamarail._schema.languages import Language
from llamarail._schema.numbers import integers
from llamarail._schema.shapes import Schema

_ALNUM = "[A-Za-z0-9]"
# URL parsers need a host after these, and treat `file` in a way of its own.
_NEED_HOST = ("http", "https", "ws", "wss", "ftp")
_IMPLY_A_HOST = ("host_required", "default_host", "default_port", "default_path")
_IN_PATH = "A-Za-z0-9._~!$&()*+,;=:@"
_IN_USER = "[A-Za-z0-9._~!$*+-]"
# When each part has its own maximum, a URL is at most this long. A `max_length` of this or more
# then needs no count of the whole.
_LONGEST_COUNTED_URL = 2083


def url(schema: Core, site: Site) -> Schema:
    low, high = site.limits.plus(schema).lengths
    # An outer limit measures the URL as Pydantic respells it, with the defaults filled in.
    has_outer_limit = any(site.limits.lengths)
    if high is not None and has_outer_limit:
        defaults = (schema.get(name) for name in ("default_port", "default_path"))
        high = max(high - sum(len(f":{value}") for value in defaults if value), 0)
    # Counted parts make too large a DFA to intersect with a user's pattern or format.
    counts_each_part = (
        not (has_outer_limit or site.is_narrowed)
        and high is not None
        and high >= _LONGEST_COUNTED_URL
    )
    schemes = tuple(schema.get("allowed_schemes") or ())
    spellings = _urls(
        schemes,
        needs_host=any(schema.get(name) for name in _IMPLY_A_HOST),
        has_many_hosts=schema["type"] == "multi-host-url" and not counts_each_part,
        counts_each_part=counts_each_part,
        is_normalized=has_outer_limit,
        is_strict=bool(schema.get("strict", site.config.get("strict"))),
    )
    return (
        site.string(spellings) if counts_each_part else site.string(spellings, low=low, high=high)
    )


@lru_cache(maxsize=64)
def _urls(
    schemes: tuple[str, ...],
    *,
    needs_host: bool,
    has_many_hosts: bool,
    counts_each_part: bool,
    is_normalized: bool,
    is_strict: bool,
) -> Language:
    def up_to(count: int) -> str:
        return f"{{0,{count}}}" if counts_each_part else "*"

    # Two hyphens together could claim to be Punycode, and a last label of digits to be IPv4.
    label = f"(?:-?[A-Za-z0-9_]){up_to(31)}"
    name = rf"(?:[0-9]{label}\.)?[A-Za-z]{label}"
    host = regex(rf"{name}(?:\.{name}){up_to(5)}|{IPV4}")
    # Strict mode refuses what a parser would mend: brackets in a path, a stray `%` or `#`.
    percent = f"%{HEX}{{2}}" if is_strict else "%"
    if is_normalized:
        segment = f"[A-Za-z0-9_~-][{_IN_PATH}-]*"
        path = tail = regex(
            rf"/(?:{segment}(?:/{segment})*/?)?(?:\?(?:[{_IN_PATH}/-]|{percent})+)?"
        )
        authority = host
    else:
        rest = rf"[{_IN_PATH}'/?#%\[\]-]{up_to(1200)}"
        path, tail = regex(f"/{rest}"), regex(f"(?:[/?#]{rest})?")
        if is_strict:
            rest = f"(?:[{_IN_PATH}'/?-]|{percent}){up_to(200)}"
            fragment = f"(?:#{rest})?"
            path, tail = regex(f"/{rest}{fragment}"), regex(f"(?:[/?]{rest})?{fragment}")
        word = f"(?:{_IN_USER}|{percent})*"
        # A counted name that might be a user or a host is slow in GBNF, and rare on the web.
        user = EMPTY if counts_each_part else regex(f"(?:{word}(?::{word})?@)?")
        port = optional(seq(text(":"), integers(0, 65535)))
        server = seq(alt(host, regex(rf"\[{IPV6}\]")), port)
        authority = seq(
            user, server, repeat(seq(text(","), server), 0, None if has_many_hosts else 0)
        )

    options = [seq(_schemes(schemes, ("file",)), text("://"), authority, tail)]
    if not needs_host:
        if not schemes or "file" in schemes:
            options.append(seq(text("file://"), path))
        opaque = regex(f"{_ALNUM}[{_IN_PATH}/?-]{up_to(1200)}")
        others = _schemes(schemes, ("file", *_NEED_HOST))
        if not has_many_hosts:
            options.append(seq(others, text(":"), alt(opaque, seq(text("//"), path))))
    return Language("url", alt(*options))


def _schemes(allowed: tuple[str, ...], excluded: tuple[str, ...]) -> Expr:
    if allowed:
        return words(scheme for scheme in allowed if scheme not in excluded)
    return regex(rf"(?!(?:{'|'.join(excluded)})\Z)[a-z][a-z0-9+.-]{{0,23}}")


@cache
def email() -> Language:
    """The counts keep the name within 64 characters, a label within 63 and the whole within 254."""
    from email_validator import SPECIAL_USE_DOMAIN_NAMES

    atom = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]"
    start = rf"{atom}(?:\.?{atom}){{0,31}}@(?:{_ALNUM}(?:-?{_ALNUM}){{0,26}}\.){{1,3}}"
    reserved = "|".join(map(re.escape, SPECIAL_USE_DOMAIN_NAMES))
    return Language("email", seq(regex(start), regex(rf"(?!(?:{reserved})\Z)[a-z]{{2,24}}")))


@cache
def name_and_email() -> Language:
    word = r"[A-Za-z0-9À-ÖØ-öø-ɏ'-]{1,30}"
    name = regex(f"{word}(?: {word}){{0,5}} <")
    return Language("name-email", alt(email().narrow, seq(name, email().narrow, text(">"))))


@cache
def ip(kind: str, versions: tuple[int, ...]) -> Language:
    """`kind` is address, interface or network."""
    options = []
    for version in versions:
        address = regex(IPV4 if version == 4 else IPV6)
        bits = 32 if version == 4 else 128
        if kind == "address":
            options.append(address)
        elif kind == "interface":
            options.append(seq(address, optional(_prefix(0, bits))))
        else:
            networks = _ipv4_networks() if version == 4 else _ipv6_networks()
            options.append(determinize(alt(networks, seq(address, _prefix(bits, bits)))).to_expr())
    return Language(f"ip-{kind}", alt(*options))


def _prefix(shortest: int, longest: int) -> Expr:
    return seq(text("/"), integers(shortest, longest))


def _ipv4_networks() -> Expr:
    """A network has no bit set past its prefix, so the last octet in use decides the shortest."""
    return alt(
        *(
            seq(
                repeat(seq(integers(0, 255), text(".")), before, before),
                words(map(str, range(0, 256, 1 << zeros))),
                text(".0" * (3 - before)),
                _prefix(8 * (before + 1) - zeros, 32),
            )
            for before in range(4)
            for zeros in range(9)
        )
    )


def _ipv6_networks() -> Expr:
    """Up to seven groups and then `::`, where the last group decides the shortest prefix."""
    last_digits = (HEX, "[02468aceACE]", "[048cC]", "[08]")
    options = [seq(text("::"), _prefix(0, 128))]
    for before in range(7):
        endings = []
        for zeros in range(16):
            nibbles, bits = divmod(zeros, 4)
            group = regex(f"{HEX}{{0,{3 - nibbles}}}{last_digits[bits]}{'0' * nibbles}::")
            endings.append(seq(group, _prefix(16 * (before + 1) - zeros, 128)))
        options.append(seq(regex(f"(?:{HEX}{{1,4}}:){{{before}}}"), alt(*endings)))
    return alt(*options)
