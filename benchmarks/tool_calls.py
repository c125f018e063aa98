"""Tool calls: how often they are right, and what many tools and free text cost."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx

import llamarail as lr
from benchmarks.accuracy import Row, serving
from benchmarks.call_scores import Call, are_expected
from benchmarks.decoding import open_model

TASKS = ("calls", "parallel-calls")
MAX_TOKENS = 320

Route = Callable[[Row], list[Call]]


def accuracy(model_path: Path, server_program: Path, cases: list[Row]) -> dict[str, Any]:
    with open_model(model_path) as model, serving(model_path, server_program) as client:
        routes = {
            "`generate` with `tools()`": by_generate(model),
            '`chat`, `tool_choice="required"`': by_chat(model, "required"),
            '`chat`, `tool_choice="auto"`': by_chat(model, "auto"),
            "llama-server's own tool calling": by_server(client),
        }
        return {
            name: {task: share_right(route, cases, task) for task in TASKS}
            for name, route in routes.items()
        }


def share_right(route: Route, cases: list[Row], task: str) -> float:
    rows = [case for case in cases if case["task"] == task]
    return sum(are_expected(route(row), row["expected"]) for row in rows) / len(rows)


def by_generate(model: lr.Backend) -> Route:
    def ask(row: Row) -> list[lr.ToolCall]:
        tools = lr.tools(row["tools"], strict=False)
        return [model.generate(row["text"], tools, max_tokens=MAX_TOKENS)]

    return _route(ask)


def by_chat(model: lr.Backend, choice: str) -> Route:
    def ask(row: Row) -> list[lr.ToolCall]:
        reply = model.chat(
            row["text"], tools=row["tools"], tool_choice=choice, max_tokens=MAX_TOKENS
        )
        return reply.calls

    return _route(ask)


def by_server(client: httpx.Client) -> Route:
    def route(row: Row) -> list[Call]:
        body = {"messages": [{"role": "user", "content": row["text"]}], "tools": row["tools"]}
        body |= {"tool_choice": "required", "parallel_tool_calls": True}
        reply = client.post(
            "/v1/chat/completions", json=body | {"temperature": 0, "max_tokens": MAX_TOKENS}
        )
        try:
            calls = reply.raise_for_status().json()["choices"][0]["message"].get("tool_calls", [])
            return [
                {it["function"]["name"]: json.loads(it["function"]["arguments"])} for it in calls
            ]
        except (httpx.HTTPStatusError, ValueError):  # It could not read its model's reply.
            return []

    return route


def _route(ask: Callable[[Row], list[lr.ToolCall]]) -> Route:
    def route(row: Row) -> list[Call]:
        try:
            return [{call.name: call.arguments} for call in ask(row)]
        except (lr.TruncatedError, lr.OutputError):
            return []

    return route
