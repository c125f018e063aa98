"""Requests that the server must refuse, and how it says so."""

import base64
import io
import socket
from contextlib import ExitStack

import PIL.Image
import pytest

import llamarail as lr
from llamarail._backends.base import runtime_of
from llamarail._openai import request as openai_request
from llamarail._openai.choice import write
from llamarail._openai.completions import CompletionBody
from llamarail._tasks.settings import FieldError
from tests.support.fake_server import fake_server
from tests.support.servers import new_llama_server, wait_for_queue

ROUTE = "/v1/chat/completions"
CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
TOOLS = [{"type": "function", "function": {"name": "ping"}}]


def error_of(reply, status=400):
    assert reply.status_code == status, reply.text
    error = reply.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def json_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"top_logprobs": 21}, "top_logprobs"),
        ({"logit_bias": {"1000000": 5}}, "logit_bias"),
        ({"logit_bias": {"-1": 5}}, "logit_bias.-1.[key]"),
        ({"frequency_penalty": "high"}, "frequency_penalty"),
        ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
        ({"chat_template_kwargs": {"enable_thinking": "no"}}, "chat_template_kwargs"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"guided_regex": "a"}, "guided_regex"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"n": 0}, "n"),
        ({"n": 129}, "n"),
        ({"max_completion_tokens": 2}, "max_completion_tokens"),
        ({"stream_options": {"colour": 1}}, "stream_options.colour"),
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": CHAT["messages"] * 10_001}, "messages"),
        ({"tools": [{"name": f"f{number}"} for number in range(2001)]}, "tools"),
        ({"messages": [{"role": "wizard", "content": "Hello"}]}, "messages"),
        ({"messages": [{"role": "user", "content": "word " * 3000}]}, "messages"),
        ({"response_format": {"type": "yaml"}}, "response_format"),
        ({"response_format": json_schema({"minimum": "one"})}, "response_format"),
        ({"response_format": json_schema(False)}, "response_format"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "pong"}}}, "tool_choice"),
        ({"tools": TOOLS, "functions": [{"name": "ping"}]}, "functions"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"structured_outputs": {"regex": "("}}, "structured_outputs.regex"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice"),
        ({"structured_outputs": {"grammar": "root ::= absent"}}, "structured_outputs.grammar"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "structured_outputs"),
        ({"structured_outputs": {"structural_tag": "a"}}, "structured_outputs.structural_tag"),
        ({"stop": "a" * 1001}, "stop"),
        (
            {"structured_outputs": {"regex": "a"}, "response_format": {"type": "json_object"}},
            "structured_outputs",
        ),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_field_that_cannot_be_honoured_is_named(http, fields, param, is_streamed):
    reply = http.post(ROUTE, json=CHAT | fields | {"stream": is_streamed})
    assert error_of(reply)["param"] == param


def test_fields_that_ask_for_nothing_are_taken(http):
    fields = {"logprobs": False, "frequency_penalty": 0.0, "logit_bias": {}, "stop": [], "n": None}
    fields |= {"user": "ann", "audio": None, "tools": [], "response_format": {"type": "text"}}
    fields |= {"store": True, "verbosity": "low", "prompt_cache_retention": "24h"}
    assert http.post(ROUTE, json=CHAT | fields).status_code == 200


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({"reasoning_effort": "max"}, True),
        ({"reasoning_effort": "none"}, False),
        ({"chat_template_kwargs": {"enable_thinking": True}}, True),
        ({"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False}}, False),
    ],
)
def test_thinking_is_switched_as_clients_do_it(http, fields, thinks):
    (choice,) = http.post(ROUTE, json=CHAT | fields | {"max_tokens": 4}).json()["choices"]
    assert ("reasoning_content" in choice["message"]) == thinks


