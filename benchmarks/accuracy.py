"""How often the answers are right: one model on labelled rows, by several routes."""

import copy
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import httpx

import llamarail as lr
from benchmarks.decoding import MAX_TOKENS, THREADS, open_model
from benchmarks.scores import auroc, f1, with_interval
from llamarail._constraint import as_compiled
from llamarail._learning.scoring import Comparison, compare
from tests.support.servers import Server, free_port

TASKS = ("slots", "venues", "intents")
# Defaults are tuned on the rows before this one. Examples and calibration come from those too.
FIRST_HELD_OUT = 200
EXAMPLES, CALIBRATION_ROWS = 3, 32

Row = dict[str, Any]


class Answer(NamedTuple):
    value: Any
    # By JSON pointer, where the route can tell.
    confidence: dict[str, float] | None = None


# Answers rows of one schema, given other rows of that schema to learn from.
Route = Callable[[list[Row], list[Row]], list[Answer]]


def measure(model_path: Path, server_program: Path, cases: list[Row]) -> dict[str, Any]:
    with open_model(model_path) as model, serving(model_path, server_program) as client:
        return {
            name: {task: score(answer(route, cases, task)) for task in tasks}
            for name, (route, tasks) in routes(model, client).items()
        }


def routes(model: lr.LlamaCpp, client: httpx.Client) -> dict[str, tuple[Route, tuple[str, ...]]]:
    def defaults(rows: list[Row], others: list[Row]) -> list[Answer]:
        schema = rows[0].get("schema")
        constraint = lr.json_schema(schema) if schema else lr.choice(rows[0]["options"])
        return _generate(model, rows, constraint)

    def quotes(rows: list[Row], others: list[Row]) -> list[Answer]:
        constraint = lr.json_schema(quoting(rows[0]["schema"]))
        return _generate(model, rows, constraint, examples=_examples(others))

    def calibrated(rows: list[Row], others: list[Row]) -> list[Answer]:
        choice = lr.choice(rows[0]["options"])
        unlabelled = [prompt_of(row) for row in others[:CALIBRATION_ROWS]]
        odds = (model.probabilities(prompt_of(it), choice, calibration=unlabelled) for it in rows)
        return [Answer(label, {"": chance}) for (label, chance), *_ in map(dict.items, odds)]

    return {
        "No constraint": (lambda rows, _: _ask(client, rows, [], constrains=False), TASKS),
        "llama-server's `json_schema`": (lambda rows, _: _ask(client, rows, []), TASKS),
        "llamarail's defaults": (defaults, TASKS),
        "llama-server, three examples": (
            lambda rows, others: _ask(client, rows, _examples(others)),
            TASKS[:2],
        ),
        "llamarail, quotes and three examples": (quotes, TASKS[:2]),
        "llamarail, calibrated `probabilities`": (calibrated, TASKS[2:]),
    }


def answer(
    route: Route, cases: list[Row], task: str, limit: int | None = None
) -> list[tuple[Row, Answer]]:
    """A task's held-out rows, each with its answer."""
    rows = [case for case in cases if case["task"] == task]
    others, answered = _by_schema(rows[:FIRST_HELD_OUT]), []
    for key, group in _by_schema(rows[FIRST_HELD_OUT:][:limit]).items():
        answered += zip(group, route(group, others[key]), strict=True)
    return answered


def score(answered: list[tuple[Row, Answer]]) -> dict[str, Any]:
    """Answers are judged as `evaluate` judges them. Not all routes are llamarail's own."""
    judged = [(it, compared(it.value, row)) for row, it in answered]
    scores = [comparison.counts() for _, comparison in judged]
    figures = {"rows": len(answered), "score": with_interval(f1, scores)}
    ranked = [
        (it.confidence[fact.pointer], fact in comparison.wanted)
        for it, comparison in judged
        if it.confidence
        for fact in comparison.given
    ]
    if ranked:
        figures["AUROC"] = with_interval(auroc, ranked)
    if "schema" in answered[0][0]:
        figures["invented strings"] = sum(_invented(row, it.value) for row, it in answered)
    return figures


