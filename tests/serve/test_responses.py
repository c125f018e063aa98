"""The Responses API, with real clients that are given only a base URL and a key."""

import json
import re
from typing import Literal

import agents
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter
from pydantic_ai import Agent

from examples.demo_model import GRANITE, converted
from llamarail._chat.messages import read_messages
from tests.support.fake_server import fake_llama_server, llama_messages
from tests.support.servers import new_llamarail_server

ROUTE = "/v1/responses"
QUESTION = "What is the temperature in Oslo?"


class Forecast(BaseModel):
    city: Literal["Oslo", "Rome"]
    celsius: int


class Place(BaseModel):
    city: Literal["Oslo", "Rome"]


TOOL = openai.pydantic_function_tool(
    Place, name="get_temperature", description="Get a temperature."
)
FLAT_TOOL = {"type": "function", **TOOL["function"]}


@pytest.fixture(scope="module")
def granite_url(tmp_path_factory):
    flags = ["--model", converted(GRANITE), "--threads", 1, "--context", 2048]
    with new_llamarail_server(tmp_path_factory.mktemp("granite"), *flags) as server:
        yield f"{server.url}/v1"


@pytest.fixture
def asked(granite_url, monkeypatch):
    """Points OpenAI's clients at Granite, and lists the cities that the tool is asked about."""
    monkeypatch.setenv("OPENAI_BASE_URL", granite_url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    agents.set_tracing_disabled(True)  # It would send each run to OpenAI.
    return []


def thermometer(asked):
    def get_temperature(city: Literal["Oslo", "Rome"]) -> str:
        """Get the temperature in a city."""
        asked.append(city)
        return f"It is 17 degrees Celsius in {city}."

    return get_temperature


@pytest.mark.parametrize("is_streamed", [False, True])
def test_the_openai_client_calls_a_tool_and_parses_the_answer(asked, is_streamed):
    def respond(items):
        fields = {"model": "any", "input": items, "tools": [TOOL], "text_format": Forecast}
        fields |= {"include": ["message.output_text.logprobs"], "top_logprobs": 2}
        if not is_streamed:
            return client.responses.parse(**fields)
        with client.responses.stream(**fields) as stream:
            return stream.get_final_response()

    with openai.OpenAI(max_retries=0) as client:
        items = [{"role": "user", "content": QUESTION}]
        (call,) = respond(items).output
        result = thermometer(asked)(call.parsed_arguments.city)
        items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
        done = respond(items)
    assert (asked, done.output_parsed) == (["Oslo"], Forecast(city="Oslo", celsius=17))
    tokens = done.output[0].content[0].logprobs
    assert "".join(it.token for it in tokens) == done.output_text
    assert max(len(it.top_logprobs) for it in tokens) == 2


def test_pydantic_ai_calls_a_tool_and_gives_a_typed_answer(asked):
    agent = Agent("openai:any", output_type=Forecast, tools=[thermometer(asked)], retries=0)
    assert (agent.run_sync(QUESTION).output, asked) == (Forecast(city="Oslo", celsius=17), ["Oslo"])


def test_what_clients_send_unasked_is_taken(client):
    call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "[" * 1100}
    for fields in (
        {"input": "Hi", "reasoning": {"context": "all_turns", "mode": "standard"}},
        {"input": [], "instructions": "Say hello."},
        {"input": [{"role": "user", "content": "Hi"}, call, {"role": "user", "content": "Well?"}]},
    ):
        assert client.responses.create(model="it", max_output_tokens=1, **fields).usage.input_tokens


def test_the_agents_sdk_calls_a_tool_and_gives_a_typed_answer(asked):
    agent = agents.Agent(
        "Weather", tools=[agents.function_tool(thermometer(asked))], output_type=Forecast
    )
    done = agents.Runner.run_sync(agent, QUESTION)
    assert (done.final_output, asked) == (Forecast(city="Oslo", celsius=17), ["Oslo"])


