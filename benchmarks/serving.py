"""Rows a second through `llamarail serve`, against `batch` on the same rows and model."""

import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from time import perf_counter

import httpx

import llamarail as lr
from tests.support.servers import new_llamarail_server

CLIENTS = 16
DESKS = ["billing", "repairs", "shipping"]
SCHEMA = {
    "type": "object",
    "properties": {
        "customer": {"type": "string", "maxLength": 20},
        "order": {"type": "integer", "minimum": 0, "maximum": 9999},
        "desk": {"enum": DESKS},
    },
    "required": ["customer", "order", "desk"],
}
# A label is the hard case: the model has the least to do for each request.
WORK = {
    "extraction": (
        lr.json_schema(SCHEMA),
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    ),
    "labels": (lr.choice(DESKS), {"structured_outputs": {"choice": DESKS}}),
}
NAMES = ["Ada Byron", "Bo Chen", "Cy Okafor", "Di Novak", "Ed Silva"]
FAULTS = ["was charged twice", "arrived with a broken lid", "has not come yet", "will not start"]


def tickets(rng: random.Random, count: int) -> list[str]:
    return [
        f"Order {rng.randrange(9999)} {rng.choice(FAULTS)}, writes {rng.choice(NAMES)}."
        for _ in range(count)
    ]


def measure(
    model: Path, threads: int = 1, rows: int = 48, rounds: int = 5
) -> dict[str, dict[str, float]]:
    """The two take turns, on new rows each round. The first round only warms their caches."""
    figures, rng = {}, random.Random(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        new_llamarail_server(Path(folder), "--model", model, "--threads", threads) as server,
        lr.LlamaCpp(model, n_threads=threads, n_threads_batch=threads) as direct,
        httpx.Client(base_url=server.url, timeout=None, trust_env=False) as client,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):

        def by_batch(prompts: list[str], name: str) -> None:
            list(direct.batch(prompts, WORK[name][0]))

        def by_server(prompts: list[str], name: str) -> None:
            def ask(prompt: str) -> None:
                body = {"messages": [{"role": "user", "content": prompt}], **WORK[name][1]}
                client.post("/v1/chat/completions", json=body).raise_for_status()

            list(pool.map(ask, prompts))

        for name in WORK:
            ratios = []
            for turn in range(rounds + 1):
                prompts, seconds = tickets(rng, rows), {}
                for route in (by_batch, by_server)[:: 1 if turn % 2 else -1]:
                    start = perf_counter()
                    route(prompts, name)
                    seconds[route] = perf_counter() - start
                ratios.append(seconds[by_batch] / seconds[by_server])
            warm = ratios[1:]
            figures[name] = {"median ratio": median(warm), "least": min(warm), "most": max(warm)}
    return figures
