"""The check of relaxed keywords: it agrees with `jsonschema`, and it always ends."""

import json

import pytest

import llamarail as lr
from llamarail._schema import checker
from tests.support.corpus import read_cases


@pytest.fixture(autouse=True)
def short_deadline(monkeypatch):
    monkeypatch.setattr(checker, "SECONDS", 0.5)


BACKTRACKING = r"^(a|aa)+(.*)\2\1b$"
LAYERS = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": BACKTRACKING}, "a" * 80 + "b!"),
        (
            {"unevaluatedProperties": False, "patternProperties": {BACKTRACKING: True}},
            {"a" * 80 + "b!": 1},
        ),
        ({"$ref": "#/$defs/d0", "$defs": LAYERS | {"d60": True}}, 1),
    ],
    ids=["a pattern", "a key", "references"],
)
def test_a_check_that_would_take_for_ever_is_given_up(schema, value):
    with pytest.raises(lr.OutputError, match="too long to check"):
        checker.check_relaxed(schema, json.dumps(value))


def test_huge_counts_are_not_written_out():
    with pytest.raises(lr.OutputError, match="too large"):
        checker.check_relaxed({"pattern": r"(.*)\1(?:(?:a{900}){900}){900}"}, '"a"')


@pytest.mark.parametrize(
    "schema",
    [
        {"minimum": 0, "exclusiveMinimum": True, "maximum": 2, "exclusiveMaximum": False},
        {"exclusiveMinimum": 0, "exclusiveMaximum": 3},
        {"minimum": 1, "maximum": 3, "exclusiveMaximum": True},
    ],
)
def test_bounds_are_read_as_in_any_draft(schema):
    for inside in ("1", "2"):
        checker.check_relaxed(schema, inside)
    for outside in ("0", "3"):
        with pytest.raises(lr.OutputError, match="breaks"):
            checker.check_relaxed(schema, outside)


def test_a_brace_is_text():
    checker.check_relaxed({"pattern": r"^(.*)\1x{e}$"}, '"aax{e}"')
    with pytest.raises(lr.OutputError, match="does not match"):
        checker.check_relaxed({"pattern": r"^(.*)\1x{e}$"}, '"aay"')


def test_unevaluated_properties_as_in_the_official_suite(shared):
    groups = read_cases(shared / "corpus" / "json-schema-suite.jsonl.gz")
    groups = [it for it in groups if "unevaluatedProperties" in it["name"]]
    assert groups
    for group in groups:
        for test in group["tests"]:
            try:
                checker.check_relaxed(group["schema"], json.dumps(test["data"]))
            except lr.OutputError as error:
                assert not test["valid"], (group["name"], error)
            else:
                assert test["valid"], group["name"]
