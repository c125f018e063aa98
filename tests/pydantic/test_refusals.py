"""What cannot be enforced is named, with a way out."""

import dataclasses
import enum
import re
from collections.abc import Callable
from datetime import date
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic as p
import pytest
from pydantic import BaseModel, ConfigDict, create_model
from pydantic.json_schema import SkipJsonSchema

import llamarail as lr
from tests.support.zoo import UNCHANGED, Cat, Tree, limited, text


class Plain(enum.Enum):
    A = "a"


class Opaque:
    pass


class Hidden(BaseModel, frozen=True):
    notes: SkipJsonSchema[list[str]] = []


@dataclasses.dataclass(frozen=True)
class Logged:
    log: list[str] = dataclasses.field(default_factory=list, init=False)


def holding(annotation):
    config = ConfigDict(arbitrary_types_allowed=True)
    return create_model("Order", __config__=config, item=(annotation, ...))


@pytest.mark.parametrize(
    ("annotation", "what", "good", "bad"),
    [
        (limited(dict[float, int], min_length=2), "min_length", '{"1": 1, "2": 1}', '{"1": 1}'),
        (text(pattern=re.compile(r"^([ab]+)\1$")), "pattern", '"aa"', '"ab"'),
        (p.DirectoryPath, "DirectoryPath", '"."', '"no such folder"'),
        (p.ImportString, "ImportString", '"math.pi"', '"math.tau2"'),
        (p.Json[Tree], "Json", r'"{\"label\": \"\"}"', '"{}"'),
        (limited(p.Base64Str, max_length=1), "a constraint", '"YQ=="', '"YWE="'),
        (limited(float, multiple_of=0.1, ge=1e8), "multiple_of", "100000000", "123456789.3"),
        (limited(set[bool | Literal[1]], min_length=2), "min_length", "[1, false]", "[1, true]"),
        (
            limited(set[tuple[bool | Literal[1]]], min_length=2),
            "min_length",
            "[[1], [false]]",
            "[[1], [true]]",
        ),
        (limited(Annotated[float, UNCHANGED], multiple_of=0.01), "multiple_of", "0.02", "0.78"),
        (
            limited(float, multiple_of=3, ge=2**53),
            "multiple_of",
            "9007199254740996",
            "9030592212772635",
        ),
        (limited(p.Base64Bytes, pattern="a"), "a string constraint", '"YQ=="', '"Yg=="'),
        (limited(str, gt="m"), "a constraint", '"z"', '"a"'),
        (limited(Any, max_length=1), "a constraint", "[1]", "[1, 2]"),
    ],
)
def test_what_cannot_be_enforced_is_refused_or_left_to_the_finished_value(
    annotation, what, good, bad
):
    order = holding(annotation)
    with pytest.raises(lr.ConstraintError, match=rf"^{what} at Order\.item .*strict=False"):
        lr.typed(order)
    relaxed = lr.typed(order, strict=False)
    assert relaxed.relaxed == (f"{what} at Order.item",)
    assert isinstance(relaxed.parse(f'{{"item": {good}}}'), order)
    assert relaxed.matches(f'{{"item": {bad}}}')
    with pytest.raises(lr.OutputError):
        relaxed.parse(f'{{"item": {bad}}}')


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (Opaque, "Python object"),
        (Callable[[], int], "Python object"),
        (type[int], "Python object"),
        (re.Pattern[bytes], "bytes pattern"),
        (set[list[int]], "hashable"),
        (set[Cat], "hashable"),
        (set[p.NameEmail], "hashable"),
        (set[p.RootModel[int]], "hashable"),
        (set[p.Secret[list[int]]], "hashable"),
        (set[Logged], "hashable"),
        (set[Annotated[list[int], p.BeforeValidator(list)]], "hashable"),
        (set[Annotated[str, p.AfterValidator(list)]], "hashable"),
        (dict[p.NameEmail, int], "hashable"),
        (dict[p.RootModel[str], int], "hashable"),
        (dict[p.Json[list[int]], int], "hashable"),
        (limited(Cat, max_length=3), "no length"),
        (limited(Path, max_length=3), "no length"),
        (limited(IPv4Address, max_length=9), "no length"),
        (limited(list[str], pattern="a"), "no pattern"),
        (limited(p.HttpUrl, pattern="a"), "no pattern"),
        (limited(Annotated[date, p.BeforeValidator(str)], multiple_of=2), "no multiple"),
        (dict[tuple[int, int], int], "JSON key"),
        (dict[Literal[1, 2], int], "JSON keys"),
        (Literal[Plain.A], "derives from str"),
        (limited(int, gt=5, lt=5), "bounds"),
        (limited(float, gt=float("inf")), "finite"),
        (limited(date, gt=date.max), "bounds"),
    ],
)
@pytest.mark.parametrize("strict", [True, False])
def test_a_type_that_no_json_satisfies_names_its_field(annotation, cause, strict):
    with pytest.raises(lr.ConstraintError, match=rf"Order\.item.*{cause}"):
        lr.typed(holding(annotation), strict=strict)


