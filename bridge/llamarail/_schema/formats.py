"""The string formats of JSON Schema, as regular expressions."""

from functools import cache, partial

from llamarail._grammar.determinize import determinize
from llamarail._grammar.nodes import alt, optional, seq
from llamarail._regex.compiler import compile_regex
from llamarail._schema.languages import Language

HEX = "[0-9A-Fa-f]"

_YEAR = "(?:[1-9][0-9]{3}|0(?:[1-9][0-9]{2}|0(?:[1-9][0-9]|0[1-9])))"
_MULTIPLE_OF_4 = "(?:0[48]|[2468][048]|[13579][26])"
_LEAP_YEAR = f"(?:[0-9]{{2}}{_MULTIPLE_OF_4}|{_MULTIPLE_OF_4}00)"
_MONTH_AND_DAY = (
    "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])"
    "|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
)
DATE = f"(?:{_YEAR}-{_MONTH_AND_DAY}|{_LEAP_YEAR}-02-29)"
HOUR_AND_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_CLOCK = rf"{HOUR_AND_MINUTE}:[0-5][0-9](?:\.[0-9]{{1,9}})?"
_OFFSET = f"(?:[Zz]|[+-]{HOUR_AND_MINUTE})"

_N = "[0-9]{1,9}"
_DURATION_TIME = f"T(?:{_N}H(?:{_N}M(?:{_N}S)?)?|{_N}M(?:{_N}S)?|{_N}S)"
_DURATION_DATE = f"(?:{_N}Y(?:{_N}M(?:{_N}D)?)?|{_N}M(?:{_N}D)?|{_N}D)"

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
IPV4 = rf"(?:{_OCTET}\.){{3}}{_OCTET}"


def _ipv6() -> str:
    """RFC 3986's forms: eight groups, or `::` with at most seven around it."""
    group = f"{HEX}{{1,4}}"
    last_two = f"(?:{group}:{group}|{IPV4})"
    forms = [f"(?:{group}:){{6}}{last_two}"]
    for after in range(8):
        left = f"(?:(?:{group}:){{0,{6 - after}}}{group})?" if after < 7 else ""
        right = ("", group)[after] if after < 2 else f"(?:{group}:){{{after - 2}}}{last_two}"
        forms.append(f"{left}::{right}")
    return f"(?:{'|'.join(forms)})"


IPV6 = _ipv6()

_ALNUM, _LDH = "[A-Za-z0-9]", "[A-Za-z0-9-]"


def _label(longest: int) -> str:
    """A host name's label. Hyphens in both third and fourth place would claim to be Punycode."""
    rest = (
        f"{_ALNUM}{_LDH}{{0,{longest - 4}}}{_ALNUM}|-{_ALNUM}(?:{_LDH}{{0,{longest - 5}}}{_ALNUM})?"
    )
    return f"{_ALNUM}(?:{_LDH}?{_ALNUM}|{_LDH}(?:{rest}))?"


# These label lengths keep the whole within 253 characters without a second counter.
_HOSTNAME = rf"{_label(63)}(?:\.{_label(30)}){{0,6}}"

_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_SUBDOMAIN = f"{_ALNUM}+(?:-+{_ALNUM}+)*"
_EMAIL = (
    rf'(?:{_ATOM}(?:\.{_ATOM})*|"(?:[ !#-\[\]-~]|\\[ -~])+")'
    rf"@(?:{_SUBDOMAIN}(?:\.{_SUBDOMAIN})*|\[(?:{IPV4}|IPv6:{IPV6})\])"
)

_PERCENT = f"%{HEX}{{2}}"
_INTERNATIONAL = r"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\U00010000-\U0001fffd\U00020000-\U0002fffd"
_IN_URI = "A-Za-z0-9._~!$&'()*+,;="


def _in_uri(extra: str, letters: str = "") -> str:
    return f"(?:[{_IN_URI}{extra}{letters}-]|{_PERCENT})"


def _uri(letters: str, relative: bool) -> str:
    character = partial(_in_uri, letters=letters)
    authority = rf"//(?:{character(':')}*@)?(?:\[{IPV6}\]|{character('')}*)(?::[0-9]*)?"
    rooted, segment = f"/{character(':@/')}*", character(":@")
    scheme = "[A-Za-z][A-Za-z0-9+.-]*:"
    after_scheme = f"(?:{authority}(?:{rooted})?|/(?:{segment}{character(':@/')}*)?)"
    rootless = f"{scheme}(?:{segment}{character(':@/')}*)?"
    if relative:
        start = f"(?:{scheme})?{after_scheme}|{rootless}|(?:{character('@')}+(?:{rooted})?)?"
    else:
        start = f"{scheme}{after_scheme}|{rootless}"
    return rf"(?:{start})(?:\?{character(':@/?')}*)?(?:#{character(':@/?')}*)?"


