"""What the design promises beyond validity: spelling, key order, refusals and relaxing."""

import json

import pytest

import llamarail as lr

INT = {"type": "integer"}
PAIR = {"type": "object", "properties": {"a": INT, "b": INT}}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


@pytest.mark.parametrize(
    ("schema", "options", "accepted", "refused"),
    [
        (PAIR, {}, ['{"a": 1, "b": 2}', "{}"], ['{"b": 2, "a": 1}', '{"a":1}', '{"c": 1}', "{} "]),
        (PAIR, {"whitespace": "compact"}, ['{"a":1,"b":2}'], ['{"a": 1}']),
        (
            PAIR,
            {"whitespace": "flexible"},
            ['{\n  "a" : 1 ,"b":2\n}'],
            ["{" + " " * 33 + "}", "{}\n"],
        ),
        (PAIR, {"extra_keys": True}, ['{"a": 1, "ab": [], "": 0}'], ['{"c": 1, "a": ""}']),
        ({**PAIR, "patternProperties": {"^x": INT}}, {}, ['{"a": 1, "xy": 2}'], ['{"y": 2}']),
        ({"type": "object", "properties": {}}, {}, ["{}"], ['{"a": 1}']),
        (
            {"allOf": [{"properties": {"z": INT}}], **PAIR, "anyOf": [{"properties": {"c": INT}}]},
            {},
            ['{"z": 0, "a": 1, "c": 2}'],
            ['{"a": 1, "z": 0}'],
        ),
        ({**PAIR, "dependentRequired": {"a": ["c"]}}, {}, ['{"a": 1, "c": 0}'], ['{"a": 1}']),
        ({"type": "string"}, {}, [r'"\ud83e\udd8a\/"'], [r'"\ud83e"', r'"\udd8a"']),
        ({**DRAFT_4, **INT, "minimum": 1, "exclusiveMinimum": True}, {}, ["2"], ["1"]),
        ({**DRAFT_4, "const": 1}, {}, ["1"], ["2"]),
        ({**DRAFT_4, "oneOf": [{"const": 1}, INT]}, {}, [], ["1", "2"]),
        ({**INT, "format": "int32"}, {}, [str(-(2**31))], [str(2**31)]),
        ({"type": "number", "multipleOf": 0.01}, {}, ["19.99", "-3"], ["0.001"]),
        ({"pattern": r"^\p{Script=Greek}+$", "type": "string"}, {}, ['"αβ"'], ['"ab"']),
        (
            {"type": "array", "items": {**INT, "minimum": 1, "maximum": 3}, "uniqueItems": True},
            {},
            ["[3, 1]"],
            ["[1, 1]"],
        ),
    ],
)
def test_texts(schema, options, accepted, refused):
    if not accepted:
        with pytest.raises(lr.ConstraintError, match="no value satisfies"):
            lr.json_schema({**schema, **INT}, **options)
        return
    constraint = lr.json_schema(schema, **options)
    assert [text for text in accepted + refused if constraint.matches(text)] == accepted


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems at #/properties/a~1b .*strict=False"),
        ({"type": "object", "minProperties": 2}, "minProperties at #/properties/a~1b"),
        ({"pattern": r"(a)\1"}, "pattern at #/properties/a~1b .*position 3"),
        ({"$ref": "https://example.com/s.json"}, r"\$ref at #/properties/a~1b .*never fetched"),
        ({"$ref": "#/$defs/missing"}, "does not exist"),
        ({"type": "text"}, "type at #/properties/a~1b names 'text'"),
        ({"minLength": -1}, "minLength at #/properties/a~1b must be"),
        ({"allOf": [PAIR], "unevaluatedProperties": False}, "unevaluatedProperties at"),
        ({**INT, "minimum": 2, "maximum": 1}, "nothing can be written for #/properties/a~1b"),
        ({"$ref": "#"}, "no value satisfies"),
        (7, "must be an object or a boolean"),
    ],
)
def test_refusals_name_the_place(inner, message):
    with pytest.raises(lr.ConstraintError, match=message):
        lr.json_schema({"type": "object", "properties": {"a/b": inner}, "required": ["a/b"]})


def test_relaxed_keywords_are_listed_and_checked():
    constraint = lr.json_schema({"type": "array", "uniqueItems": True}, strict=False)
    assert constraint.relaxed == ("uniqueItems at #",)
    assert constraint.parse("[1, 2]") == [1, 2]
    with pytest.raises(lr.OutputError, match="uniqueItems"):
        constraint.parse("[1, 1.0]")


@pytest.mark.parametrize(
    "envelope",
    [
        {"type": "json_schema", "json_schema": {"name": "n", "schema": PAIR}},
        {"type": "json_object", "schema": PAIR},
        {"response_format": {"type": "json_schema", "name": "n", "schema": PAIR}},
        {"type": "function", "function": {"name": "n", "parameters": PAIR}},
        {"name": "n", "description": "d", "parameters": PAIR},
        "\ufeff" + json.dumps(PAIR),
    ],
)
def test_envelopes_give_the_same_constraint(envelope):
    assert lr.json_schema(envelope).to_gbnf() == lr.json_schema(PAIR).to_gbnf()


def test_changing_the_schema_later_changes_nothing():
    schema = {"enum": [1]}
    constraint = lr.json_schema(schema)
    schema["enum"].append(2)
    assert not constraint.matches("2") and "2" not in constraint._definition.describe()
