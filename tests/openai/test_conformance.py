"""One suite for the chat handler, and for `serve` before each back end, whole and streamed."""

import json
import math
import re
from dataclasses import dataclass
from functools import partial

import httpx
import jsonschema
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import llamarail as lr
from tests.support.functions import CITY, FUNCTIONS, MINUTES, PARAMETERS, TOOLS
from tests.support.servers import new_llamarail_server

WEATHER = "What is the weather in Oslo?"


def shaped(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


class Refusal(Exception):
    pass


@dataclass
class Route:
    name: str
    # Takes a request's fields, and gives the reply or its chunks.
    send: object


@pytest.fixture(scope="module", params=["handler", "serve", "llama-server", "ollama"])
def route(request, llm, tmp_path_factory):
    if request.param == "handler":
        llm.chat_handler = lr.chat_handler()
        yield Route(request.param, partial(through_the_handler, llm))
        llm.chat_handler = None
    elif request.param == "serve":
        yield Route(request.param, partial(over_http, request.getfixturevalue("served")))
    else:
        url = request.getfixturevalue(
            "ollama_host" if request.param == "ollama" else "llama_server"
        )
        flags = ("--ollama", "smollm2") if request.param == "ollama" else ("--server", url)
        with new_llamarail_server(tmp_path_factory.mktemp("it"), *flags, OLLAMA_HOST=url) as server:
            yield Route(request.param, partial(over_http, server))


def through_the_handler(llm, body):
    try:
        reply = llm.create_chat_completion(**body)
        return list(reply) if body["stream"] else reply
    except (ValueError, lr.LlamarailError) as error:
        raise Refusal(error) from error


def over_http(server, body):
    reply = httpx.post(f"{server.url}/v1/chat/completions", json=body, timeout=120, trust_env=False)
    if reply.status_code == 400:
        raise Refusal(reply.json()["error"]["message"])
    assert reply.status_code == 200, reply.text
    if not body["stream"]:
        return reply.json()
    *chunks, last = re.findall(r"data: (.*)\n\n", reply.text)
    assert last == "[DONE]"
    return list(map(json.loads, chunks))


@pytest.fixture(params=["whole", "streamed"])
def ask(request, route):
    """Gives the one choice, as the openai client puts it together, with the usage."""

    def ask(text=WEATHER, **fields):
        body = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 40}
        reply = route.send(body | fields | {"stream": request.param == "streamed"})
        if request.param == "streamed":
            state = ChatCompletionStreamState()
            for chunk in reply:
                state.handle_chunk(ChatCompletionChunk.model_validate(chunk, strict=True))
            done = state.current_completion_snapshot
        else:
            done = ChatCompletion.model_validate(reply, strict=True)
        (choice,), usage = done.choices, done.usage
        assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
        assert usage.prompt_tokens > 0 and usage.completion_tokens > 0
        ask.usage = usage
        return choice

    return ask


def test_a_format_holds_beside_a_stop_string(ask):
    choice = ask(response_format=shaped(CITY), stop=['"'])
    jsonschema.validate(json.loads(choice.message.content), CITY)
    assert (choice.message.tool_calls, choice.finish_reason, choice.logprobs) == (
        None,
        "stop",
        None,
    )


@pytest.mark.parametrize("name", [None, "timer"])
def test_a_required_or_named_tool_is_called(ask, name):
    wanted = {"type": "function", "function": {"name": name}} if name else "required"
    choice = ask(tools=TOOLS, tool_choice=wanted, stop=[":"], max_tokens=80)
    called = choice.message.tool_calls[0].function
    jsonschema.validate(json.loads(called.arguments), PARAMETERS[called.name])
    assert (choice.finish_reason, called.name) == ("tool_calls", name or called.name)
    assert not choice.message.content


def test_the_older_functions(ask):
    choice = ask(functions=FUNCTIONS, function_call={"name": "timer"})
    jsonschema.validate(json.loads(choice.message.function_call.arguments), MINUTES)
    assert choice.finish_reason == "function_call"


