"""Requests that the server must refuse, and how it says so."""

import socket

import pytest

from tests.support.fake_server import fake_server
from tests.support.servers import wait_for_queue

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
        ({"logprobs": True}, "logprobs"),
        ({"logit_bias": {"1": 5}}, "logit_bias"),
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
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
        ({"structured_outputs": {"regex": "a"}, "stop": "a"}, "stop"),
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
    assert http.post(ROUTE, json=CHAT | fields).status_code == 200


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


def test_a_client_that_leaves_inside_its_body_is_no_error(served, http):
    with socket.create_connection((http.base_url.host, http.base_url.port)) as connection:
        head = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        connection.sendall(f"{head}Content-Length: 99\r\n\r\n{{".encode())
    assert http.post(ROUTE, json=CHAT).status_code == 200
    wait_for_queue(served, 0)
    assert "error" not in served.log.read_text().lower()
