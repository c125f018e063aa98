"""Many clients at once, some of them rude. LLAMARAIL_SOAK sets the number of requests."""

import json
import os
import random
import re
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.servers import new_llamarail_server

REQUESTS = int(os.environ.get("LLAMARAIL_SOAK", "400"))
CLIENTS, ROUNDS = 32, 10
ROUTE = "/v1/chat/completions"
JSON = {"Content-Type": "application/json"}
KINDS = ["regex", "choice", "grammar", "schema", "tool"]


def body_and_pattern(number, kind):
    """A request, and a pattern that only the answer to this one can match."""
    properties = {"id": {"const": number}, "ok": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": ["id", "ok"]}
    tool = {"type": "function", "function": {"name": "note", "parameters": schema}}
    as_json = rf'\{{"id": {number}, "ok": (true|false)\}}'
    fields, pattern = {
        "regex": ({"structured_outputs": {"regex": f"[a-z]{{2}}{number}"}}, f"[a-z]{{2}}{number}"),
        "choice": (
            {"structured_outputs": {"choice": [f"a{number}", f"b{number}"]}},
            f"[ab]{number}",
        ),
        "grammar": (
            {"structured_outputs": {"grammar": f'root ::= [xy] "{number}"'}},
            f"[xy]{number}",
        ),
        "schema": ({"response_format": {"type": "json_schema", "schema": schema}}, as_json),
        "tool": (
            {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False},
            as_json,
        ),
        "long": ({"structured_outputs": {"regex": "[a-z]{3000}"}, "max_tokens": 3000}, None),
    }[kind]
    return {"messages": [{"role": "user", "content": f"Row {number}."}], **fields}, pattern


def texts_in(reply, is_streamed):
    events = re.findall(r"data: (\{.*)\n", reply.text) if is_streamed else [reply.text]
    texts = {}
    for choice in (choice for event in events for choice in json.loads(event)["choices"]):
        message = choice["delta" if is_streamed else "message"]
        calls = [call["function"].get("arguments", "") for call in message.get("tool_calls", ())]
        more = "".join(calls) or message.get("content") or ""
        texts[choice["index"]] = texts.get(choice["index"], "") + more
    return list(texts.values())


def drop_midway(http, number, rng):
    body = json.dumps(body_and_pattern(number, "long")[0] | {"stream": rng.random() < 0.5})
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.create_connection((http.base_url.host, http.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        if '"stream": true' in body:
            connection.recv(1)
        time.sleep(rng.uniform(0, 0.2))


def send(http, number):
    rng = random.Random(number)
    if number % 10 == 0:
        drop_midway(http, number, rng)
        return "dropped"
    if number % 20 == 1:
        assert http.post(ROUTE, content=b" " * (2**21 + 1), headers=JSON).status_code == 413
        return "oversized"
    body, pattern = body_and_pattern(number, rng.choice(KINDS))
    if number % 20 == 11:
        assert http.post(ROUTE, content=json.dumps(body)[:-3], headers=JSON).status_code == 400
        return "malformed"
    body |= {"stream": rng.random() < 0.5, "n": rng.choice([1, 1, 1, 2])}
    reply = http.post(ROUTE, json=body)
    assert reply.status_code == 200, reply.text
    texts = texts_in(reply, body["stream"])
    assert len(texts) == body["n"] and all(re.fullmatch(pattern, text) for text in texts), texts
    return "answered"


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="memory is read from /proc")
def test_each_gets_its_own_answer_and_memory_stays_level(tiny_path, tmp_path):
    outcomes, megabytes = Counter(), []
    limits = httpx.Limits(max_keepalive_connections=0)
    with (
        new_llamarail_server(tmp_path, "--model", tiny_path, "--threads", 1) as server,
        httpx.Client(base_url=server.url, timeout=600, trust_env=False, limits=limits) as http,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        for turn in range(ROUNDS):
            numbers = range(turn * REQUESTS // ROUNDS, (turn + 1) * REQUESTS // ROUNDS)
            outcomes.update(pool.map(lambda number: send(http, number), numbers))
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            megabytes.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024)
        server.process.terminate()
        assert server.process.wait(30) == 0  # It would wait for any request that was not freed.
    print(dict(outcomes), [round(it, 1) for it in megabytes], "MB")
    assert server.log.read_text().count("\n") == 1  # Only the line that gives its address.
    assert megabytes[-1] < 1.1 * megabytes[ROUNDS // 2 - 1]
