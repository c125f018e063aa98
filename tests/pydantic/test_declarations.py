"""Keywords that a type adds to its JSON Schema, with Pydantic and `jsonschema` as the judges."""

import copy
import dataclasses
import enum
import json
import pickle
import random
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

import pydantic as p
import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, WithJsonSchema, create_model
from pydantic_core import core_schema
from typing_extensions import TypedDict

import llamarail as lr
from tests.support.walks import byte_vocabulary, random_walk
from tests.support.zoo import UNCHANGED, ZOO, Cat, Color, Dog, Tree, limited

pytestmark = pytest.mark.filterwarnings("error::llamarail.LlamarailWarning")


def declaring(annotation, **keywords):
    return Annotated[annotation, Field(json_schema_extra=keywords)]


def edited(annotation, edit):
    return Annotated[annotation, Field(json_schema_extra=edit)]


def holding(annotation, default=...):
    return create_model("Order", item=(annotation, default))


def configured(extra, **fields):
    return create_model("Form", __config__=ConfigDict(json_schema_extra=extra), **fields)


def without_null(schema):
    schema.update(schema.pop("anyOf")[0])


def without_titles(schema):
    for part in schema.values() if isinstance(schema, dict) else schema:
        if isinstance(part, dict | list):
            without_titles(part)
    if isinstance(schema, dict) and isinstance(schema.get("title"), str):
        del schema["title"]


class Sku(str):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())

    @classmethod
    def __get_pydantic_json_schema__(cls, schema, handler):
        return handler(schema) | {"pattern": "^[A-Z]+$", "maxLength": 3}


class AllRequired:
    def __get_pydantic_json_schema__(self, schema, handler):
        reference = handler(schema)
        target = handler.resolve_ref_schema(reference)
        target["required"] = list(target["properties"])
        return reference


class Span(BaseModel):
    start: int = 0
    days: int = 0

    @p.model_validator(mode="after")
    def unchanged(self):
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, schema, handler):
        described = handler.resolve_ref_schema(handler(schema))
        described["properties"]["days"]["maximum"] = 7
        return described


class Twig(BaseModel, json_schema_extra={"required": ["twigs"]}):
    twigs: declaring(list["Twig"], maxItems=1) = []


class Size(enum.StrEnum):
    SMALL = "s"
    RETIRED = "xs"

    @classmethod
    def __get_pydantic_json_schema__(cls, schema, handler):
        return handler.resolve_ref_schema(handler(schema)) | {"enum": ["s"]}


@p.with_config(json_schema_extra={"minProperties": 1})
class Flags(TypedDict, total=False):
    tone: declaring(str, const="dry")


@p.dataclasses.dataclass(config=ConfigDict(json_schema_extra={"required": ["kg"]}))
class Crate:
    weight: int = Field(1, alias="kg", json_schema_extra={"maximum": 9})


@dataclasses.dataclass
class Tile:
    side: declaring(int, minimum=1)


class Pair(NamedTuple):
    left: declaring(int, enum=[1, 2])


class Code(p.RootModel[str]):
    root: str = Field(json_schema_extra={"maxLength": 2})


def paint(coats: int = Field(json_schema_extra={"maximum": 3})):
    return coats


