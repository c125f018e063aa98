"""An independent verdict on JSON texts: `jsonschema`, with exact numbers and ECMA-262 patterns."""

import json
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

FORMATS = {
    *("date", "date-time", "duration", "email", "hostname", "idn-email", "idn-hostname", "ipv4"),
    *("ipv6", "iri", "iri-reference", "json-pointer", "regex", "relative-json-pointer", "time"),
    *("uri", "uri-reference", "uri-template", "uuid"),
}
CHECKER = Draft202012Validator.FORMAT_CHECKER
assert set(CHECKER.checkers) >= FORMATS, "install jsonschema[format]"

_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": _SPACE}
_OUTSIDE = {
    "$": r"\Z",
    ".": r"[^\n\r\u2028\u2029]",
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
    "[^]": r"[\s\S]",
    "[]": "(?!)",
}
_TOKEN = regex.compile(r"\[\^?(?:\\.|[^\]\\])*\]|\\.|.", regex.DOTALL)


@cache
def _ecma(pattern):
    """The same pattern for the `regex` module, whose version 1 has nested classes."""

    def shorthand(token):
        letter = token[1:]
        if token[0] == "\\" and letter.lower() in _CLASSES:
            return f"[{'^' * letter.isupper()}{_CLASSES[letter.lower()]}]"
        return token

    def member(token):
        return "\\" + token if token in "[&|~" else shorthand(token)

    def translate(token):
        if token in _OUTSIDE:
            return _OUTSIDE[token]
        if token[0] == "[":
            inside = regex.sub(r"(?<=\\[dwsDWS])-|-(?=\\[dwsDWS])|(?<=-)-", r"\\-", token[1:-1])
            return "[" + "".join(map(member, regex.findall(r"(?s)\\.|.", inside))) + "]"
        return shorthand(token)

    return regex.compile("".join(map(translate, _TOKEN.findall(pattern))), regex.V1)


def _multiple_of(validator, step, value, schema):
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is no multiple of {step}")


class _Exact(float):
    """A float that remembers its decimal spelling, for `multipleOf`."""

    def __new__(cls, spelling):
        number = super().__new__(cls, spelling)
        number.decimal = Decimal(spelling)
        return number

    def __str__(self):
        return str(self.decimal)


def _without_dialects(schema):
    """A `$schema` keyword would switch back to the stock validator, without `_multiple_of`."""
    return {key: value for key, value in schema.items() if key != "$schema"}


def repeated_keys(text):
    """The keys that some object of a JSON text has twice."""
    found = []
    json.loads(text, object_pairs_hook=lambda pairs: found.extend(_twice(pairs)))
    return found


def _twice(pairs):
    return [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]


def first_error(schema, text):
    """Why a JSON text is invalid, or None."""
    draft = validators.validator_for(schema, default=Draft202012Validator)
    judge = validators.extend(draft, {"multipleOf": _multiple_of})
    if isinstance(schema, dict):
        schema = _without_dialects(schema)
    ecma = SimpleNamespace(search=lambda pattern, string: _ecma(pattern).search(string))
    with patch("jsonschema._keywords.re", ecma), patch("jsonschema._utils.re", ecma):
        errors = judge(schema, format_checker=CHECKER, registry=Registry())
        error = next(errors.iter_errors(json.loads(text, parse_float=_Exact)), None)
    return error and f"{error.message[:200]} at {error.json_path}"
