"""Real client libraries against the real model, with no adapter."""

import json
import re
from typing import Literal

import instructor
import openai
import pytest
from langchain_openai import ChatOpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel, Field
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from llamarail._openai.choice import Content, Finish
from llamarail._openai.completions import CompletionBody
from tests.support.servers import new_llamarail_server

FACT = "Ada is 36 years old."
CHAT = [{"role": "user", "content": FACT}]
WEATHER = [{"role": "user", "content": "What is the weather in Paris?"}]


class Person(BaseModel):
    name: str = Field(max_length=12)
    age: int = Field(ge=0, le=120)


class Weather(BaseModel):
    """Look up the weather."""

    city: Literal["Paris", "Rome"]


TOOL = openai.pydantic_function_tool(Weather)


def test_openai_parse(client):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id) == model
    done = client.chat.completions.parse(model=model.id, messages=CHAT, response_format=Person)
    assert done.choices[0].message.parsed == Person(name="Ada", age=36)
    assert (done.model, done.choices[0].finish_reason) == (model.id, "stop")
    assert done.usage.total_tokens == done.usage.prompt_tokens + done.usage.completion_tokens


def test_openai_stream(client):
    options = {"response_format": Person, "stream_options": {"include_usage": True}, "n": 2}
    with client.chat.completions.stream(model="any", messages=CHAT, **options) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
        done = stream.get_final_completion()
    assert [choice.message.parsed for choice in done.choices] == [Person(name="Ada", age=36)] * 2
    assert len(deltas) > 4 and done.usage.completion_tokens >= len(deltas)


def test_openai_reads_a_stream_whose_last_choice_writes_first():
    body = CompletionBody(messages=CHAT, n=3)
    writer, state = body.writer("m", body.chat({})), ChatCompletionStreamState()
    for index in (2, 0, 1):
        for event in Content(str(index)), Finish("stop", 1, 1):
            for chunk in writer.add(index, event):
                state.handle_chunk(ChatCompletionChunk(**chunk))
    assert [it.message.content for it in state.get_final_completion().choices] == ["0", "1", "2"]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_openai_tools(client, is_streamed):
    options = {"model": "any", "tools": [TOOL], "parallel_tool_calls": False}
    first = {"messages": WEATHER, "tool_choice": "required", **options}
    if is_streamed:
        with client.chat.completions.stream(**first) as stream:
            (choice,) = stream.get_final_completion().choices
    else:
        (choice,) = client.chat.completions.parse(**first).choices
    (call,) = choice.message.tool_calls
    assert (call.function.parsed_arguments.city, choice.finish_reason) == ("Paris", "tool_calls")

    result = {"role": "tool", "tool_call_id": call.id, "content": "It is snowing."}
    done = client.chat.completions.create(
        messages=[*WEATHER, choice.message, result], tool_choice="none", max_tokens=8, **options
    )
    assert done.choices[0].message.content and not done.choices[0].message.tool_calls


def test_the_shapes_are_openais_own(http):
    body = {"messages": WEATHER, "tools": [TOOL], "tool_choice": "required"}
    ChatCompletion.model_validate(http.post("/v1/chat/completions", json=body).json(), strict=True)
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    reply = http.post("/v1/chat/completions", json=body)
    *events, last = re.findall(r"data: (.*)\n\n", reply.text)
    *chunks, usage = [ChatCompletionChunk.model_validate_json(it, strict=True) for it in events]
    assert reply.headers["content-type"].startswith("text/event-stream") and last == "[DONE]"
    assert {chunk.id for chunk in chunks} == {usage.id} and usage.usage and not usage.choices
    assert [it.choices[0].finish_reason for it in chunks[-2:]] == [None, "tool_calls"]


@pytest.mark.parametrize(
    ("outputs", "pattern"),
    [
        ({"regex": "[0-9]{2} years"}, "[0-9]{2} years"),
        ({"choice": ["young", "old"]}, "young|old"),
        ({"grammar": 'root ::= "<" [a-c] ">"'}, "<[a-c]>"),
        ({"json": {"type": "boolean"}}, "true|false"),
        ({"json": '{"const": [1]}'}, r"\[1\]"),
    ],
)
def test_structured_outputs(client, outputs, pattern):
    done = client.chat.completions.create(
        model="any", messages=CHAT, extra_body={"structured_outputs": outputs}
    )
    assert re.fullmatch(pattern, done.choices[0].message.content)