# Each entry is a type, values that it takes, and values that only its declarations refuse.
ENFORCED = {
    "enum": (declaring(str, enum=["a", "b"]), ["a"], ["c"]),
    "enum_members": (configured({"properties": {"a": {"const": Color.RED}}}, a=str), [], []),
    "both_limits": (declaring(limited(int, ge=0, le=9), minimum=5, maximum=99), [5, 9], [4]),
    "wider_enum": (declaring(Literal["a", "b"], enum=["b", "c", 1]), ["b"], ["a"]),
    "pattern": (declaring(limited(str, max_length=3), pattern="^a"), ["abc"], ["b"]),
    "format": (declaring(str, format="date"), ["2024-02-29"], ["soon"]),
    "restated_format": (
        declaring(datetime, format="date-time"),
        ["2020-01-01T00:00:00Z"],
        ["2020-01-01T00:00:00"],
    ),
    "url": (
        declaring(p.HttpUrl, pattern="^https://", format="uri"),
        ["https://a.io/b"],
        ["http://a.io/b", "https://a.io/%zz"],
    ),
    "date": (declaring(date, pattern="-01$"), ["2020-02-01"], ["2020-02-02"]),
    "optional": (declaring(str | None, enum=["a", None]), ["a", None], ["b"]),
    "optional_inside": (declaring(str, enum=["a"]) | None, ["a", None], ["b"]),
    "one_branch": (declaring(int, minimum=1) | str, [1, "a"], [0]),
    "items": (declaring(list[str], items={"enum": ["a"]}, minItems=1), [["a"]], [[], ["b"]]),
    "unique": (declaring(list[bool], uniqueItems=True), [[True, False]], [[True, True]]),
    "unique_strings": (declaring(list[str], uniqueItems=True), [["a", "b"]], [["a", "a"]]),
    "contains": (
        declaring(list[int], contains={"const": 1}, minContains=2),
        [[1, 0, 1]],
        [[1, 0]],
    ),
    "negation": (declaring(str, **{"not": {"const": "n/a"}}), ["n"], ["n/a"]),
    "keys": (dict[declaring(str, enum=["a"]), int], [{"a": 1}], [{"b": 1}]),
    "set": (limited(set[declaring(str, enum=["a", "b"])], min_length=2), [["b", "a"]], []),
    "embedded": (p.Json[list[declaring(int, maximum=1)]], ["[1]"], []),
    "any": (declaring(Any, type="integer"), [1], ["a"]),
    "after_validator": (declaring(Annotated[int, UNCHANGED], multipleOf=5), [10], [11]),
    "callable": (edited(int, lambda schema: schema.update(maximum=3)), [3], [4]),
    "callable_inside": (
        edited(list[str], lambda schema: schema["items"].update(maxLength=1)),
        [["a"]],
        [["ab"]],
    ),
    "callable_on_branch": (
        edited(int | None, lambda schema: schema["anyOf"][0].update(minimum=1)),
        [1, None],
        [0],
    ),
    "null_removed": (edited(Tree | None, without_null), [{"label": ""}], [None]),
    "with_json_schema": (Annotated[Decimal, WithJsonSchema({"type": "string"})], ["1.5"], [1.5]),
    "closed_dict": (
        Annotated[
            dict[str, int],
            WithJsonSchema({"additionalProperties": False, "properties": {"b": {}, "a": {}}}),
        ],
        [{"b": 1, "a": 2}],
        [{"c": 1}],
    ),
    "type_hook": (list[Sku], [["ABC"]], [["abc"], ["ABCD"]]),
    "outer_keyword_wins": (
        create_model("Order", item=(Sku, Field(json_schema_extra={"maxLength": 5}))),
        [{"item": "ABCDE"}],
        [{"item": "ABCDEF"}, {"item": "a"}],
    ),
    "model_hook": (tuple[Span, Span], [[{"days": 7}, {}]], [[{}, {"days": 8}]]),
    "edited_definition": (Annotated[Cat, AllRequired()], [{"kind": "cat", "lives": 1}], [{}]),
    "on_a_model": (declaring(Cat, required=["lives"]) | Dog, [{"lives": 1}], []),
    "on_an_enum": (
        holding(declaring(Color, enum=["red"])),
        [{"item": "red"}],
        [{"item": 'gr"een'}],
    ),
    "enum_hook": (Size, ["s"], ["xs"]),
    "config": (
        configured({"dependentRequired": {"a": ["b"]}}, a=(int, 0), b=(int, 0)),
        [{}, {"a": 1, "b": 2}],
        [{"a": 1}],
    ),
    "config_condition": (
        configured(
            {"if": {"properties": {"a": {"const": 1}}}, "then": {"required": ["b"]}},
            a=int,
            b=(int, 0),
        ),
        [{"a": 2}, {"a": 1, "b": 2}],
        [{"a": 1}],
    ),
    "config_callable": (
        configured(lambda schema, cls: schema["properties"]["a"].update(enum=[1]), a=int),
        [{"a": 1}],
        [{"a": 2}],
    ),
    "recursive": (Twig, [{"twigs": [{"twigs": []}]}], [{"twigs": [{}]}]),
    "typed_dict": (Flags, [{"tone": "dry"}], [{}, {"tone": "wet"}]),
    "pydantic_dataclass": (Crate, [{"kg": 9}], [{}, {"kg": 10}]),
    "dataclass": (Tile, [{"side": 1}], [{"side": 0}]),
    "named_tuple": (Pair, [[2]], [[3]]),
    "root_model": (Code, ["ab"], ["abc"]),
    "function": (paint, [{"coats": 3}], [{"coats": 4}]),
}


@pytest.mark.parametrize("name", ENFORCED)
def test_a_declared_keyword_is_enforced(name):
    annotation, taken, refused = ENFORCED[name]
    constraint, adapter = lr.typed(annotation), TypeAdapter(annotation)
    judge = Draft202012Validator(
        adapter.json_schema(), format_checker=Draft202012Validator.FORMAT_CHECKER
    )
    for value in taken:
        constraint.parse(json.dumps(value))
    for value in refused:
        adapter.validate_json(json.dumps(value))
        assert not judge.is_valid(value)
        assert not constraint.matches(json.dumps(value)), value
    rng = random.Random(name)
    for _ in range(10):
        written = random_walk(constraint, byte_vocabulary(), rng, 40)
        adapter.validate_json(written)
        judge.validate(json.loads(written))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_extra_argument_of_field_is_enforced():
    review = lr.typed(create_model("Review", mood=(str, Field(enum=["glad", "cross"]))))
    assert review.matches('{"mood": "glad"}')
    assert not review.matches('{"mood": "purple"}')


@pytest.mark.parametrize("name", ZOO)
def test_annotations_change_nothing(name):
    def annotate(schema):
        without_titles(schema)
        schema.update({"examples": [1], "x-widget": {"enum": []}, "description": "Anything"})

    plain, annotated = lr.typed(ZOO[name]), lr.typed(edited(ZOO[name], annotate))
    rng = random.Random(name)
    for source, other in [(plain, annotated), (annotated, plain)] * 2:
        assert other.matches(random_walk(source, byte_vocabulary(), rng, 40))