_VARIABLE = r"[A-Za-z0-9_]+(?:\.[A-Za-z0-9_]+)*(?::[1-9][0-9]{0,2}|\*)?"
_URI_TEMPLATE = (
    rf"(?:[!#$&(-;=?-\[\]_a-z~]|{_PERCENT}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"
)
_POINTER = "(?:/(?:[^/~]|~[01])*)*"


def _regex(depth: int) -> str:
    """Patterns that are valid in every common dialect."""
    escaped = r"\\[dDwWsSnrt.*+?()\[\]{}|^$\\/]"
    members = rf"(?:a-[fz]|A-[FZ]|[01]-9|[A-Za-z0-9_ .,:;/@#%+*?!=$()]|{escaped})+"
    atom = rf"[^\\\[\](){{}}|*+?^$]|{escaped}|\[\^?{members}-?\]"
    if depth:
        atom += rf"|\((?:\?:)?{_regex(depth - 1)}\)"
    counts = r"\{(?:[0-9]{1,3},?|[01],[1-9][0-9]{0,2}|[2-9],[1-9][0-9]{1,2})\}"
    return rf"(?:[|^$]|(?:{atom})(?:(?:[*+?]|{counts})\??)?)*"


_ANYTHING = "(?s:.*)"
_SOME_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_SOME_TIME = "[0-9]{2}:[0-9]{2}:[0-9]{2}[0-9.,:Zz+-]*"
_SOME_URI = "[A-Za-z][A-Za-z0-9+.-]*:[^ ]*"

# Each format's pattern, and a pattern for a superset unless the first is exact.
_FORMATS: dict[str, tuple[str, str | None]] = {
    "date": (DATE, _SOME_DATE),
    "time": (_CLOCK + _OFFSET, _SOME_TIME),
    "date-time": (f"{DATE}[Tt]{_CLOCK}{_OFFSET}", f"{_SOME_DATE}[Tt ]{_SOME_TIME}"),
    "duration": (
        f"P(?:{_DURATION_DATE}(?:{_DURATION_TIME})?|{_DURATION_TIME}|{_N}W)",
        "[+-]?[Pp].*",
    ),
    "email": (_EMAIL, "(?s:.*@.*)"),
    "idn-email": (_EMAIL, "(?s:.*@.*)"),
    "hostname": (_HOSTNAME, r"[^ /:@]+"),
    "idn-hostname": (_HOSTNAME, r"[^ /:@]+"),
    "ipv4": (IPV4, None),
    "ipv6": (IPV6, None),
    "uri": (_uri("", relative=False), _SOME_URI),
    "uri-reference": (_uri("", relative=True), "[^ ]*"),
    "iri": (_uri(_INTERNATIONAL, relative=False), _SOME_URI),
    "iri-reference": (_uri(_INTERNATIONAL, relative=True), "[^ ]*"),
    "uri-template": (_URI_TEMPLATE, _ANYTHING),
    "uuid": (f"{HEX}{{8}}(?:-{HEX}{{4}}){{3}}-{HEX}{{12}}", None),
    "json-pointer": (_POINTER, None),
    # The `jsonschema` package refuses a count such as 100, so it is not written.
    "relative-json-pointer": (f"(?:0|[1-9]{{1,8}}0?)(?:#|{_POINTER})", "(?s:[0-9].*)"),
    "regex": (_regex(depth=2), _ANYTHING),
}

_LONG_URI = 2000
INTEGER_FORMATS = {"int32": (-(2**31), 2**31 - 1), "int64": (-(2**63), 2**63 - 1)}


def string_format(name: str) -> Language | None:
    """The language of a known format. Any other is only an annotation."""
    return _compiled(name) if name in _FORMATS else None


def for_long_limit(language: Language, longest: int | None) -> Language | None:
    """A subset of a format that keeps within a long `maxLength`, where counting it all is costly.

    GBNF needs a rule for each state at each length. For a whole URI that takes megabytes.
    """
    if longest is None or longest < _LONG_URI or language.name != "uri":
        return None
    return _uri_counted_by_part()


@cache
def _uri_counted_by_part() -> Language:
    """Only the path and the query are counted in characters, and they have just one loop."""
    rest = determinize(compile_regex(f"{_in_uri(':@/?')}*")).to_expr(0, 1300)
    server = rf"(?:\[{IPV6}\]|[{_IN_URI}-]{{0,253}})(?::[0-9]{{0,5}})?"
    authority = compile_regex(f"//{server}|//{_in_uri(':')}{{0,40}}@{server}")
    after_scheme = alt(
        seq(authority, optional(seq(compile_regex("[/?]"), rest))),
        seq(compile_regex(f"/?{_in_uri(':@?')}"), rest),
        compile_regex("/?"),
    )
    scheme = compile_regex("[A-Za-z][A-Za-z0-9+.-]{0,15}:")
    fragment = compile_regex(f"(?:#{_in_uri(':@/?')}{{0,99}})?")
    return Language("uri", seq(scheme, after_scheme, fragment))


@cache
def _compiled(name: str) -> Language:
    narrow, wide = _FORMATS[name]
    return Language(name, compile_regex(narrow), partial(compile_regex, wide) if wide else None)
