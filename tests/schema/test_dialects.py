"""Each dialect must come to the same constraint as its standard spelling."""

import copy
import json
import random

import pytest
from jsonschema import Draft202012Validator

import llamarail as lr
from llamarail._schema.dialects import standardize
from tests.support.generators import random_schema
from tests.support.warned import ours

pytestmark = pytest.mark.filterwarnings(
    "error::llamarail.LlamarailWarning", "ignore:Ollama will not enforce"
)

INT, STR, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def record(required=None, **properties):
    return {"type": "object", "properties": properties} | (
        {"required": required} if required else {}
    )


def described(constraint):
    return json.loads(constraint._compiled.describe().partition("\n")[2])


SPELLINGS = [
    ({"type": "OBJECT", "properties": {"a": {"type": "STRING"}}}, record(a=STR)),
    ({"type": "dict", "properties": {"a": {"type": "float"}}}, record(a={"type": "number"})),
    ({"type": "tuple", "items": {"type": "long"}}, {"type": "array", "items": INT}),
    ({"type": "ArrayList", "items": {"type": "any"}}, {"type": "array", "items": {}}),
    ({"type": ["Bigint", "int", None]}, {"type": ["integer", "null"]}),
    ({"type": "string, integer"}, {"type": ["string", "integer"]}),
    ({**STR, "nullable": True}, {"type": ["string", "null"]}),
    ({**STR, "x-nullable": True, "enum": ["a"]}, {"type": ["string", "null"], "enum": ["a", None]}),
    ({"allOf": [INT], "nullable": True}, {"anyOf": [{"allOf": [INT]}, NULL]}),
    ({"const": 1, "nullable": True}, {"anyOf": [{"const": 1}, NULL]}),
    ({**record(a=INT), "required": None, "enum": None, "description": None}, record(a=INT)),
    ({"type": "object", "properties": [], "required": {}}, record()),
    (
        record(a={**INT, "required": True}, b={**INT, "required": False}),
        record(["a"], a=INT, b=INT),
    ),
    (
        record(a={**record(b={**INT, "required": True}), "required": True}),
        record(["a"], a=record(["b"], b=INT)),
    ),
    ({"type": "object", "properties": {"a": INT, "required": ["a"]}}, record(["a"], a=INT)),
    (
        {"type": "array", "items": record(a=INT), "required": ["a"]},
        {"type": "array", "items": record(["a"], a=INT)},
    ),
    ({**STR, "pattern": "^[[:digit:]]{,2}$"}, {**STR, "pattern": "^[0-9]{0,2}$"}),
    (
        {"type": "object", "patternProperties": {"^[[:lower:]]$": INT}},
        {"type": "object", "patternProperties": {"^[a-z]$": INT}},
    ),
    ({"type": "ARRAY", "max_items": "2"}, {"type": "array", "maxItems": 2}),
    ({"type": "INTEGER", "enum": ["1", "20"]}, {**INT, "enum": [1, 20]}),
    ({"any_of": [{"type": "INTEGER"}, {"type": "NULL"}]}, {"anyOf": [INT, NULL]}),
    ({"type": "OBJECT", "anyOf": [{"type": "STRING"}, INT]}, {"anyOf": [STR, INT]}),
    ({**record(a=INT, b=STR), "propertyOrdering": ["b", "a"]}, record(b=STR, a=INT)),
]


@pytest.mark.parametrize(("dialect", "standard"), SPELLINGS)
def test_a_dialect_is_its_standard_spelling_everywhere(dialect, standard):
    Draft202012Validator.check_schema(standard)
    given = copy.deepcopy(dialect)
    ours, theirs = lr.json_schema(given), lr.json_schema(standard)
    assert described(ours) == standard
    assert ours.to_gbnf() == theirs.to_gbnf()
    assert ours.to_ollama_format() == theirs.to_ollama_format()
    assert given == dialect


@pytest.mark.parametrize(
    ("schema", "accepted", "refused"),
    [
        (
            {"$ref": "#/components/a", "components": {"a": {"type": "INTEGER", "nullable": True}}},
            ["1", "null"],
            ['"a"'],
        ),
        (
            {**DRAFT_7, "$ref": "#/definitions/a", "nullable": True, "definitions": {"a": INT}},
            ["1", "null"],
            ['"a"'],
        ),
        ({"ref": "#/defs/a", "defs": {"a": {"type": "INTEGER"}}}, ["1"], ["null"]),
        (
            {**record(a={"$ref": "#/$defs/a"}), "$defs": {"a": {**INT, "required": True}}},
            ['{"a": 1}'],
            ["{}"],
        ),
        ({"not": {**STR, "nullable": True}}, ["1"], ["null", '"a"']),
        ({"oneOf": [INT, {"type": ["string", "null"]}], "nullable": True}, ["null", "1"], ["[]"]),
        ({**STR, "nullable": False}, ['"a"'], ["null"]),
    ],
)
def test_dialects_behind_references_and_combinators(schema, accepted, refused):
    assert list(filter(lr.json_schema(schema).matches, accepted + refused)) == accepted