@pytest.mark.parametrize(
    ("fields", "kinds", "status"),
    [
        ({"input": "Say hello.", "instructions": "Be brief."}, ["message"], "completed"),
        ({"input": "Tell a story.", "max_output_tokens": 3}, ["message"], "incomplete"),
        ({"tools": [FLAT_TOOL], "tool_choice": "required"}, ["function_call"], "completed"),
        ({"reasoning": {"effort": "high"}, "max_output_tokens": 3}, ["reasoning"], "incomplete"),
    ],
    ids=["text", "cut", "a call", "thoughts"],
)
def test_the_events_are_openais_own_and_add_up_to_the_whole_reply(http, fields, kinds, status):
    body = {"input": QUESTION, "parallel_tool_calls": False, "store": True} | fields
    whole = Response.model_validate(http.post(ROUTE, json=body).json(), strict=True)
    assert ([it.type for it in whole.output], whole.status) == (kinds, status)
    assert whole.usage.input_tokens > 0 and whole.usage.output_tokens > 0

    sent = re.findall(
        r"event: (.*)\ndata: (.*)\n\n", http.post(ROUTE, json=body | {"stream": True}).text
    )
    events = [TypeAdapter(ResponseStreamEvent).validate_json(data, strict=True) for _, data in sent]
    assert [it.type for it in events] == [name for name, _ in sent]
    assert [it.sequence_number for it in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", f"response.{status}")
    (item,) = events[-1].response.output
    text = item.arguments if item.type == "function_call" else item.content[0].text
    assert text == "".join(it.delta for it in events if it.type.endswith(".delta"))
    assert (events[-2].item, events[0].response.output) == (item, [])


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "stores nothing"),
        ({"conversation": "conv_1"}, "conversation", "stores nothing"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input", "stores nothing"),
        ({"background": True}, "background", "only false"),
        ({"input": []}, "input", "empty"),
        ({"input": None}, "input", "required"),
        ({"input": [{"type": "web_search_call"}]}, "input", "web_search_call"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input", "not text"),
        ({"input": "word " * 3000}, "input", "prompt is too long"),
        ({"tools": [{"type": "web_search"}]}, "tools", "web_search"),
        ({"text": {"format": {"type": "yaml"}}}, "text.format", "yaml"),
        ({"max_output_tokens": 0}, "max_output_tokens", "at least 1"),
    ],
    ids=range(12),
)
def test_what_cannot_be_done_is_a_400_that_names_the_field(http, fields, param, words):
    reply = http.post(ROUTE, json={"input": "Hello"} | fields)
    error = reply.json()["error"]
    assert (reply.status_code, error["param"]) == (400, param) and words in error["message"]


def test_a_stream_that_fails_raises_in_the_client(tmp_path):
    with (
        fake_llama_server(lambda it: it.stream(llama_messages("a", "b")[:2], cut=True)) as url,
        new_llamarail_server(tmp_path, "--server", url) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client,
        pytest.raises(openai.APIError, match="broke off"),
    ):
        list(client.responses.create(model="any", input="Hello", stream=True))


def test_the_items_of_one_turn_become_one_message():
    calls = [
        {
            "type": "function_call",
            "call_id": city,
            "name": "f",
            "arguments": json.dumps({"a": city}),
        }
        for city in ("Oslo", "Rome")
    ]
    thoughts = {"type": "reasoning", "summary": [], "content": [{"text": "Two cities."}]}
    said = {"type": "message", "role": "assistant", "content": [{"text": "Let me see."}]}
    results = [
        {"type": "function_call_output", "call_id": it, "output": "17"} for it in ("Rome", "Oslo")
    ]
    _, turn, *rest = read_messages(
        [{"role": "user", "content": "Hi"}, thoughts, said, *calls, *results]
    )
    assert (turn["reasoning_content"], turn["content"]) == ("Two cities.", "Let me see.")
    assert [call["id"] for call in turn["tool_calls"]] == ["Oslo", "Rome"]
    assert [(it["tool_call_id"], it["tool_name"]) for it in rest] == [("Rome", "f"), ("Oslo", "f")]


def test_a_ban_on_every_token_leaves_the_constraint_one(http, llm):
    bans = dict.fromkeys(map(str, range(llm.n_vocab())), -1e300)
    body = {"input": "Hi", "logit_bias": bans, "structured_outputs": {"regex": "[ab]"}}
    assert http.post(ROUTE, json=body).json()["output"][0]["content"][0]["text"] in ("a", "b")
