"""Types that hold themselves, where a part must be judged before the whole is translated."""

from typing import Annotated, Optional

import pytest
from pydantic import BaseModel, Field, Json

import llamarail as lr

pytestmark = pytest.mark.filterwarnings("error::llamarail.LlamarailWarning")


def test_a_declared_keyword_holds_at_every_depth_and_loosens_nothing():
    class Node(BaseModel):
        size: int
        below: list[Optional["Node"]] = Field(json_schema_extra={"maxItems": 1})

    def nested(inner):
        return f'{{"size": 1, "below": [{inner}]}}'

    constraint = lr.typed(Node)
    assert constraint.matches(nested(nested("null")))
    assert not constraint.matches(nested(nested("null, null")))
    assert not constraint.matches(nested('{"size": "x", "below": []}'))
    assert not constraint.matches(nested("7"))


def test_a_declared_keyword_that_cannot_hold_is_named():
    class Node(BaseModel):
        below: Optional["Node"] = Field(None, json_schema_extra={"type": "string"})

    with pytest.raises(lr.ConstraintError, match=r"type at Node\.below leaves the type no value"):
        lr.typed(Node)


def test_a_set_of_the_type_itself_cannot_be_counted():
    class Node(BaseModel, frozen=True):
        below: Annotated[frozenset["Node"], Field(min_length=2)] | None

    assert lr.typed(Node, strict=False).relaxed == ("min_length at Node.below",)


def test_the_type_itself_cannot_stand_in_a_string():
    class Node(BaseModel):
        below: Json["Node"] | None

    with pytest.raises(lr.ConstraintError, match=r"Json at Node\.below .* any depth"):
        lr.typed(Node)