def test_a_stop_string_ends_free_text_and_the_usage_is_known(ask):
    whole = ask("Count from 1 to 9, with commas.", max_tokens=8)
    words, usage = whole.message.content.split(" "), ask.usage
    assert (whole.finish_reason, usage.completion_tokens) == ("length", 8)
    stop = f"{words[1][-1]} {words[2][0]}"  # It starts inside a token.
    choice = ask("Count from 1 to 9, with commas.", stop=stop, logprobs=True)
    assert choice.message.content == whole.message.content.partition(stop)[0]
    assert choice.finish_reason == "stop" and ask.usage.prompt_tokens == usage.prompt_tokens
    assert 1 < ask.usage.completion_tokens <= 8
    assert "".join(it.token for it in choice.logprobs.content) == choice.message.content


def test_an_answer_that_is_cut_says_so(ask):
    choice = ask(response_format=shaped(CITY), max_tokens=2)
    assert choice.finish_reason == "length" and choice.message.content.startswith("{")


def test_half_a_call_is_not_given_as_a_call_or_as_content(route):
    body = {"messages": [{"role": "user", "content": WEATHER}], "max_tokens": 9, "stream": False}
    (choice,) = route.send(body | {"tools": TOOLS[:1], "tool_choice": "required"})["choices"]
    assert choice["message"] == {"role": "assistant", "content": ""}
    assert choice["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ("Say hello.", None),
        ("Write 東京 in a JSON object.", {**CITY, "properties": {"city": {"const": "東京 🙂"}}}),
        ("It is due on 31 August 2027. When is it due?", {"type": "string", "format": "date"}),
        ("The town has 12,480 people. How many?", {"type": "integer"}),
    ],
    ids=["free", "characters in pieces", "a date", "a number"],
)
def test_the_tokens_of_logprobs_join_up_to_the_content(ask, text, schema):
    fields = {"response_format": shaped(schema)} if schema else {"max_tokens": 6}
    choice = ask(text, logprobs=True, top_logprobs=3, **fields)
    tokens = choice.logprobs.content
    assert "".join(it.token for it in tokens) == choice.message.content
    assert b"".join(bytes(it.bytes) for it in tokens) == choice.message.content.encode()
    for token in tokens:
        listed = [it.logprob for it in token.top_logprobs]
        assert 1 <= len(listed) <= 3 and listed == sorted(listed, reverse=True)
        assert sum(map(math.exp, listed)) <= 1.001 and token.logprob <= 0


def test_logprobs_are_shares_of_what_the_constraint_allows(ask):
    format = shaped(
        {"type": "object", "properties": {"cold": {"type": "boolean"}}, "required": ["cold"]}
    )
    tokens = ask("Is ice cold?", response_format=format, logprobs=True, top_logprobs=20).logprobs
    (answer,) = (it for it in tokens.content if it.token.strip() in ("true", "false"))
    assert {"true", "false"} <= {it.token.strip() for it in answer.top_logprobs}
    assert all(re.match(r"\s*([tf]|$)", it.token) for it in answer.top_logprobs)
    assert sum(math.exp(it.logprob) for it in answer.top_logprobs) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("penalty", ["frequency_penalty", "presence_penalty"])
def test_a_penalty_takes_effect(ask, penalty):
    def text(**fields):
        return ask("Say 'no no no no no no'.", max_tokens=5, **fields).message.content

    assert text(**{penalty: -50}) != text()


def test_logit_bias_takes_effect_or_is_refused_by_name(ask, route, llm):
    (token,) = llm.tokenize(b" cat")
    if route.name == "ollama":
        with pytest.raises(Refusal, match="logit_bias: Ollama"):
            ask(logit_bias={str(token): 100})
        return
    assert ask(logit_bias={str(token): 100}, max_tokens=3).message.content == " cat cat cat"
    with pytest.raises(Refusal, match="logit_bias: there is no token 999999"):
        ask(logit_bias={"999999": 1})


def test_a_full_context_is_told_in_words_that_frameworks_know(ask, route):
    with pytest.raises(
        Refusal, match="context" if route.name == "handler" else "prompt is too long"
    ):
        ask("word " * 3000)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"response_format": {"type": "xml"}}, "response_format"),
        ({"response_format": {"type": "json_schema"}}, "no schema"),
        ({"tool_choice": "required"}, "at least one tool"),
        ({"tools": TOOLS, "tool_choice": "always"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "clock"}}}, "clock"),
        ({"tools": TOOLS, "functions": FUNCTIONS}, "functions"),
        ({"top_p": 2}, "top_p"),
        ({"stop": [1]}, "stop"),
    ],
    ids=range(8),
)
def test_wrong_requests_are_named(ask, fields, words):
    with pytest.raises(Refusal, match=words):
        ask(**fields)
