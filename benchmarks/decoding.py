"""What shared steps and drafts save, with a real model."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import groupby, zip_longest
from os import cpu_count
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import httpx
import llama_cpp
import numpy as np

import llamarail as lr
from benchmarks.documents import NOTICES, Notice
from benchmarks.generation import EMAIL, Invoice
from tests.support.servers import Server, free_port

THREADS = cpu_count() or 1
MAX_TOKENS = 160
# A row of `calls` has tools of its own, so its prompt is ten times as long to read.
ROWS = {"slots": 96, "venues": 96, "intents": 96, "calls": 12}

Row = tuple[str, lr.Constraint[Any]]


def open_model(path: Path, **options: Any) -> lr.LlamaCpp:
    return lr.LlamaCpp(path, n_threads=THREADS, n_threads_batch=THREADS, **options)


def task_rows(cases: list[dict[str, Any]], task: str) -> list[Row]:
    """A task's first rows, with those of one schema together."""
    chosen = [case for case in cases if case["task"] == task][: ROWS[task]]
    build = {"schema": lr.json_schema, "options": lr.choice, "tools": lr.tools}
    key = next(key for key in build if key in chosen[0])
    rows = []
    for _, group in groupby(sorted(chosen, key=lambda it: str(it[key])), lambda it: str(it[key])):
        members = list(group)
        constraint = build[key](members[0][key])
        rows += [(f"{it['instruction']}\n\n{it['text']}".strip(), constraint) for it in members]
    return rows


def against_server(model_path: Path, server_program: Path, cases: list[Any]) -> dict[str, Any]:
    """Rows a second for each task, with the same prompts and grammars.

    A third of the rows run first, from an empty cache. The rest then find their prefixes warm.
    """
    figures = {}
    for task in ROWS:
        rows = task_rows(cases, task)
        phases = [rows[::3], [row for number, row in enumerate(rows) if number % 3]]
        with open_model(model_path) as model:
            model.generate("Load the kernels.", lr.regex('"[a-z]{9}"'))
            model.llm.reset()
            with _timing_decode() as spans:
                ours = [_timed(_run_rows, model, phase) for phase in phases]
            bodies = [
                [{"prompt": model.render(*row), "grammar": row[1].to_gbnf()} for row in phase]
                for phase in phases
            ]
        theirs = _run_server(model_path, server_program, bodies)
        (our_time, our_tokens), (their_time, their_tokens) = np.sum([ours, theirs], axis=1)
        figures[task] = {
            "rows": len(rows),
            "rows a second": len(rows) / our_time,
            "the server's": len(rows) / their_time,
            "ratio": their_time / our_time,
            "ratio when warm": theirs[1][0] / ours[1][0],
            "ratio of tokens written": our_tokens / their_tokens,
            "share outside llama_decode": 1 - sum(spans) / our_time,
        }
    return figures


def _run_rows(model: lr.LlamaCpp, rows: list[Row]) -> int:
    def run(constraint: lr.Constraint[Any], prompts: list[str]) -> int:
        outcomes = model.batch(prompts, constraint, max_tokens=MAX_TOKENS, return_exceptions=True)
        cut = lr.TruncatedError
        return sum(MAX_TOKENS if isinstance(it, cut) else it.completion_tokens for it in outcomes)

    groups = {key: [it[0] for it in group] for key, group in groupby(rows, lambda row: row[1])}
    # Rows that each have their own tools make no batch, so they get 8 clients as the server's do.
    with ThreadPoolExecutor(8 if len(groups) > len(rows) // 2 else 1) as pool:
        return sum(pool.map(run, groups, groups.values()))


def _run_server(model: Path, program: Path, phases: list[Any]) -> list[tuple[float, int]]:
    port = free_port()
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", port, "--offline"]
    command += ["--parallel", 8, "--ctx-size", 8 * 2048, "--threads", THREADS]
    options = {"temperature": 0, "n_predict": MAX_TOKENS + 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(command, port, Path(folder), "/health") as server,
        httpx.Client(base_url=server.url, timeout=None, trust_env=False) as client,
        ThreadPoolExecutor(8) as pool,
    ):

        def ask(body: dict[str, Any]) -> int:
            return client.post("/completion", json=body | options).json()["tokens_predicted"] - 1

        return [_timed(lambda it: sum(pool.map(ask, it)), bodies) for bodies in phases]


def single_calls(model_path: Path, rounds: int) -> dict[str, float]:
    """Ratios of writing speed. The prompt is in the cache, so its evaluation is left out."""
    free_text = lr.regex(r"[A-Za-z ,.]{300}")
    work = {
        "copying": [(f"Extract the notice.\n\n{text}", Notice) for text in NOTICES],
        "invoice": [(f"Extract the invoice.\n\n{EMAIL}", Invoice)],
        "free text": [(f"Write a poem about the sea. Ignore this:\n\n{NOTICES[0]}", free_text)],
    }
    with open_model(model_path) as default:
        routes = {
            "default": default,
            "no drafts": lr.LlamaCpp(default.llm, drafts=False),
            "token by token": lr.LlamaCpp(default.llm, drafts=False, jump_forward=False),
        }
        ratios = defaultdict(list)
        for name, calls in work.items():
            for prompt, output in calls:
                routes["token by token"].complete(prompt, output)  # It teaches the drafts nothing.
                for turn in range(rounds):
                    rates = {}
                    for route in [*routes, *routes][turn % 3 :][:3]:
                        seconds, done = _timed(routes[route].complete, prompt, output)
                        rates[route] = done.completion_tokens / seconds
                    for other in ("token by token", "no drafts"):
                        ratios[f"{name}, against {other}"].append(rates["default"] / rates[other])
    return {name: median(values) for name, values in ratios.items()}


def two_streams(model_path: Path, rounds: int) -> float:
    """The time of two streams read in turns, over that of one after the other, prompts included."""

    def stream(text: str) -> Iterator[Any]:
        """Always the same number of tokens, whatever the model writes."""
        with suppress(lr.TruncatedError):
            yield from model.stream(f"Retell this.\n\n{text}", form, max_tokens=48)

    def seconds(read: Callable[[list[Iterator[Any]]], object]) -> float:
        model.llm.reset()
        return _timed(read, list(map(stream, NOTICES[:2])))[0]

    form = lr.regex(r"[A-Za-z ,.]{2000}")
    with open_model(model_path) as model:
        list(stream("Load the kernels."))
        return median(
            seconds(lambda streams: list(zip_longest(*streams)))
            / seconds(lambda streams: list(map(list, streams)))
            for _ in range(rounds)
        )


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = perf_counter()
    result = function(*arguments)
    return perf_counter() - start, result


@contextmanager
def _timing_decode() -> Iterator[list[float]]:
    spans, decode = [], llama_cpp.llama_decode

    def timed(*arguments: Any) -> int:
        seconds, status = _timed(decode, *arguments)
        spans.append(seconds)
        return status

    with patch.object(llama_cpp, "llama_decode", timed):
        yield spans
