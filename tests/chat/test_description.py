"""What the prompt says of a constraint."""

import re
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

import llamarail as lr
from llamarail._chat.description import describe
from tests.support.corpus import read_cases
from tests.support.warned import ours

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


def test_keys_are_a_plain_list_without_titles_or_far_bounds():
    assert describe(lr.typed(Person), 1000).splitlines() == [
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
def test_options_are_shown_as_far_as_they_fit_and_the_rest_are_counted(constraint):
    assert re.findall(r"label_\d+", describe(constraint, 8192)) == LABELS
    with pytest.warns(lr.LlamarailWarning, match="of (the )?500") as caught:
        text = describe(constraint, 2048)
    shown = re.findall(r"label_\d+", text)
    assert shown and len(text) <= 2048
    assert f" {500 - len(shown)} of " in str(ours(caught)[0].message)


def test_inner_keys_that_do_not_fit_are_named():
    inner = {"properties": {f"key_{n}": {"type": "string"} for n in range(99)}, "type": "object"}
    schema = {"type": "object", "properties": {"outer": inner}}
    with pytest.warns(lr.LlamarailWarning, match="the keys inside 'outer'"):
        assert "- outer (object)" in describe(lr.json_schema(schema), 500)


def test_a_long_regex_is_left_out_with_a_warning():
    with pytest.warns(lr.LlamarailWarning, match="the constraint"):
        assert describe(lr.regex("|".join(LABELS)), 8192) == ""


@pytest.mark.filterwarnings("ignore::llamarail.LlamarailWarning")
def test_real_schemas_show_each_top_level_key(shared):
    checked = 0
    for case in read_cases(shared / "corpus" / "maskbench.jsonl.gz", 300):
        try:
            constraint = lr.json_schema(case["schema"])
        except lr.ConstraintError:
            continue
        text = describe(constraint, 8192)
        assert len(text) <= 8192
        for key, member in case["schema"].get("properties", {}).items() if text else ():
            checked += 1
            assert member is False or f"- {key} (" in text, case["name"]
    assert checked > 1000


def test_a_scale_keeps_all_its_digits():
    days = {"type": "integer", "minimum": 20240101, "maximum": 20240107.0}
    assert "from 20240101 to 20240107" in describe(lr.json_schema(days), 1000)
