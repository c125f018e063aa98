"""Lark grammars, and OpenAI's custom tools, which take one text."""

import re

import lark
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

import llamarail as lr
from llamarail._chat.messages import read_messages

# Its texts need escapes in JSON.
NESTED = r"""
start: "say(" (start | "\"" WORD "\"\n\\") ")"
WORD: /[a-z]{1,5}/
"""
PATTERN = r'"[[:digit:]]{3}"\t'
JUDGES = {"lark": lark.Lark(NESTED).parse, "regex": re.compile(r'"\d{3}"\t').fullmatch}
ASKED = [{"role": "user", "content": "Say hello."}]


def grammar(syntax):
    return {"syntax": syntax, "definition": NESTED if syntax == "lark" else PATTERN}


def tool(syntax):
    return {"type": "custom", "name": "run", "format": {"type": "grammar", **grammar(syntax)}}


@pytest.mark.parametrize("field", ["grammar", "lark"])
def test_structured_outputs_take_lark(client, field):
    body = {"structured_outputs": {field: NESTED}}
    reply = client.chat.completions.create(model="it", messages=ASKED, extra_body=body)
    assert JUDGES["lark"](reply.choices[0].message.content)


@pytest.mark.parametrize("syntax", JUDGES)
def test_chat_completions(client, syntax):
    custom = {"name": "run", "format": {"type": "grammar", "grammar": grammar(syntax)}}
    fields = {"model": "it", "temperature": 0, "tools": [{"type": "custom", "custom": custom}]}
    named = fields | {"tool_choice": {"type": "custom", "custom": {"name": "run"}}}
    message = client.chat.completions.create(messages=ASKED, **named).choices[0].message
    (call,) = message.tool_calls
    assert (call.type, call.custom.name) == ("custom", "run") and JUDGES[syntax](call.custom.input)

    chunks = client.chat.completions.create(messages=ASKED, stream=True, **named)
    parts = [
        it.custom["input"] for chunk in chunks for it in chunk.choices[0].delta.tool_calls or ()
    ]
    assert "".join(parts) == call.custom.input and len(parts) > 2

    history = [*ASKED, message, {"role": "tool", "tool_call_id": call.id, "content": "Done."}]
    assert client.chat.completions.create(messages=history, max_tokens=1, **fields).choices


@pytest.mark.parametrize("syntax", JUDGES)
def test_responses(http, syntax):
    body = {"input": ASKED, "tools": [tool(syntax)], "temperature": 0}
    body["tool_choice"] = {"type": "custom", "name": "run"}
    (call,) = Response.model_validate(http.post("/v1/responses", json=body).json()).output
    assert call.type == "custom_tool_call" and JUDGES[syntax](call.input)

    sent = re.findall("data: (.*)", http.post("/v1/responses", json=body | {"stream": True}).text)
    events = [TypeAdapter(ResponseStreamEvent).validate_json(it, strict=True) for it in sent]
    deltas = [it.delta for it in events if it.type == "response.custom_tool_call_input.delta"]
    (whole,) = [it.input for it in events if it.type == "response.custom_tool_call_input.done"]
    assert "".join(deltas) == whole == call.input


def test_a_past_call_is_shown_as_the_model_wrote_it():
    call = {"type": "custom_tool_call", "call_id": "1", "name": "run", "input": '{"a": 1}'}
    result = {"type": "custom_tool_call_output", "call_id": "1", "output": "Done."}
    _, said, answer = read_messages([*ASKED, call, result])
    assert said["tool_calls"][0]["function"]["arguments"] == {"input": '{"a": 1}'}
    assert (answer["tool_name"], answer["content"]) == ("run", "Done.")


def test_a_tool_with_no_grammar_takes_any_text():
    call = lr.tools([{"type": "custom", "name": "run"}]).parse(
        '{"name": "run", "arguments": {"input": "a\\nb"}}'
    )
    assert call.arguments == {"input": "a\nb"}


@pytest.mark.parametrize(
    ("definition", "words"),
    [("start: X\n%import .secrets.X", "no file is imported"), ("start: %json {}", "neither")],
)
def test_a_bad_grammar_is_the_clients_fault(client, definition, words):
    bad = tool("lark") | {"format": {"type": "grammar", "syntax": "lark", "definition": definition}}
    with pytest.raises(openai.BadRequestError, match=f"run.*{words}"):
        client.responses.create(model="it", input="Hi", tools=[bad])
