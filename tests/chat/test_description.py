"""What the prompt says of a constraint."""

import re
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import llamarail as lr
from llamarail._chat import description
from llamarail._constraint import as_compiled
from tests.support.corpus import read_cases
from tests.support.scripted import Scripted

LABELS = [f"label_{number}" for number in range(500)]


class Mood(Enum):
    GLAD = "glad"
    SAD = "sad"


class Pet(BaseModel):
    name: lr.Quote
    stars: int = Field(ge=1, le=5)


class Person(BaseModel):
    """Somebody in the text."""

    name: str = Field(max_length=30)
    age: int = Field(ge=0, le=120, description="in years")
    mood: Mood | None = None
    pets: list[Pet]
    friends: list["Person"]


def describe(constraint):
    return description.describe(as_compiled(constraint))


def test_keys_are_a_plain_list_without_titles_or_far_bounds():
    assert describe(lr.typed(Person)).splitlines() == [
        "Answer with only a JSON object with these keys:",
        "- name (string)",
        "- age (integer): in years",
        '- mood ("glad", "sad" or null)',
        "- pets (list of object)",
        "  - name (exact words from the text)",
        "  - stars (integer from 1 to 5)",
        "- friends (list of object)",
        "  (the same keys as above)",
        "Somebody in the text.",
    ]


@pytest.mark.parametrize("constraint", [lr.choice(LABELS), lr.typed(Literal[tuple(LABELS)])])
def test_every_label_is_named_once_by_the_description_or_by_an_example(constraint):
    assert re.findall(r"label_\d+", describe(constraint)) == LABELS
    prompt = Scripted().render("Hi", constraint, examples=[("Ho", "label_0")])
    assert re.findall(r"label_\d+", prompt) == [*LABELS[1:], LABELS[0]]


def test_every_key_is_named_however_long_or_deep():
    schema = {"properties": {f"key_{n}": {"description": "word " * 50} for n in range(99)}}
    for depth in range(12):
        schema = {"properties": {f"level_{depth}": schema}}
    assert len(re.findall(r"- (key|level)_", describe(lr.json_schema(schema)))) == 111


@pytest.mark.parametrize(
    "link",
    [
        lambda a, b: {"allOf": [a, b]},
        lambda a, b: {"anyOf": [a, b]},
        lambda a, b: {"type": "object", "properties": {"left": a, "right": b}},
    ],
)
def test_definitions_that_share_others_are_described_once(link):
    refer = [{"$ref": f"#/$defs/d{n}"} for n in range(42)]
    layers = {f"d{n}": link(refer[n + 1], refer[n + 2]) for n in range(40)}
    layers |= {"d40": {"type": "string"}, "d41": {"type": "string", "maxLength": 9}}
    text = describe(lr.json_schema(refer[0] | {"$defs": layers}))
    assert "string" in text and len(text) < 10_000


def test_a_note_on_the_items_is_kept():
    weights = list[Annotated[float, Field(description="in kilograms")]]
    assert "in kilograms" in describe(lr.typed(weights))
    assert "in kilograms" in Scripted().render("Hi", dict[str, weights])


@pytest.mark.parametrize(
    ("kind", "form"),
    [(date, "YYYY-MM-DD"), (time, "HH:MM:SS"), (datetime, "DDTHH"), (timedelta, "ISO 8601")],
)
def test_each_format_is_stated(kind, form):
    assert form in describe(lr.typed(kind))


def test_a_long_regex_is_left_out_with_a_warning():
    with pytest.warns(lr.LlamarailWarning, match="the constraint"):
        assert describe(lr.regex("|".join(LABELS))) == ""


@pytest.mark.filterwarnings("ignore::llamarail.LlamarailWarning")
def test_real_schemas_show_each_top_level_key(shared):
    checked = 0
    for case in read_cases(shared / "corpus" / "maskbench.jsonl.gz", 300):
        try:
            constraint = lr.json_schema(case["schema"])
        except lr.ConstraintError:
            continue
        text = describe(constraint)
        for key, member in case["schema"].get("properties", {}).items():
            checked += 1
            assert member is False or f"- {key} (" in text, case["name"]
    assert checked > 1000


def test_a_scale_keeps_all_its_digits():
    days = {"type": "integer", "minimum": 20240101, "maximum": 20240107.0}
    assert "from 20240101 to 20240107" in describe(lr.json_schema(days))
