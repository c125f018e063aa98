"""Examples become turns that the masks would have written."""

from datetime import date

import pytest
from pydantic import BaseModel, Field

import llamarail as lr
from llamarail._chat.examples import chat_example_turns, example_turns
from llamarail._constraint import as_compiled
from llamarail._tasks.turn import Turn, reply_format


class Trip(BaseModel):
    city: lr.Quote = Field(alias="to")
    day: date
    nights: int | None = Field(None, ge=1)


def answers(values, constraint, prompt="Fly to Köln."):
    examples = example_turns([(prompt, it) for it in values], as_compiled(constraint))
    return [answer["content"] for _, answer in examples]


def test_an_instance_and_data_in_any_order_are_spelled_alike():
    data = {"day": date(2030, 1, 2), "to": "Köln"}
    expected = '{"to": "Köln", "day": "2030-01-02", "nights": null}'
    assert answers([Trip(**data), data], lr.typed(Trip)) == [expected] * 2


def test_a_schemas_order_and_whitespace_are_followed():
    inner = {"properties": {"x": {}, "y": {}}}
    schema = {"properties": {"b": {"items": inner}, "a": {}}}
    constraint = lr.json_schema(schema, whitespace="compact")
    assert answers([{"a": 1, "b": [{"y": 2, "x": 3}]}], constraint) == [
        '{"b":[{"x":3,"y":2}],"a":1}'
    ]


def test_a_text_stays_as_it_is():
    assert answers(['say "hi"'], lr.choice(['say "hi"', "no"])) == ['say "hi"']


@pytest.mark.parametrize(
    ("value", "constraint"),
    [
        ({"to": "Bonn", "day": "2030-01-02"}, lr.typed(Trip)),
        ({"to": "Köln", "day": "2030-01-02", "nights": 0}, lr.typed(Trip)),
        (object(), lr.typed(Trip)),
        ("maybe", lr.choice(["yes", "no"])),
        (7, lr.choice(["yes", "no"])),
    ],
)
def test_an_example_that_its_constraint_refuses_is_named(value, constraint):
    with pytest.raises(ValueError, match=r"examples\[0\]"):
        answers([value], constraint)


def test_an_example_must_be_a_pair():
    with pytest.raises(TypeError, match=r"examples\[1\] must be a pair"):
        example_turns([("a", "yes"), "no"], as_compiled(lr.choice(["yes", "no"])))


def test_an_example_of_a_chat_is_an_answer_or_calls():
    reply = reply_format(Turn("", [{"name": "ping", "parameters": {}}], "auto"))
    shown = [("Hi", "Hello"), ("Anyone there?", lr.ToolCall("ping", {}))]
    (_, answer), (_, called) = chat_example_turns(shown, reply, None)
    assert answer["content"] == "Hello" and "tool_calls" not in answer
    assert [call["function"] for call in called["tool_calls"]] == [
        {"name": "ping", "arguments": {}}
    ]