def test_a_schema_for_serializing_changes_nothing():
    shown = WithJsonSchema({"type": "string"}, mode="serialization")
    for annotation in (Annotated[int, shown], Annotated[int, p.PlainValidator(int), shown]):
        assert lr.typed(annotation).matches("1")
        assert not lr.typed(annotation).matches('"1"')


def fail(schema):
    raise KeyError("size")


class Endless(BaseModel, json_schema_extra={"required": ["next"]}):
    name: declaring(str, enum=["a"])
    next: "Endless" = None


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (declaring(int, enum=["a"], minimum=1), r"enum at Order\.item .*no value"),
        (declaring(int, type="string"), r"type at Order\.item .*no value"),
        (declaring(str, type="text", maxLength=1), "type at .*'text'"),
        (declaring(int, minimum="one", maximum=1), "minimum at .*finite number"),
        (declaring(str, enum="ab"), r"enum at Order\.item must be a list$"),
        (declaring(list[str], items={"enum": [1]}), r"enum at Order\.item\[\]"),
        (declaring(int, **{"$ref": "https://example.com/a"}), "never fetched"),
        (dict[declaring(int, minimum=1), int], "minimum at .*keys.*a string"),
        (edited(int, fail), r"Schema of Order\.item raised KeyError\('size'\)"),
        (
            configured({"properties": {"a": {"enum": ["x"]}}}, a=(int, 0)),
            r"enum at Order\.item\.a ",
        ),
        (holding(declaring(int, enum=[]), 0), r"enum at Order\.item"),
        (Endless, "no value"),
        (limited(set[declaring(Literal["a", "b"], const="a")], min_length=2), r"Order\.item"),
        (set[Annotated[Any, WithJsonSchema({"type": "array"})]], "type at"),
    ],
)
def test_a_keyword_that_no_value_can_meet_is_refused(annotation, message, strict):
    with pytest.raises(lr.ConstraintError, match=message):
        lr.typed(holding(annotation), strict=strict)


@pytest.mark.parametrize(
    ("annotation", "taken", "refused"),
    [
        (declaring(str, pattern=r"^(\w+) \1$"), "bye bye", "not at all"),
        (declaring(str, pattern=r"^(a+)b\1$", minLength=3), "aabaa", "aab"),
    ],
)
def test_a_keyword_that_cannot_be_enforced_is_refused_or_checked(annotation, taken, refused):
    with pytest.raises(lr.ConstraintError, match=r"pattern at Order\.item.*strict=False"):
        lr.typed(holding(annotation))
    constraint = lr.typed(holding(annotation), strict=False)
    assert constraint.relaxed == ("pattern at Order.item",)
    assert constraint.parse(json.dumps({"item": taken})).item == taken
    with pytest.raises(lr.OutputError, match="pattern"):
        constraint.parse(json.dumps({"item": refused}))


def test_a_type_that_is_at_fault_itself_is_still_refused():
    with pytest.raises(lr.ConstraintError, match="FilePath"):
        lr.typed(tuple[declaring(int, const=1), p.FilePath])


def test_what_the_validator_relaxes_is_not_blamed_on_a_keyword():
    form = configured({"required": ["a"]}, a=(limited(int, multiple_of=100_003), 0))
    constraint = lr.typed(form, strict=False)
    assert len(constraint.relaxed) == 1 and not constraint.matches("{}")


def test_a_hook_in_a_web_of_models_runs_a_few_times_for_each():
    calls, size = [], 40
    config = ConfigDict(json_schema_extra=lambda schema: calls.append(schema), defer_build=True)
    models = {}
    for n in range(size):
        neighbours = [m for m in (n // 2, 2 * n + 1, 2 * n + 2) if m < size]
        fields = {f"to_{m}": (f"Node{m} | None", None) for m in neighbours}
        models[f"Node{n}"] = create_model(f"Node{n}", __config__=config, **fields)
    models["Node0"].model_rebuild(_types_namespace=models)
    assert lr.typed(models["Node0"]).matches('{"to_1": {"to_3": {}}}')
    assert size <= len(calls) <= 3 * size


def test_the_emitted_schema_stays_as_it_was():
    choices = {"type": "string", "enum": ["a"]}
    extra = Field(json_schema_extra=lambda schema: schema["items"]["enum"].append("b"))
    order = create_model("Order", item=(list[Annotated[str, WithJsonSchema(choices)]], extra))
    before = copy.deepcopy(choices)
    assert lr.typed(order).matches('{"item": ["a"]}')
    assert choices == before


def test_the_exports_and_a_pickle_hold_the_keywords():
    crate = lr.typed(Crate)
    assert crate.to_ollama_format()["properties"]["kg"]["maximum"] == 9
    for copied in (lr.gbnf(crate.to_gbnf()), pickle.loads(pickle.dumps(crate))):
        assert copied.matches('{"kg": 9}') and not copied.matches('{"kg": 10}')
