"""The chat handler with the envelopes of APIs other than OpenAI's chat."""

import json

import pytest
from pydantic import BaseModel, Field

import llamarail as lr

CHAT = [{"role": "user", "content": "Turn the lamp on. It is 3 years old."}]
SWITCH = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}


@pytest.fixture(autouse=True)
def handler(llm, monkeypatch):
    monkeypatch.setattr(llm, "chat_handler", lr.chat_handler())


def ask(llm, **options):
    return llm.create_chat_completion(CHAT, temperature=0, max_tokens=40, **options)["choices"][0]


def lamp(on: bool):
    """Switch the lamp."""


@pytest.mark.parametrize(
    ("tools", "choice"),
    [
        ([{"name": "lamp", "inputSchema": SWITCH}], "any"),
        ([{"name": "door"}, {"name": "lamp", "input_schema": SWITCH}], {"tool": {"name": "lamp"}}),
        ([{"functionDeclarations": [{"name": "lamp", "parameters": SWITCH}]}], {"mode": "ANY"}),
        ([lamp], "required"),
    ],
)
def test_a_tool_in_any_envelope_gets_its_arguments(llm, tools, choice):
    reply = ask(llm, tools=tools, tool_choice=choice)
    (call,) = reply["message"]["tool_calls"]
    assert (reply["finish_reason"], call["function"]["name"]) == ("tool_calls", "lamp")
    assert json.loads(call["function"]["arguments"]) in ({"on": True}, {"on": False})


class Lamp(BaseModel):
    # The prompt gives an age outside these bounds, so only the masks can make the reply valid.
    age: int = Field(ge=70, le=79)


def test_a_class_as_the_response_format(llm):
    content = ask(llm, response_format=Lamp)["message"]["content"]
    assert 70 <= json.loads(content)["age"] <= 79


def test_a_hosted_tool_is_refused_by_name(llm):
    with pytest.raises(lr.ConstraintError, match="web_search"):
        ask(llm, tools=[lamp, {"type": "web_search"}])