def test_choices_differ_and_a_seed_repeats_them(client):
    def contents():
        done = client.chat.completions.create(
            model="any",
            messages=CHAT,
            n=3,
            seed=7,
            temperature=50,
            extra_body={"structured_outputs": {"regex": "[0-9]{6}"}, "min_p": 0},
        )
        assert [choice.index for choice in done.choices] == [0, 1, 2]
        return [choice.message.content for choice in done.choices]

    first = contents()
    assert len(set(first)) == 3 and contents() == first


def test_a_reply_that_is_cut_says_so(client):
    options = {"model": "any", "messages": CHAT, "max_completion_tokens": 3}
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(response_format=Person, **options)
    done = client.chat.completions.create(**options)
    assert (done.choices[0].finish_reason, done.usage.completion_tokens) == ("length", 3)
    chunks = [it.choices[0] for it in client.chat.completions.create(stream=True, **options)]
    assert "".join(it.delta.content or "" for it in chunks) == done.choices[0].message.content
    assert chunks[-1].finish_reason == "length"


def test_langchain(served):
    model = ChatOpenAI(base_url=f"{served.url}/v1", api_key="none", model="any", max_retries=0)
    for method in ("json_schema", "function_calling"):
        assert model.with_structured_output(Person, method=method).invoke(FACT).age == 36
    bound = model.bind_tools([Weather], tool_choice="any", parallel_tool_calls=False)
    first, *rest = bound.stream(WEATHER)
    for reply in bound.invoke(WEATHER), sum(rest, first):
        assert [(it["name"], it["args"]) for it in reply.tool_calls] == [
            ("Weather", {"city": "Paris"})
        ]


@pytest.mark.parametrize("output", [Person, NativeOutput(Person)], ids=["tool", "native"])
def test_pydantic_ai(served, output):
    provider = OpenAIProvider(base_url=f"{served.url}/v1", api_key="none")
    agent = Agent(OpenAIChatModel("any", provider=provider), output_type=output, retries=0)
    assert agent.run_sync(FACT).output.age == 36


@pytest.mark.parametrize("mode", ["TOOLS", "JSON_SCHEMA"])
def test_instructor(client, mode):
    patched = instructor.from_openai(client, mode=instructor.Mode[mode])
    person = patched.create(model="any", messages=CHAT, response_model=Person, max_retries=0)
    assert person.age == 36


@pytest.mark.parametrize("behind", ["ollama_host", "llama_server"])
def test_in_front_of_another_server(behind, request, tmp_path):
    url = request.getfixturevalue(behind)
    flags = ("--ollama", "smollm2") if behind == "ollama_host" else ("--server", url)
    with (
        new_llamarail_server(tmp_path, *flags, "--max-tokens", 80, OLLAMA_HOST=url) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client,
    ):
        chat = client.chat.completions
        done = chat.parse(model="smollm2", messages=CHAT, response_format=Person)
        assert done.choices[0].message.parsed.age == 36

        extra = {"structured_outputs": {"regex": r"\d\d years"}}
        chunks = chat.create(model="smollm2", messages=CHAT, stream=True, extra_body=extra)
        assert re.fullmatch(
            r"\d\d years", "".join(it.choices[0].delta.content or "" for it in chunks)
        )

        done = chat.create(model="smollm2", messages=WEATHER, tools=[TOOL], tool_choice="required")
        call = done.choices[0].message.tool_calls[0]
        assert Weather(**json.loads(call.function.arguments)).city == "Paris"

        if behind == "ollama_host":
            extra = {"structured_outputs": {"grammar": 'root ::= "(" root ")" | "x"'}}
            with pytest.raises(openai.BadRequestError, match="recursive") as refusal:
                chat.create(model="smollm2", messages=CHAT, extra_body=extra)
            assert refusal.value.param == "structured_outputs"