def compared(value: Any, row: Row) -> Comparison:
    """None stands for a row that failed."""
    constraint = _constraint_of(json.dumps(_schema_of(row)))
    return compare(
        ValueError() if value is None else value, row["expected"], as_compiled(constraint)
    )


_constraint_of = cache(lr.json_schema)


def prompt_of(row: Row) -> str:
    return f"{row['instruction']}\n\n{row['text']}"


@contextmanager
def serving(
    model: Path, program: Path, threads: int = THREADS, *flags: object
) -> Iterator[httpx.Client]:
    port = free_port()
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", port, "--offline"]
    command += ["--parallel", 4, "--ctx-size", 4 * 2048, "--threads", threads, *flags]
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(command, port, Path(folder), "/health") as server,
        httpx.Client(base_url=server.url, timeout=None, trust_env=False) as client,
    ):
        yield client


def _by_schema(rows: list[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[json.dumps(_schema_of(row))].append(row)
    return groups


def _schema_of(row: Row) -> Any:
    return row.get("schema") or {"type": "string", "enum": row["options"]}


def _free_strings(schema: Any) -> Iterator[tuple[str, Any]]:
    for key, member in schema["properties"].items():
        for branch in member.get("anyOf", [member]):
            if branch["type"] == "string" and "enum" not in branch:
                yield key, branch


def quoting(schema: Any) -> Any:
    schema = copy.deepcopy(schema)
    for _, branch in _free_strings(schema):
        branch["x-quote"] = True
    return schema


def _invented(row: Row, value: Any) -> int:
    """How many of the answer's free strings the prompt does not hold, whatever their case."""
    members = value if isinstance(value, dict) else {}
    strings = (members.get(key) for key, _ in _free_strings(row["schema"]))
    return sum(isinstance(it, str) and it.lower() not in prompt_of(row).lower() for it in strings)


def _examples(rows: list[Row]) -> list[tuple[str, Any]]:
    """The first rows whose labels are exact quotes, with null for each key that they lack."""
    quoted, found = lr.json_schema(quoting(rows[0]["schema"])), []
    for row in rows:
        value = dict.fromkeys(row["schema"]["properties"]) | row["expected"]
        if quoted._compiled.bind(row["text"]).matches(json.dumps(value, ensure_ascii=False)):
            found.append((prompt_of(row), value))
        if len(found) == EXAMPLES:
            break
    return found


def _generate(model: lr.LlamaCpp, rows: list[Row], constraint: Any, **options: Any) -> list[Answer]:
    outcomes = model.batch(
        map(prompt_of, rows), constraint, max_tokens=MAX_TOKENS, return_exceptions=True, **options
    )
    answers = []
    for done in outcomes:
        if isinstance(done, lr.TruncatedError):
            answers.append(Answer(None))
        elif isinstance(done, Exception):
            raise done
        else:
            answers.append(Answer(done.value, done.confidence))
    return answers


def _ask(
    client: httpx.Client, rows: list[Row], examples: list[Any], *, constrains: bool = True
) -> list[Answer]:
    """The schema stands in the prompt, as llama-server's docs advise."""
    schema = _schema_of(rows[0])
    body: dict[str, Any] = {"temperature": 0, "max_tokens": MAX_TOKENS}
    if constrains:
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}

    def ask(row: Row) -> Answer:
        turns = [it for prompt, value in examples for it in (prompt, json.dumps(value))]
        turns.append(prompt_of(row))
        turns[0] = (
            f"Answer with only JSON that matches this schema:\n{json.dumps(schema)}\n\n{turns[0]}"
        )
        roles = ("user", "assistant")
        messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(turns)]
        reply = client.post("/v1/chat/completions", json=body | {"messages": messages})
        text = reply.raise_for_status().json()["choices"][0]["message"]["content"]
        return Answer(_read_loosely(text, row))

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(ask, rows))


def _read_loosely(text: str, row: Row) -> Any:
    """The first option that a text names, or the first JSON object in it."""
    if options := row.get("options"):
        longest_first = sorted(options, key=len, reverse=True)
        found = re.search("|".join(map(re.escape, longest_first)), text, re.IGNORECASE)
        return found and found[0]
    with suppress(ValueError):
        return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    return None
