"""POSIX classes and `{,n}` in a schema's pattern, judged by Pydantic's regex engine and by `re`."""

import json
import random
import re

import pytest
from pydantic_core import SchemaValidator, core_schema

import llamarail as lr
from llamarail._regex.respelling import to_ecma

NAMES = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit"
CHARACTERS = [*map(chr, range(130)), "é", "\uffff", "🦊"]


def matcher(pattern):
    constraint = lr.json_schema({"type": "string", "pattern": pattern})
    return lambda text: constraint.matches(json.dumps(text, ensure_ascii=False))


@pytest.mark.parametrize("form", ["[[:{}:]]", "[[:^{}:]]", "[^é[:{}:]]", "[[:{}:]_-]"])
def test_posix_classes_mean_what_they_do_in_pydantic(form):
    for name in NAMES.split():
        pattern = f"^{form.format(name)}$"
        judge = SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
        assert list(filter(matcher(pattern), CHARACTERS)) == list(filter(judge, CHARACTERS)), name


def test_a_dash_beside_a_posix_class_makes_no_range():
    assert "".join(filter(matcher("^[+-[:digit:]-z]$"), CHARACTERS)) == "+-0123456789z"


def test_an_open_lower_bound_means_what_it_does_in_python():
    rng = random.Random(0)
    atoms = ["a", "(ab)", "(?:a|b)", "[a{,2}]", r"\{", r"\x61", "."]
    for _ in range(40):
        pattern = "".join(rng.choice(atoms) + rng.choice(["", "{,2}", "{,1}?"]) for _ in range(2))
        matches = matcher(f"^{pattern}$")
        for _ in range(30):
            text = "".join(rng.choices("aaab{0", k=rng.randrange(5)))
            assert matches(text) == bool(re.fullmatch(pattern, text)), (pattern, text)


@pytest.mark.parametrize(
    "pattern",
    ["[:digit:]", r"\[[:digit:]]", "[[:odd:]]", "[a[:digit:]", r"a\{,2}", "^{,2}", "(?:{,2})"],
)
def test_what_only_looks_alike_is_left_alone(pattern):
    assert to_ecma(pattern) == pattern
