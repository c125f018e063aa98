"""What the design promises beyond validity: spelling, key order, refusals and relaxing."""

import json

import pytest

import llamarail as lr

INT = {"type": "integer"}
UNIQUE_WITH_ONE = {"uniqueItems": True, "contains": {"const": 1}}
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
        (
            {
                "allOf": [{"properties": {"a": INT}}, {"patternProperties": {"^x": INT}}],
                "anyOf": [{"required": ["a"]}, {"properties": {"a": {"const": 1}}}],
                "unevaluatedProperties": False,
            },
            {"extra_keys": True},
            ['{"a": 1, "x1": 2}'],
            ['{"a": 1, "b": 2}'],
        ),
        (
            {"items": {"enum": [[1], [1.0], [True], {"a": []}, {}]}, "uniqueItems": True},
            {},
            ['[[true], {"a": []}, [1], {}]'],
            ["[[1], [1.0]]", '[{"a": []}, {}, {"a": []}]', "[{}, {}]"],
        ),
        ({"allOf": [{"prefixItems": [INT]}], "unevaluatedItems": False}, {}, ["[1]"], ["[1, 2]"]),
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
        ({"type": "array", **UNIQUE_WITH_ONE}, "uniqueItems at #/properties/a~1b .*strict=False"),
        (
            {"type": "object", "minProperties": 3, "propertyNames": {"enum": ["a", "b"]}},
            "minProperties at #/properties/a~1b",
        ),
        ({"pattern": r"(a+)\1"}, "pattern at #/properties/a~1b .*position 4"),
        ({"$ref": "https://example.com/s.json"}, r"\$ref at #/properties/a~1b .*never fetched"),
        ({"$ref": "#/$defs/missing"}, "does not exist"),
        ({"type": "text"}, "type at #/properties/a~1b names 'text'"),
        ({"minLength": -1}, "minLength at #/properties/a~1b must be"),
        ({"anyOf": [PAIR], "unevaluatedProperties": False}, "unevaluatedProperties at"),
        ({**INT, "minimum": 2, "maximum": 1}, "nothing can be written for #/properties/a~1b"),
        ({"$ref": "#"}, "no value satisfies"),
        (7, "must be an object or a boolean"),
    ],
)
def test_refusals_name_the_place(inner, message):
    with pytest.raises(lr.ConstraintError, match=message):
        lr.json_schema({"type": "object", "properties": {"a/b": inner}, "required": ["a/b"]})


def test_relaxed_keywords_are_listed_and_checked():
    constraint = lr.json_schema({"type": "array", **UNIQUE_WITH_ONE}, strict=False)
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
    assert not constraint.matches("2") and "2" not in constraint._compiled.describe()


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
RELAXED = {"anyOf": [{"type": "array", **UNIQUE_WITH_ONE}, {"type": "string"}, INT]}


@pytest.mark.parametrize(
    ("schema", "accepted", "refused"),
    [
        ({**DRAFT_7, "prefixItems": [{}], "items": INT}, "[1]", '["a"]'),
        ({**DRAFT_7, "contains": INT, "minContains": 0}, "[1]", "[]"),
        ({"contains": {"format": "int32"}, "maxContains": 1}, "[1]", "[1, 9999999999]"),
        ({**INT, "maximum": 1e23}, str(int(1e23)), str(10**23)),
        ({**INT, "enum": [1e23]}, str(int(1e23)), "1e+23"),
        ({"minimum": 1e15, "not": INT}, "null", "10000000000000000.5"),
        ({"exclusiveMinimum": 17976931348623157 * 10**292 - 1}, "null", "1"),
        ({**INT, "multipleOf": 86400, "minimum": -86400}, "-86400", "8640"),
        ({**INT, "multipleOf": 10**6}, "0", "0000000"),
        ({**INT, "multipleOf": 65537, "minimum": 1, "maximum": 10**6}, "131074", "0"),
        (
            {"minimum": -999, "maximum": 0, "multipleOf": 331, "not": {"multipleOf": 337}},
            "-993",
            "0",
        ),
        ({"oneOf": [{"const": n % 999} for n in range(1000)]}, "998", "0"),
        ({"anyOf": [{"const": str(n)} for n in range(2500)]}, '"2499"', '"2500"'),
        ({"pattern": r"^[\s\S]{0,65535}$", "minLength": 1}, '"a"', '""'),
        ({"oneOf": [{"maxLength": 2**31 - 1}, INT]}, '"a"', "1"),
        ({"format": "hostname"}, '"my.bucket.s3-website-ap-southeast-2.example.com"', '"a_b"'),
        (
            {"$id": "app://h/root", "$ref": "app://h/a", "$defs": {"a": {"$id": "a", **INT}}},
            "1",
            "[]",
        ),
        ({"name": "f", "title": "F", "inputSchema": PAIR}, "{}", "1"),
        ({"json_schema": {"name": "f", "schema": PAIR}}, "{}", "1"),
    ],
)
def test_edges(schema, accepted, refused):
    constraint = lr.json_schema(schema)
    assert constraint.matches(accepted) and not constraint.matches(refused)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"anyOf": [{"format": "ipv4"}, {"pattern": r"^(a+)\1$"}]}, '"1.2.3.4"', '"junk"'),
        ({"pattern": r"^(?<d>\d+)\k<d>$"}, '"11"', r'"11\n"'),
        ({"pattern": r"^(\d+)\1$"}, '"11"', '"٣٣"'),
        (
            {"dependencies": {"a": {"properties": {"a": UNIQUE_WITH_ONE}}}},
            '{"a": [1]}',
            '{"a": [1, 1]}',
        ),
        ({**DRAFT_7, "anyOf": [PAIR], "unevaluatedProperties": False}, '{"a": 1}', '{"c": 1}'),
        ({**RELAXED, "pattern": r"^\p{L}$"}, '"é"', "[1, 1]"),
        ({**RELAXED, "minimum": 0, "exclusiveMinimum": True}, "1", "[1, 1]"),
        ({**RELAXED, "items": [INT]}, "[1, 2]", "[1, 1]"),
        ({**INT, "multipleOf": 65537}, "131074", "1"),
    ],
)
def test_the_check_reads_a_relaxed_schema_as_the_compiler_does(schema, valid, invalid):
    constraint = lr.json_schema(schema, strict=False, extra_keys=True)
    assert constraint.parse(valid) == json.loads(valid) and constraint.matches(invalid)
    with pytest.raises(lr.OutputError, match="breaks"):
        constraint.parse(invalid)


def list_of(kind):
    anchor = {"item": {"$dynamicAnchor": "item", "type": kind}}
    return {"$id": f"{kind}s", "$ref": "list", "$defs": anchor}


def test_a_dynamic_reference_takes_the_anchor_of_the_way_that_led_to_it():
    generic = {"$id": "list", "type": "array", "items": {"$dynamicRef": "#item"}}
    constraint = lr.json_schema(
        {
            "$id": "https://example.com/root",
            "prefixItems": [list_of("string"), list_of("integer"), {"$ref": "list"}],
            "$defs": {"list": {**generic, "$defs": {"any": {"$dynamicAnchor": "item"}}}},
        }
    )
    assert constraint.matches('[["a"], [1], [null]]')
    assert not constraint.matches("[[1]]") and not constraint.matches('[[], ["a"]]')
