"""Receipts as pictures: our answers and speed, against llama-server's with the same model."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any

import llamarail as lr
from benchmarks.accuracy import serving
from benchmarks.decoding import THREADS, open_model
from benchmarks.receipts import HELD_OUT, INSTRUCTION
from tests.support import vision_model
from tests.support.pictures import asking

NUMBERS = HELD_OUT[:12]
KEYS = ("company", "date", "total")
SCHEMA = {
    "type": "object",
    "properties": {key: {"type": "string", "maxLength": 60} for key in KEYS},
    "required": list(KEYS),
    "additionalProperties": False,
}
SLOTS = 4


def measure(folder: Path, server_program: Path) -> dict[str, Any]:
    """The two take turns on each lot of rows, and neither's time has the loading in it."""
    weights, projector = vision_model.converted(vision_model.FULL_SIZE)
    pictures = [(folder / "img" / f"{it:03}.jpg").read_bytes() for it in NUMBERS]
    answers: dict[str, list[Any]] = {"llamarail": [], "llama-server": []}
    seconds = dict.fromkeys(answers, 0.0)
    with (
        open_model(weights, mmproj=projector) as model,
        serving(weights, server_program, THREADS, "--mmproj", projector) as client,
    ):
        constraint = lr.json_schema(SCHEMA)
        model.generate("Load the kernels.", constraint)

        def ours(lot: list[bytes]) -> list[Any]:
            done = model.batch([""] * len(lot), constraint, images=lot, instruction=INSTRUCTION)
            return [it.value for it in done]

        def ask_server(picture: bytes) -> Any:
            chat = asking(picture, f"{INSTRUCTION}\n\nAnswer in JSON: {json.dumps(SCHEMA)}")
            body = {"messages": chat, "json_schema": SCHEMA, "temperature": 0}
            reply = client.post("/v1/chat/completions", json=body).raise_for_status().json()
            return json.loads(reply["choices"][0]["message"]["content"])

        def theirs(lot: list[bytes]) -> list[Any]:
            with ThreadPoolExecutor(SLOTS) as pool:
                return list(pool.map(ask_server, lot))

        for turn, start in enumerate(range(0, len(pictures), SLOTS)):
            for name, route in [("llamarail", ours), ("llama-server", theirs)][:: (-1) ** turn]:
                began = perf_counter()
                answers[name] += route(pictures[start : start + SLOTS])
                seconds[name] += perf_counter() - began
    labels = [json.loads((folder / "key" / f"{it:03}.json").read_bytes()) for it in NUMBERS]
    print(*zip(labels, *answers.values(), strict=True), sep="\n")
    return {
        name: _right(each, labels) | {"rows a minute": 60 * len(each) / seconds[name]}
        for name, each in answers.items()
    }


def _right(answers: list[Any], labels: list[Any]) -> dict[str, int]:
    """A value is right if it has the label in it, whatever the case and the punctuation."""

    def bare(text: str) -> str:
        return re.sub(r"\W", "", text.lower())

    pairs = list(zip(answers, labels, strict=True))
    return {
        f"{key}, of {len(pairs)}": sum(bare(label[key]) in bare(it[key]) for it, label in pairs)
        for key in KEYS
    }
