import datetime
import json
import pickle
import random
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import jsonschema
import pytest
from pydantic import BaseModel, Field, field_validator

import llamarail as lr
from tests.support.walks import byte_vocabulary, random_walk


def book(
    day: datetime.date,
    /,
    seats: Annotated[int, Field(ge=1, le=9)] = 2,
    *extras,
    model_config: bool = Field(False, description="by the window"),
    **more,
):
    """Book a table."""
    return day, seats, model_config


def ping():
    return "pong"


class Search(BaseModel):
    """Search the web."""

    query: str = Field(max_length=8)

    @field_validator("query")
    @classmethod
    def refuse_secrets(cls, query):
        assert query != "secret"
        return query


@dataclass
class Switch:
    on: bool


def definition(name, leaf):
    schema = {
        "properties": {"x": {"$ref": "#/$defs/Leaf"}},
        "required": ["x"],
        "$defs": {"Leaf": leaf},
    }
    return {"type": "function", "function": {"name": name, "parameters": schema}}


DEFINITIONS = [definition("flag", {"type": "boolean"}), definition('say "é"', {"enum": ["a", "b"]})]


@pytest.fixture(scope="module")
def toolbox():
    return lr.tools([book, ping, Search, Switch, *DEFINITIONS, {"name": "rest"}])


def call(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)


def test_arguments_are_tied_to_the_name(toolbox):
    arguments = {
        "book": {"day": "2024-02-29"},
        "Search": {"query": "cats"},
        "Switch": {"on": True},
        "flag": {"x": True},
        'say "é"': {"x": "a"},
        "ping": {},
        "rest": {},
    }
    for name, own in arguments.items():
        for given in arguments.values():
            assert toolbox.matches(call(name, **given)) == (given == own), (name, given)
    assert not toolbox.matches(call("book", day="2023-02-29"))
    assert not toolbox.matches(call("book", day="2024-02-29", seats=10))


def test_each_kind_of_tool_runs_as_documented(toolbox):
    booking = toolbox.parse(call("book", day="2024-02-29"))
    assert booking.arguments["day"] == datetime.date(2024, 2, 29)
    assert booking.run() == (datetime.date(2024, 2, 29), 2, False)
    assert toolbox.parse(call("ping")).run() == "pong"
    search = pickle.loads(pickle.dumps(toolbox.parse(call("Search", query="cats"))))
    assert (search.arguments, search.run()) == ({"query": "cats"}, Search(query="cats"))
    assert toolbox.parse(call("Switch", on=True)).run() == Switch(True)
    flag = toolbox.parse(call("flag", x=True))
    assert flag == lr.ToolCall("flag", {"x": True})
    with pytest.raises(TypeError, match="nothing to run"):
        flag.run()


def test_the_model_cannot_replace_what_a_partial_has_bound():
    constraint = lr.tools([partial(book, seats=4)])
    assert constraint.parse(call("book", day="2024-01-01")).run()[1] == 4
    assert not constraint.matches(call("book", day="2024-01-01", seats=1))


def test_a_validators_refusal_names_the_tool(toolbox):
    with pytest.raises(lr.OutputError, match="Search") as caught:
        toolbox.parse(call("Search", query="secret"))
    assert caught.value.text == call("Search", query="secret")


def test_random_calls_are_valid(toolbox):
    rng, vocab = random.Random(0), byte_vocabulary()
    copy = pickle.loads(pickle.dumps(toolbox))
    calls = [copy.parse(random_walk(toolbox, vocab, rng)) for _ in range(100)]
    assert len({call.name for call in calls}) == 7
    for tool in DEFINITIONS:
        for made in (call for call in calls if call.name == tool["function"]["name"]):
            jsonschema.validate(made.arguments, tool["function"]["parameters"])


def test_the_description_has_names_docstrings_and_arguments(toolbox):
    booking, _, search = map(json.loads, toolbox._compiled.describe().splitlines()[1:4])
    assert (booking["name"], booking["description"]) == ("book", "Book a table.")
    assert booking["parameters"]["properties"]["model_config"]["description"] == "by the window"
    assert (search["description"], search["parameters"]["required"]) == (
        "Search the web.",
        ["query"],
    )


@pytest.mark.parametrize("engine", ["masks", "gbnf"])
def test_the_real_model_calls_a_tool(llm, engine):
    model = lr.LlamaCpp(llm, engine=engine)
    made = model.generate("Turn it on.", lr.tools([Switch, ping]), max_tokens=40)
    assert made.run() in (Switch(True), Switch(False), "pong")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ([], lr.ConstraintError, "empty"),
        (ping, TypeError, "list"),
        ([ping, 3], TypeError, "tool 1"),
        ([ping, ping], lr.ConstraintError, "two tools"),
        ([lambda x: x], lr.ConstraintError, "needs a name"),
        ([{"type": "function", "function": {}}], lr.ConstraintError, "needs a name"),
        ([{"name": "f", "parameters": {"type": "string"}}], lr.ConstraintError, "JSON object"),
        ([definition("f", {"$ref": "#/none"})], lr.ConstraintError, r"tool 'f'.*#/\$defs/Leaf"),
    ],
)
def test_wrong_tools_are_named(options, error, words):
    with pytest.raises(error, match=words):
        lr.tools(options)
