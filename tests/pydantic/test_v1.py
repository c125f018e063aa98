"""`pydantic.v1` models, for which Pydantic 2 builds a validator that fails on any input."""

import dataclasses
from typing import Annotated, Any

import pydantic as p
import pytest
from pydantic import v1
from pydantic.json_schema import SkipJsonSchema

import llamarail as lr

pytestmark = pytest.mark.filterwarnings("ignore:Mixing V1", "ignore:`__get_validators__`")


class Pet(v1.BaseModel):
    name: str


class Puppy(Pet):
    @classmethod
    def validate(cls, value):
        return super().validate(value)


@v1.dataclasses.dataclass
class Kennel:
    size: int


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("model", [Pet, Puppy, Kennel])
def test_it_is_refused_by_name(model, strict):
    with pytest.raises(lr.ConstraintError, match=rf"^{model.__name__} is a pydantic\.v1 model"):
        lr.typed(model, strict=strict)


@pytest.mark.parametrize(
    "annotation",
    [
        Pet,
        Pet | None,
        int | list[Pet],
        dict[str, tuple[int, Pet]],
        p.Json[Pet],
        SkipJsonSchema[Pet],
        p.SkipValidation[Pet],
        Annotated[Pet, p.WithJsonSchema({"type": "object"})],
        Annotated[Pet, p.PlainValidator(Pet.parse_obj)],
    ],
)
def test_it_is_refused_wherever_it_stands(annotation):
    model = p.create_model("Home", default=(annotation, None))
    record = dataclasses.make_dataclass("Home", [("default", annotation, None)])
    for home in (model, record, tuple[model, model]):
        with pytest.raises(lr.ConstraintError, match=r"^Pet in Home\.default is a pydantic\.v1"):
            lr.typed(home)


def test_the_ways_out_work():
    assert not lr.json_schema(Pet.schema()).matches("{}")
    converted = lr.typed(Annotated[dict[str, Any], p.AfterValidator(Pet.parse_obj)])
    assert converted.parse('{"name": "Rex"}') == Pet(name="Rex")