def test_a_hidden_default_must_be_hashable_in_a_set():
    with pytest.raises(lr.ConstraintError, match=r"Hidden\.notes.*hashable"):
        lr.typed(set[Hidden])


def test_limits_that_contradict_each_other_name_their_field():
    with pytest.raises(lr.ConstraintError, match=r"written for Order\.item$"):
        lr.typed(holding(text(pattern="^abc$", max_length=2)))


def test_a_union_or_a_default_does_without_what_json_cannot_hold():
    class Job(BaseModel, arbitrary_types_allowed=True):
        source: Opaque | int
        on_done: Callable[[], None] = print

    job = lr.typed(Job)
    assert job.parse('{"source": 1}').on_done is print
    assert "source" in job._compiled.describe()


@pytest.mark.parametrize("annotation", [Opaque, 3, list["Missing"]])  # noqa: F821
def test_a_type_that_pydantic_cannot_handle(annotation):
    with pytest.raises(lr.ConstraintError, match="Pydantic cannot handle"):
        lr.typed(annotation)


def test_a_model_that_is_not_fully_defined_names_what_is_missing():
    class Early(BaseModel):
        other: "Missing"  # noqa: F821

    with pytest.raises(lr.ConstraintError, match="Missing"):
        lr.typed(Early)


def test_a_deferred_model_is_built():
    class Lazy(BaseModel, defer_build=True):
        size: int

    assert lr.typed(Lazy).parse('{"size": 1}').size == 1


def test_wrong_arguments():
    with pytest.raises(TypeError, match="json_schema"):
        lr.typed({"type": "string"})
    with pytest.raises(ValueError, match="whitespace"):
        lr.typed(int, whitespace="wide")


@pytest.mark.parametrize("error", [ValueError, KeyError])
def test_a_custom_validator_runs_afterwards_and_the_text_is_kept(error):
    def even(number):
        if number % 2:
            raise error("it is odd")
        return number

    constraint = lr.typed(Annotated[int, p.AfterValidator(even)])
    assert constraint.parse("2") == 2
    with pytest.raises(lr.OutputError, match="it is odd") as caught:
        constraint.parse("3")
    assert caught.value.text == "3"


def test_nesting_past_what_pydantic_reads_keeps_the_text():
    deep = "[" * 300 + "]" * 300
    with pytest.raises(lr.OutputError, match="recursion") as caught:
        lr.typed(Any).parse(deep)
    assert caught.value.text == deep


@pytest.mark.parametrize("length", [-1, 2.5, float("inf")])
def test_a_length_that_is_no_count_names_its_field(length):
    annotation = Annotated[list[int], p.AfterValidator(list), p.Field(max_length=length)]
    with pytest.raises(lr.ConstraintError, match=r"length at Order\.item must be a whole number"):
        lr.typed(p.create_model("Order", item=(annotation, ...)))


def test_a_length_may_be_a_whole_float():
    pair = lr.typed(Annotated[list[int], p.AfterValidator(list), p.Field(max_length=2.0)])
    assert pair.matches("[1, 2]") and not pair.matches("[1, 2, 3]")


@pytest.mark.parametrize(
    "annotation",
    [
        Annotated[float, p.Field(decimal_places=2)],
        Annotated[float | None, p.Field(max_digits=5)],
        Annotated[p.SecretStr, p.Field(pattern="^[0-9]{4}$")],
        Annotated[p.Secret[int], p.Field(gt=0)],
        Annotated[str, p.Field(allow_inf_nan=False)],
        Annotated[lr.Quote, p.Field(le=5)],
    ],
)
def test_a_constraint_that_every_value_would_fail_is_refused(annotation):
    with pytest.raises(lr.ConstraintError, match=r"at Form\.item does not suit its type"):
        lr.typed(p.create_model("Form", item=(annotation, None)))
