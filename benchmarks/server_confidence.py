"""How well a server's confidences rank its answers, and what asking for them costs."""

import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import llamarail as lr
from benchmarks.accuracy import Answer, Row, answer, prompt_of, score, serving
from benchmarks.decoding import MAX_TOKENS, THREADS, open_model
from tests.support.servers import GRANITE_GO, OllamaServer

ROWS = {"intents": 60, "venues": 20}


def measure(granite: Path, server_program: Path, cases: list[Row]) -> dict[str, Any]:
    figures = {}
    with open_model(granite) as local:
        figures["`LlamaCpp`"] = _figures(local, cases)
    with serving(granite, server_program) as client, lr.LlamaServer(str(client.base_url)) as model:
        figures["`LlamaServer`"] = _figures(model, cases)
    with tempfile.TemporaryDirectory() as folder, OllamaServer(Path(folder)) as server:
        server.create("granite", granite, GRANITE_GO)
        with lr.Ollama("granite", server.url, options={"num_thread": THREADS}) as model:
            figures["`Ollama`"] = _figures(model, cases)
    return figures


def _figures(model: lr.Backend, cases: list[Row]) -> dict[str, float]:
    def route(rows: list[Row], _: list[Row]) -> list[Answer]:
        constraint = _constraint(rows[0])
        answers = (model.complete(prompt_of(it), constraint, max_tokens=MAX_TOKENS) for it in rows)
        return [Answer(done.value, done.confidence) for done in answers]

    figures = {
        f"AUROC, {task}": score(answer(route, cases, task, count))["AUROC"][0]
        for task, count in ROWS.items()
    }
    row = next(case for case in cases if case["task"] == "venues")
    ratios = [_seconds(model.complete, row) / _seconds(model.generate, row) for _ in range(6)]
    # From the second call on, the prompt is cached, so only the writing is timed.
    return figures | {"Time to write, against `generate`": median(ratios[1:])}


def _constraint(row: Row) -> lr.Constraint[Any]:
    return lr.json_schema(row["schema"]) if "schema" in row else lr.choice(row["options"])


def _seconds(call: Any, row: Row) -> float:
    constraint, start = _constraint(row), perf_counter()
    call(prompt_of(row), constraint, max_tokens=MAX_TOKENS)
    return perf_counter() - start
