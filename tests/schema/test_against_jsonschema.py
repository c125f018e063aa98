"""Random schemas, formats and numbers, judged by `jsonschema`."""

import json
import random
import struct
from fractions import Fraction
from math import isfinite

import pytest

import llamarail as lr
from tests.support.generators import random_schema, random_value
from tests.support.judge import FORMATS, first_error
from tests.support.walks import byte_vocabulary, random_walk

# Many of these schemas hold mistakes, which is not what is tested here.
pytestmark = pytest.mark.filterwarnings("ignore::llamarail.LlamarailWarning")


def has_object(value):
    return isinstance(value, dict) or (isinstance(value, list) and any(map(has_object, value)))


def check_random_schema(rng, make=random_schema):
    """Returns whether the schema compiled, so that refusing all of them cannot pass."""
    schema = make(rng)
    values = [random_value(rng) for _ in range(25)]
    try:
        constraint = lr.json_schema(schema, extra_keys=rng.random() < 0.7)
    except lr.ConstraintError as error:
        if "no value satisfies" not in str(error):
            return False
        constraint = None
    for value in values:
        text = json.dumps(value)
        is_valid = first_error(schema, text) is None
        if constraint and constraint.matches(text):
            assert is_valid, (schema, text)
        elif not has_object(value) and "format" not in str(schema):  # Both of those narrow.
            assert not is_valid, (schema, text)
    for _ in range(6 if constraint else 0):
        text = random_walk(constraint, byte_vocabulary(), rng, 40)
        assert first_error(schema, text) is None, (schema, text)
    return constraint is not None


@pytest.mark.parametrize("seed", range(8))
def test_random_schemas(seed):
    rng = random.Random(seed)
    assert sum(check_random_schema(rng) for _ in range(40)) >= 28


def random_extension(rng):
    """A schema that extends others, and limits what none of them evaluates."""
    keyword, evaluating = rng.choice(
        [
            ("unevaluatedProperties", ("properties", "patternProperties", "additionalProperties")),
            ("unevaluatedItems", ("prefixItems", "items", "contains")),
        ]
    )

    def part():
        while True:
            schema = random_schema(rng, 1)
            if isinstance(schema, dict) and schema.keys() & {keyword, *evaluating}:
                return schema

    applicator = rng.choice(["allOf", "allOf", "anyOf", "oneOf"])
    closed = {
        **part(),
        applicator: [part()],
        "$ref": "#/$defs/base",
        keyword: random_schema(rng, 0),
    }
    return {rng.choice(["not", "then"]): closed, "if": True, "$defs": {"base": part()}}


def test_unevaluated_keys_and_items():
    rng = random.Random(0)
    assert sum(check_random_schema(rng, random_extension) for _ in range(80)) >= 40


@pytest.mark.parametrize("name", sorted(FORMATS))
def test_formats_write_only_valid_strings(name):
    schema = {"type": "string", "format": name}
    constraint, rng = lr.json_schema(schema), random.Random(0)
    for _ in range(40):
        text = random_walk(constraint, byte_vocabulary(), rng, 80)
        assert first_error(schema, text) is None, text


def test_dates_follow_the_calendar():
    schema = {"type": "string", "format": "date"}
    constraint = lr.json_schema(schema)
    for year in (0, 1, 4, 100, 400, 1900, 2000, 2023, 2024, 9999):
        for month in range(14):
            for day in (0, 1, 28, 29, 30, 31, 32):
                text = f'"{year:04}-{month:02}-{day:02}"'
                assert constraint.matches(text) == (first_error(schema, text) is None), text


def random_float(rng):
    kind = rng.randrange(3)
    if kind:
        return round(rng.uniform(-200, 200), rng.randrange(4)) * 10.0 ** (
            rng.randint(-8, 20) * (kind - 1)
        )
    value = struct.unpack("d", rng.randbytes(8))[0]
    return value if isfinite(value) else 0.0


def test_bounds_admit_just_the_floats_between_them():
    rng = random.Random(0)
    for _ in range(60):
        low, high = sorted([random_float(rng), random_float(rng)])
        names = (
            rng.choice(["minimum", "exclusiveMinimum"]),
            rng.choice(["maximum", "exclusiveMaximum"]),
        )
        schema = {"type": "number", **dict(zip(names, (low, high), strict=True))}
        constraint = lr.json_schema(schema)
        for value in [low, high, *(random_float(rng) for _ in range(30))]:
            assert constraint.matches(repr(value)) == (first_error(schema, repr(value)) is None), (
                schema,
                value,
            )
        for _ in range(5):
            text = random_walk(constraint, byte_vocabulary(), rng)
            assert first_error(schema, text) is None, (schema, text)
            assert Fraction(repr(low)) <= Fraction(text) <= Fraction(repr(high))


def test_free_numbers_cover_every_float_and_int64():
    rng, number = random.Random(0), lr.json_schema({"type": "number"})
    for value in [
        5e-324,
        1.7976931348623157e308,
        -(2**63),
        *(random_float(rng) for _ in range(300)),
    ]:
        assert number.matches(repr(value)), value
    assert not number.matches("1e999")
    assert lr.json_schema({"type": "integer"}).matches(str(2**63 - 1))


def test_integer_ranges_and_steps():
    rng = random.Random(0)
    for _ in range(40):
        low, high = sorted(rng.sample(range(-130, 1200), 2))
        step = rng.choice([1, 1, 2, 7, 10])
        high = max(high, low + step)
        constraint = lr.json_schema(
            {"type": "integer", "minimum": low, "maximum": high, "multipleOf": step}
        )
        found = [n for n in range(-140, 1230) if constraint.matches(str(n))]
        assert found == [n for n in range(low, high + 1) if n % step == 0]


@pytest.mark.parametrize("pattern", ["^(ab)*$", "^(a|bbb)(aaaaa)*$", "^a+(-a+)*$", "^.*$"])
def test_a_pattern_with_lengths_has_no_dead_end(pattern):
    rng = random.Random(0)
    for low, high in [(0, 3), (6, 6), (5, 6), (11, 13), (30, None), (3, 400)]:
        schema = {"type": "string", "pattern": pattern, "minLength": low}
        schema |= {"maxLength": high} if high else {}
        constraint = lr.json_schema(schema)
        for _ in range(10):
            assert first_error(schema, random_walk(constraint, byte_vocabulary(), rng)) is None
