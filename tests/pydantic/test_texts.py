"""Texts at the edge of a type, most of which the JSON Schema that Pydantic emits gets wrong."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple

import pydantic as p
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, TypeAdapter, ValidationError
from pydantic.json_schema import SkipJsonSchema

import llamarail as lr
from llamarail._pydantic.moments import depends_on_the_clock
from tests.support.zoo import UNCHANGED, ZOO, Level, limited, text


class Swapped(BaseModel, populate_by_name=True):
    a: int = Field(0, alias="b")
    b: str = Field("", alias="a")


class Shadowed(BaseModel):
    inner: int = Field(0, validation_alias=AliasChoices(AliasPath("outer", "x"), "inner"))
    outer: dict[str, Any]


class CheckedDefault(BaseModel):
    size: int = Field(None, validate_default=True)


class Keyed(BaseModel, frozen=True):
    tags: tuple[str, ...] | list[int] | None = Field(default_factory=list)


class Lenient(BaseModel):
    size: p.OnErrorOmit[int]


class Route(NamedTuple):
    stops: int | list[int] = []  # noqa: RUF012


# Each entry is a type or its name in the zoo, values that it takes, and values that it refuses.
EDGES = [
    ("date", ["2000-02-29"], ["2024-02-30", "2023-02-29", "1900-02-29", "0000-01-01"]),
    ("date_range", ["2020-02-29", "2021-03-01"], ["2020-02-28", "2021-03-02"]),
    ("past_date", ["2001-01-01"], ["2999-01-01"]),
    ("future_datetime", ["2999-01-01T00:00:00"], ["2001-01-01T00:00:00Z"]),
    ("datetime", ["2020-01-01T23:59:59"], ["2020-01-01T23:59:60Z", "2020-01-01T24:00:00Z"]),
    ("naive", ["2020-01-01T00:00:00"], ["2020-01-01T00:00:00Z", "2020-01-01T00:00:00+01:00"]),
    ("aware", ["2020-01-01T00:00:00-08:00"], ["2020-01-01T00:00:00"]),
    (
        "aware_range",
        ["2020-06-19T23:59:59.9Z"],
        ["2020-06-20T00:00:00Z", "2020-06-19T23:00:00-02:00"],
    ),
    ("time", ["00:00:00"], ["24:00:00", "12:00:60"]),
    ("office_hours", ["09:00:00", "17:29:59.999"], ["08:59:59.999", "17:30:00"]),
    ("timedelta", ["PT90M", "P2W", "P400D"], ["P9999999999D", "PT999999999H", "P", "PT"]),
    ("timedelta_range", ["PT49H", "P2DT1H30M"], ["PT0S", "-PT1S", "PT50H", "P2DT1H30M0.1S"]),
    (
        "uuid4",
        ["123E4567-e89b-42d3-a456-426614174000"],
        ["123e4567-e89b-12d3-a456-426614174000", "123e4567-e89b-42d3-c456-426614174000"],
    ),
    ("decimal", [1.5, "1.5", 7], ["abc", "NaN", "Infinity", ""]),
    ("money", [9999.99, "-9999.99"], [10000, "10000", 0.001, "0.001"]),
    ("decimal_below_one", ["0.00", 0.99], [0, "0", "1.0"]),
    ("decimal_range", ["0.1001", 99.5], ["0.1", 0.1, "100.0", "-1"]),
    (limited(Fraction, ge=-0.7), ["-0.69"], ["-0.7"]),
    (limited(Decimal, ge=0.1, le=0.3), ["0.1", 0.3], ["0.09"]),
    ("decimal_step", [0.15, "0.15"], [0.16, "0.16"]),
    (limited(Decimal, max_digits=20, decimal_places=2), ["9" * 18 + ".99"], ["1" + "0" * 18]),
    (
        "http_url",
        ["http://a.io:65535", "https://3m.com/a?b#c", "https://a.io/" + "a" * 1000],
        [
            "ftp://a.io",
            "http://a.io:99999",
            "http://a.1",
            "http://xn--a.com",
            "http://a.io/" + "a" * 2083,
        ],
    ),
    ("short_url", ["https://example.com/"], ["https://examples.com"]),
    (
        "email",
        ["a@b.testing"],
        ["a@b", "a@b.test", "a@b.local", "a@ab--c.com", "a..b@c.com", "a@b..com", "a@b.c1"],
    ),
    ("ipv4", ["255.0.0.1"], ["01.2.3.4", "1.2.3.256"]),
    ("ipv4_network", ["10.128.0.0/9"], ["10.128.0.0/8", "10.0.0.1/31", "10.0.0.0/33"]),
    ("ipv6_network", ["2001:db8::/29"], ["2001:db8::/28", "::1/127"]),
    ("set", [["a", "a"]], [[1]]),
    ("set_of_anything", [[1, None]], [[[1]], [{}]]),
    ("set_of_models", [[{"parts": [1], "note": 1}]], [[{"parts": [], "note": []}]]),
    ("distinct_set", [["c", "a"]], [["a", "a"], ["a"]]),
    (set[Keyed], [[{"tags": ["a"]}]], [[{}], [{"tags": [1]}]]),
    ("int_keys", [{"-3": ""}], [{"a": ""}, {"100": ""}]),
    ("int_enum_keys", [{"2": 0, "1": 0}], [{"3": 0}]),
    ("patterned_keys", [{"ab": 0}], [{"A": 0}, {"abcd": 0}]),
    ("stripped", ["abc"], ["  a", "ab\u2003", "\n\n\n"]),
    ("rust_pattern", ["Éa"], ["A²", "Ab\n"]),
    ("compiled_pattern", ["AB", "ab\n"], ["ac"]),
    (Annotated[text(to_lower=True), UNCHANGED, Field(pattern="^[A1]$")], ["1"], ["A"]),
    ("tidy", [], [{"word": "abcdef", "longer": "ab", "by_word": {}, "path": "ab"}]),
    ("bytes_lengths", ["abcd"], ["éééé"]),
    ("base64_str", ["YQ=="], ["/w==", "YQ"]),
    ("embedded_json", ["[1,2]", "[1, 2]"], ["[0]", "[1", [1]]),
    ("strict_int", [1], [1.0]),
    ("open_interval", [5e-324], [0, 0.0, 1.0]),
    ("float_step", [3999999.99], [123456789.07, 0.001]),
    (limited(Literal[1, 2, 3], gt=1), [2], [1]),
    (limited(Level, lt=2), [1], [2]),
    (limited(Literal["a", "abc"], min_length=2), ["abc"], ["a"]),
    (limited(Literal["a", "b"], pattern="a"), ["a"], ["b"]),
    ("tagged_union", [{"kind": "cat"}], [{}, {"lives": 1}]),
    ("callable_tag", [{"kind": "puppy"}], [{}]),
    ("untagged_pets", [[{}, {"kind": "dog"}, {}]], [[{}, {}, {}]]),
    (
        "alias_paths",
        [{"names": ["Ada", "King"], "address": {"city": "London"}}],
        [{"first": "Ada", "last": "King", "city": "London"}],
    ),
    ("extra_allowed", [{"other": "x"}], [{"z": "x"}, {"size": "x"}]),
    ("extra_typed", [{"name": "", "x": 1}], [{"name": "", "x": 0}]),
    (Swapped, [{"b": 1, "a": "x"}], [{"b": 1}, {"a": "x"}]),
    (Shadowed, [{"outer": {"x": 1}}], [{"inner": 1, "outer": {"x": "a"}}]),
    (CheckedDefault, [{"size": 1}], [{}]),
    ("dataclass", [{"width": 1.5, "scale": 2}], [{"width": 0}]),
    ("named_tuple", [[1]], [[], [1, "a", 2]]),
    (Lenient, [{"size": 1}], [{}]),
    (set[Route], [[[1]]], [[[]]]),
    (set[p.NameEmail | int], [[1]], [["ada@example.com"]]),
    ("twice_encoded", [{"data": "WVE9PQ==", "word": "YWI="}], [{"data": "-EE=", "word": "YWI="}]),
    ("hex_encoded", [{"data": "59513d3D"}], [{"data": "59"}]),
    (limited(float, multiple_of=3), [2**53 - 2, -3], [9030592212772635]),
    (limited(Annotated[float, UNCHANGED], multiple_of=101), [202], [101 * (10**14 - 1)]),
    (limited(float, multiple_of=3600), [3600 * 10**12], [1800]),
    (limited(p.ByteSize, multiple_of=3), [6], ["7B"]),
    (
        Annotated[p.AnyUrl, p.Strict()],
        ["https://u:p%40@a.io/b%20c?d#e"],
        ["https://a.io/[b]", "https://a.io/%zz", "https://a.io/#a#b", "https://u%@a.io"],
    ),
]
if tuple(map(int, p.VERSION.split(".")[:2])) >= (2, 14):  # Older ones judge these differently.
    EDGES += [
        (limited(bytes, pattern="^é$"), ["é"], ["e"]),
        (limited(Decimal, multiple_of=Decimal("1e-12")), ["9" * 15], ["55012322197497200203"]),
        (limited(timedelta, multiple_of=3), ["PT6S"], ["PT4S"]),
        ("twice_encoded", [], [{"data": "WVE9PQ==", "word": "QQ=="}]),
    ]


@pytest.mark.parametrize(("kind", "taken", "refused"), EDGES, ids=[str(e[0])[-30:] for e in EDGES])
def test_the_grammar_agrees_with_pydantic(kind, taken, refused):
    annotation = ZOO[kind] if isinstance(kind, str) else kind
    constraint, judge = lr.typed(annotation), TypeAdapter(annotation)
    for value in taken:
        constraint.parse(json.dumps(value, ensure_ascii=False))
    for value in refused:
        written = json.dumps(value, ensure_ascii=False)
        with pytest.raises(ValidationError):
            judge.validate_json(written)
        assert not constraint.matches(written), written


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("int", "1e30"),
        ("int", "1" * 4301),
        ("strict_int", "1e2"),
        ("finite_float", "1e999"),
        ("decimal", "1e999"),
        ("open_interval", "0.99999999999999999999"),
        ("open_interval", "1e-400"),
        ("any", r'"\ud800"'),
        ("literal_keys", '{"a": 1, "a": 2}'),
    ],
    ids=lambda value: value[:20],
)
def test_spellings_that_pydantic_refuses(name, written):
    with pytest.raises(ValidationError):
        TypeAdapter(ZOO[name]).validate_json(written)
    assert not lr.typed(ZOO[name]).matches(written)


def test_extra_keys_never_stand_for_a_field():
    aliased = lr.typed(ZOO["aliases"], extra_keys=True)
    assert aliased.matches('{"full name": "", "other": "x"}')
    assert not aliased.matches('{"full name": "", "age": "x"}')
    assert not lr.typed(ZOO["extra_forbidden"], extra_keys=True).matches('{"other": 1}')


def test_an_ignored_key_does_not_count_towards_a_length():
    filled = lr.typed(limited(ZOO["partial_typed_dict"], min_length=1), extra_keys=True)
    assert filled.parse('{"verbose": true}') == {"verbose": True}
    assert not filled.matches('{"other": 1}')


def test_the_past_and_the_future_meet_near_now():
    past, future = lr.typed(p.PastDatetime), lr.typed(p.FutureDatetime)
    for now in (datetime.now(UTC), datetime.now()):
        before, after = (f'"{(now + timedelta(minutes=n)).isoformat()}"' for n in (-30, 30))
        assert past.parse(before) < now < future.parse(after)
        assert not past.matches(after) and not future.matches(before)


def test_a_field_that_is_hidden_from_the_schema_keeps_its_default():
    class Row(BaseModel):
        name: str
        row_id: SkipJsonSchema[int] = 0

    assert lr.typed(Row).parse('{"name": "a"}').row_id == 0
    assert not lr.typed(Row).matches('{"name": "a", "row_id": 1}')


@pytest.mark.parametrize(
    ("annotation", "taken", "refused"),
    [
        (Annotated[int, p.PlainValidator(int)], "1", '"a"'),
        (Annotated[int, p.BeforeValidator(len, json_schema_input_type=str)], '"a"', "1"),
        (Annotated[object, p.PlainValidator(len), p.WithJsonSchema({"type": "array"})], "[]", "1"),
        (p.SkipValidation[list[Level]], "[1]", "[3]"),
        (set[Annotated[list[int], p.AfterValidator(tuple)]], "[[1]]", "[1]"),
        (set[Annotated[p.NameEmail, p.AfterValidator(str)]], '["a@b.io"]', '["a"]'),
        (dict[Annotated[p.NameEmail, p.AfterValidator(str)], int], '{"a@b.io": 1}', '{"a": 1}'),
        (Annotated[str, p.AfterValidator(len), Field(gt=1)], '"ab"', "2"),
        (limited(int | str, max_length=2), '"ab"', "1"),
        (Annotated[int, p.PlainValidator(int), p.WithJsonSchema({"type": "string"})], '"1"', "1"),
        (Annotated[Any, p.BeforeValidator(str), Field(max_length=9)], "1", "x"),
    ],
)
def test_the_input_of_a_custom_validator(annotation, taken, refused):
    constraint = lr.typed(annotation)
    assert constraint.parse(taken) == TypeAdapter(annotation).validate_json(taken)
    assert not constraint.matches(refused)


def test_a_function_is_called_with_the_arguments():
    def area(width: p.PositiveInt, height: int = 2):
        return width * height

    assert lr.typed(area).parse('{"width": 3}') == 6
    assert not lr.typed(area).matches('{"width": 0}')


@pytest.mark.parametrize("digits", ["12345678901234567.89", "19.90", "0.10000000000000000001"])
def test_a_decimal_keeps_its_digits_beside_a_float(digits):
    text = f"[{digits}, [{digits}], {digits}]"
    exact, (listed,), real = lr.typed(tuple[Decimal | None, list[Decimal], float]).parse(text)
    assert (str(exact), str(listed), real) == (digits, digits, float(digits))


def test_a_decimal_in_a_union_keeps_its_digits_or_is_refused():
    long = "1234567890123456.78"
    assert lr.typed(Decimal | Literal["n/a"]).parse(long) == Decimal(long)
    with pytest.raises(lr.OutputError, match="would lose digits"):
        lr.typed(Decimal | str).parse(long)


def test_a_validator_before_a_decimal_still_gets_a_number():
    rounded = Annotated[Decimal, p.BeforeValidator(lambda it: round(it, 1))]
    assert lr.typed(rounded).parse("1.50") == Decimal("1.5")
    assert type(lr.typed(float | Decimal).parse("1.50")) is float


@pytest.mark.parametrize("marker", [UNCHANGED, p.PlainValidator(str), p.SkipValidation()])
def test_a_bound_from_the_clock_is_noticed_behind_a_validator(marker):
    assert depends_on_the_clock(TypeAdapter(Annotated[p.FutureDatetime, marker]).core_schema)
    assert not depends_on_the_clock(TypeAdapter(Annotated[datetime, marker]).core_schema)