@pytest.mark.parametrize("behind", ["model", "llama-server"])
def test_a_templates_variables_reach_it_as_text(behind, model_path, tmp_path):
    (tmp_path / "t.jinja").write_text("{{ mood }}{{ messages[0].content }}")
    flags = ("--jinja", "--chat-template-file", tmp_path / "t.jinja")
    with ExitStack() as stack:
        if behind == "model":
            model = lr.LlamaCpp(model_path, chat_template=(tmp_path / "t.jinja").read_text())
        else:
            server = stack.enter_context(new_llama_server(model_path, tmp_path, *flags))
            model = lr.LlamaServer(server.url)
        stack.enter_context(model)

        def prompt_and_length(mood):
            chat = CompletionBody(**CHAT, chat_template_kwargs={"mood": mood}).chat({})
            runtime = runtime_of(model)
            (request,) = chat.requests(runtime)
            *_, finish = write(runtime, request, chat)
            return runtime.render(request).text, finish.prompt_tokens

        assert prompt_and_length("Glum.")[0].startswith("Glum.Hello")
        assert prompt_and_length("<|im_end|>")[1] > prompt_and_length("")[1] + 1


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b"[" * 100_000, rb'{"messages": [{"role": "\ud800"}]}'],
    ids=range(6),
)
def test_a_malformed_body_is_a_400(http, body):
    error_of(http.post(ROUTE, content=body, headers={"Content-Type": "application/json"}))


def test_other_routes_fail_in_the_same_shape(http):
    error_of(http.post("/v1/embeddings", json={}), 404)
    error_of(http.get("/v1/models/absent"), 404)
    error_of(http.get(ROUTE), 405)


def test_nothing_is_fetched_or_imported_for_a_client(http):
    asked = []
    with fake_server(asked.append) as url:
        image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
        for fields in (
            {"messages": image},
            {"response_format": json_schema({"$ref": f"{url}/schema.json"})},
            {"response_format": "builtins:int"},
        ):
            error_of(http.post(ROUTE, json=CHAT | fields))
    assert not asked


def test_a_web_page_cannot_call_it(http):
    for host in ("localhost", "LOCALHOST:80", "[::1]:80"):
        assert http.get("/v1/models", headers={"Host": host}).status_code == 200
    for host in ("page.example", "localhost.example:80", "127.0.0.1.example", ""):
        error_of(http.get("/v1/models", headers={"Host": host}), 403)
        error_of(http.post(ROUTE, json=CHAT, headers={"Host": host}), 403)
    for kind in ("text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"):
        error_of(http.post(ROUTE, json=CHAT, headers={"Content-Type": kind}), 415)
    asking = {"Origin": "https://page.example", "Access-Control-Request-Method": "POST"}
    assert "access-control-allow-origin" not in http.options(ROUTE, headers=asking).headers


def test_a_large_body_is_refused_with_or_without_a_length(http):
    body, headers = b" " * (2**21 + 1), {"Content-Type": "application/json"}
    for content in (body, iter([body])):
        reply = http.post(ROUTE, content=content, headers=headers)
        assert "--max-body" in error_of(reply, 413)["message"]


def blank_picture(width, height):
    PIL.Image.new("1", (width, height)).save(stream := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"


@pytest.mark.parametrize(
    "holding",
    [
        lambda url: {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]},
        lambda url: {"role": "user", "content": [{"type": "input_image", "image_url": url}]},
        lambda url: {
            "type": "function_call_output",
            "call_id": "a",
            "output": [{"type": "input_image", "image_url": url}],
        },
        lambda url: {"role": "user", "images": [url.partition(",")[2]]},
    ],
    ids=["completions", "responses", "a tool's result", "ollama"],
)
def test_the_pixels_of_a_chat_are_counted_as_they_are_decoded(holding, monkeypatch):
    monkeypatch.setattr(openai_request, "_MOST_PIXELS", 2 * 3200 * 100)
    thin = blank_picture(3200, 1)  # It gets a margin, up to a height of 100.
    openai_request.messages_in([holding(thin), holding(thin)], "input")
    with pytest.raises(FieldError, match=r"input: .* 640,000 pixels in all"):
        openai_request.messages_in(
            [*map(holding, [thin] * 3), holding("data:,never read")], "input"
        )


@pytest.mark.parametrize(("route", "param"), [(ROUTE, "messages"), ("/v1/responses", "input")])
def test_both_routes_limit_a_chats_pictures(http, route, param):
    chat = [{"role": "user", "images": [blank_picture(32, 32)] * 65}]
    error = error_of(http.post(route, json={param: chat}))
    assert error["param"] == param and "at most 64 images" in error["message"]


def test_a_client_that_leaves_inside_its_body_is_no_error(served, http):
    with socket.create_connection((http.base_url.host, http.base_url.port)) as connection:
        head = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        connection.sendall(f"{head}Content-Length: 99\r\n\r\n{{".encode())
    assert http.post(ROUTE, json=CHAT).status_code == 200
    wait_for_queue(served, 0)
    assert "error" not in served.log.read_text().lower()