def test_data_and_property_names_are_left_alone():
    data = {"type": "OBJECT", "nullable": True, "properties": [], "required": True, "enum": None}
    names = dict.fromkeys(["type", "nullable", "required", "properties", "pattern"], STR)
    schema = {
        "properties": {**names, "a": {"const": data}, "b": {"enum": [data]}, "c": {"const": None}},
        "default": data,
        "examples": [data],
    }
    assert described(lr.json_schema(schema)) == schema


def test_standard_schemas_are_left_alone():
    rng = random.Random(0)
    for _ in range(500):
        text = json.dumps(random_schema(rng))
        schema = json.loads(text)
        standardize(schema)
        assert json.dumps(schema) == text


def test_the_relaxed_check_reads_the_dialect_too():
    item = {"type": "STRING", "nullable": True, "pattern": r"^([[:digit:]]+)\1$"}
    constraint = lr.json_schema(
        {"type": "list", "items": item, "uniqueItems": True, "contains": {}}, strict=False
    )
    assert constraint.parse('["11", null]') == ["11", None]
    for text in ('["12"]', "[null, null]"):
        with pytest.raises(lr.OutputError, match="breaks"):
            constraint.parse(text)


ROWS = {"type": "array", "items": record(a=INT), "required": ["a"]}


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"not": ROWS}, "[{}]"),
        ({"oneOf": [ROWS, {"type": "array"}, INT]}, "[{}]"),
        ({"not": {"$ref": "#/$defs/rows"}, "$defs": {"rows": ROWS}}, "[{}]"),
        ({**DRAFT_7, **ROWS}, "[{}]"),
        (record(rows=ROWS, row={"$ref": "#/properties/rows/items"}), '{"row": {}}'),
    ],
)
def test_required_is_not_moved_where_that_could_change_more(schema, text):
    with pytest.warns(lr.LlamarailWarning, match="required at #.* is ignored"):
        constraint = lr.json_schema(schema)
    assert constraint.matches(text) == Draft202012Validator(schema).is_valid(json.loads(text))


def test_nullable_does_not_move_what_a_reference_points_into():
    schema = record(a={"allOf": [INT], "nullable": True}, b={"$ref": "#/properties/a/allOf/0"})
    with pytest.warns(lr.LlamarailWarning, match="nullable at #/properties/a is ignored"):
        assert lr.json_schema(schema).matches('{"a": 1, "b": 2}')


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (record(pet={"breed": STR, "legs": INT}), "pet has no keyword.*'breed', 'legs'"),
        (record(a={"title": STR, "format": STR}), "a has no keyword.*'title', 'format'"),
        ({"tools": ["saw"], "schema": "public"}, "# has no keyword.*'tools'"),
        (record(["street"], home=record(street=STR)), "# names 'street', which only 'home'"),
        ({"$defs": {"a": INT}}, "# has no keyword"),
        (record(a={"anyof": [INT]}), "#/properties/a has no keyword.*'anyof'"),
        (record(a={"type": "object", "city": STR}), "a has fields outside properties.*'city'"),
        (
            record(avoid={"type": "array", "items": STR, "enum": ["soy"]}),
            "'avoid' can never be written.*#/properties/avoid",
        ),
        (record(a=record(n={**INT, "enum": ["1"]})), "'n' can never.*#/properties/a/properties/n"),
        (
            {"allOf": [{**record(a=INT), "additionalProperties": False}, record(b=INT)]},
            "'b' can never be written: the object at #",
        ),
        (record(**{name: {"typo": 1} for name in "abcdefg"}), "properties/e .*; and 2 more$"),
    ],
)
def test_what_is_not_plain_gets_one_warning_with_its_place(schema, words):
    with pytest.warns(lr.LlamarailWarning, match=words) as caught:
        lr.json_schema(schema)
    assert [warning.filename for warning in ours(caught)] == [__file__]


@pytest.mark.parametrize(
    "schema",
    [
        {"breed": STR, "legs": INT},
        {"title": STR, "format": STR},
        {"schema": STR, "table": STR},
        {"text": STR},
        {"name": "string", "age": "int"},
        {"type": "object", "city": STR, "required": ["city"]},
    ],
)
def test_a_whole_schema_that_is_a_map_of_fields_is_refused(schema):
    with pytest.raises(lr.ConstraintError, match="outside properties"):
        lr.json_schema(schema, strict=False)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        record(a={}, b={"description": "anything", "default": {"a": 1}, "x-order": {"a": 1}}),
        record(["b"], a=record(c=INT)),
        record(a=False, b={"not": {}}),
        {**STR, "vendor": STR},
        {**record(a=INT), "$defs": {"unused": {"typo": 1}}},
        {**record(a=INT, b=INT), "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {**record(a=INT), "anyOf": [record(a=STR), record(b=INT)]},
        {"anyOf": [{**record(a=INT), "additionalProperties": False}, record()], **record(b=INT)},
    ],
)
def test_ordinary_schemas_get_no_warning(schema):
    assert lr.json_schema(schema).relaxed == ()


@pytest.mark.parametrize("key", ["maxlength", "max_length", "MaxLength"])
def test_a_keyword_in_another_case_is_named(key):
    with pytest.warns(lr.LlamarailWarning, match=rf"{key} at #/items .* write maxLength"):
        lr.json_schema({"type": "array", "items": {"type": "string", key: 3}})
