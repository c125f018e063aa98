"""How often tool calls are right: one model on labelled rows, by several routes."""

import json
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx

import llamarail as lr
from benchmarks.accuracy import Row, serving
from benchmarks.call_scores import Call, are_expected
from benchmarks.decoding import THREADS, open_model
from tests.support.templates import FOLDER

TASKS = ("calls", "parallel-calls")
MAX_TOKENS = 200
# llama-server shows no tools unless the template does. This one has SmolLM2's markers.
TOOL_TEMPLATE = FOLDER / "Qwen-Qwen2.5-7B-Instruct.jinja"

Route = Callable[[Row], list[Call]]


def measure(
    model_path: Path, server_program: Path, cases: list[Row], limit: int | None
) -> dict[str, Any]:
    flags = ("--chat-template-file", TOOL_TEMPLATE)
    with (
        open_model(model_path) as model,
        serving(model_path, server_program, THREADS, *flags) as client,
    ):
        routes = own_routes(model) | {"llama-server's own tool calling": partial(by_server, client)}
        rows = {task: [it for it in cases if it["task"] == task][:limit] for task in TASKS}
        return {f"{task}, {len(it)} rows": shares_right(routes, it) for task, it in rows.items()}


def own_routes(model: lr.Backend) -> dict[str, Route]:
    def generate(row: Row) -> list[lr.ToolCall]:
        tools = lr.tools(row["tools"], strict=False)
        return [model.generate(row["text"], tools, max_tokens=MAX_TOKENS)]

    def chat(choice: str, row: Row) -> list[lr.ToolCall]:
        options = {"tools": row["tools"], "tool_choice": choice, "max_tokens": MAX_TOKENS}
        return model.chat(row["text"], **options).calls

    return {
        "`generate` with `tools`": partial(_calls, generate),
        '`chat`, `tool_choice="required"`': partial(_calls, partial(chat, "required")),
        '`chat`, `tool_choice="auto"`': partial(_calls, partial(chat, "auto")),
    }


def shares_right(routes: dict[str, Route], rows: list[Row]) -> dict[str, float]:
    """A row takes every route before the next row starts, so its tools are read only once."""
    right = Counter(
        name
        for row in rows
        for name, route in routes.items()
        if are_expected(route(row), row["expected"])
    )
    return {name: right[name] / len(rows) for name in routes}


def by_server(client: httpx.Client, row: Row) -> list[Call]:
    body = {"messages": [{"role": "user", "content": row["text"]}], "tools": row["tools"]}
    body |= {"tool_choice": "required", "parallel_tool_calls": True}
    body |= {"temperature": 0, "max_tokens": MAX_TOKENS}
    try:
        reply = client.post("/v1/chat/completions", json=body).raise_for_status().json()
        functions = [it["function"] for it in reply["choices"][0]["message"].get("tool_calls", [])]
        return [{it["name"]: json.loads(it["arguments"])} for it in functions]
    except (httpx.HTTPStatusError, ValueError):  # It could not read its model's reply.
        return []


def _calls(ask: Callable[[Row], list[lr.ToolCall]], row: Row) -> list[Call]:
    try:
        return [{call.name: call.arguments} for call in ask(row)]
    except (lr.TruncatedError, lr.OutputError):
        return []
