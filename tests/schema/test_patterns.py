"""Patterns beside each other and beside lengths, judged by `jsonschema`; and those too large."""

import json
import random
from itertools import product
from typing import Annotated

import pytest
from pydantic import Field

import llamarail as lr
from llamarail._grammar import lengths, limits
from tests.support.generators import random_assertive_pattern
from tests.support.judge import first_error
from tests.support.walks import byte_vocabulary, random_walk

SHORT_TEXTS = ["".join(text) for size in range(6) for text in product("ab", repeat=size)]
STACKED = "^" + "".join(f"(?=.*{letter})" for letter in "abcdefghijklmnopqrst")
EXPONENTIAL = "a[ab]{40}$"


def check(schema, texts):
    """Returns the verdicts that were met."""
    try:
        constraint = lr.json_schema(schema)
    except lr.ConstraintError as error:
        assert "no value satisfies" in str(error), schema
        constraint = None
    else:
        walked = random_walk(constraint, byte_vocabulary(), random.Random(0), 150)
        assert first_error(schema, walked) is None, (schema, walked)
    verdicts = {text: first_error(schema, text) is None for text in map(json.dumps, texts)}
    for text, is_valid in verdicts.items():
        assert bool(constraint and constraint.matches(text)) == is_valid, (schema, text)
    return set(verdicts.values())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("^.{0,100}b$", "^a.{0,100}$"),
        ("^a{0,100}b{0,100}$", "^.{0,100}$"),
        ("^a{0,100}-[ab]{0,100}$", "^[a-]{0,100}b{0,100}$"),
        ("a.{0,100}b", "^.{0,100}-"),
    ],
)
@pytest.mark.parametrize("negated", [False, True])
def test_two_patterns_with_long_counts(first, second, negated):
    other = {"not": {"pattern": second}} if negated else {"pattern": second}
    schema = {"type": "string", "pattern": first, "allOf": [other]}
    sizes = (0, 1, 99, 100, 101)
    texts = ["a" * i + dash + "b" * j for i, j, dash in product(sizes, sizes, ("", "-"))]
    assert check(schema, texts) == {True, False}


def check_random_combination(rng):
    def keywords():
        found = {"pattern": random_assertive_pattern(rng, backreferences=False)}
        if rng.random() < 0.5:
            found["pattern"] = rng.choice(["^[ab]{2,4}$", "^a.{0,3}b?$", "^(ab){1,2}$|^b{3,}$"])
        return found | ({rng.choice(["minLength", "maxLength"]): 3} if rng.random() < 0.3 else {})

    combined = rng.choice(
        [{"allOf": [keywords()]}, {"not": keywords()}, {"oneOf": [keywords(), keywords()]}]
    )
    check({"type": "string", **keywords(), **combined}, SHORT_TEXTS)


@pytest.mark.parametrize("seed", [0, 400])
def test_random_combinations(monkeypatch, seed):
    monkeypatch.setattr(lengths, "LONGEST_UNROLLED", 1)
    rng = random.Random(seed)
    for _ in range(12):
        check_random_combination(rng)


def test_keys_and_enums_under_a_length_lookahead():
    pattern = r"^(?=.{1,253}$)([a-z]{1,63}\.)*[a-z]{1,63}$"
    fits, too_long = (("a" * 49 + ".") * 5 + "b" * size for size in (3, 4))
    assert check({"enum": [fits, too_long], "pattern": pattern}, [fits, too_long]) == {True, False}
    keyed = {"patternProperties": {pattern: {"type": "null"}}, "additionalProperties": {"const": 1}}
    values = [{key: value} for key in (fits, too_long, "A") for value in (None, 1)]
    assert check(keyed, values) == {True, False}


def test_a_quote_keeps_a_counted_pattern():
    schema = {"type": "string", "x-quote": True, "pattern": "^[a-z ]{3,20}$"}
    constraint = lr.json_schema(schema, source="an old stone bridge over the river")
    spans = ["an", "an old", "an old stone bridge", "an old stone bridge over"]
    assert [constraint.matches(f'"{span}"') for span in spans] == [False, True, True, False]


def test_ollama_is_warned_of_a_length_lookahead_that_it_cannot_take():
    pattern = r"^(?=.{1,253}$)([a-z]{1,63}\.)*[a-z]{1,63}$"
    with pytest.warns(lr.LlamarailWarning, match="the pattern or format at #"):
        sent = lr.json_schema({"type": "string", "pattern": pattern}).to_ollama_format()
    assert sent == {"type": "string"}


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 30_000)


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize(
    ("keywords", "valid", "invalid"),
    [
        ({"pattern": STACKED}, "abcdefghijklmnopqrst", "abc"),
        ({"pattern": EXPONENTIAL, "maxLength": 50}, "a" * 41, "b" * 41),
        ({"not": {"pattern": EXPONENTIAL}}, "b" * 41, "a" * 41),
    ],
)
def test_a_pattern_that_is_too_large_is_relaxed(keywords, valid, invalid):
    fields = {"big": {"type": "string", **keywords}, "small": {"pattern": "^(?!x)[a-z]$"}}
    schema = {"type": "object", "properties": fields}
    with pytest.raises(lr.ConstraintError, match=r"pattern at #/properties/big.*limit.*strict="):
        lr.json_schema(schema)
    constraint = lr.json_schema(schema, strict=False)
    assert constraint.relaxed == ("pattern at #/properties/big",)
    assert not constraint.matches('{"small": "x"}')
    assert constraint.matches(json.dumps({"big": "a" * 51})) == ("maxLength" not in keywords)
    assert constraint.parse(json.dumps({"big": valid})) == {"big": valid}
    with pytest.raises(lr.OutputError):
        constraint.parse(json.dumps({"big": invalid}))


@pytest.mark.usefixtures("small_budget")
def test_many_patterns_that_are_too_large_are_all_relaxed():
    fields = {str(number): {"pattern": f"{STACKED}{number}"} for number in range(30)}
    assert len(lr.json_schema({"properties": fields}, strict=False).relaxed) == 30


@pytest.mark.usefixtures("small_budget")
def test_a_field_pattern_that_is_too_large_is_relaxed():
    constraint = lr.typed(Annotated[str, Field(pattern=EXPONENTIAL, max_length=50)], strict=False)
    assert len(constraint.relaxed) == 1
    assert constraint.parse(f'"{"a" * 41}"') == "a" * 41
    with pytest.raises(lr.OutputError):
        constraint.parse('"a"')
