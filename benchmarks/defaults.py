"""What each default is worth: a task's score with all of them, and with one switched off."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import llamarail as lr
from benchmarks.accuracy import FIRST_HELD_OUT, Row, compared
from benchmarks.decoding import MAX_TOKENS, open_model
from benchmarks.scores import f1
from llamarail._backends.llama.probabilities import Scorer
from llamarail._chat.description import NO_FRAME
from llamarail._decode.corrections import EndingsCorrection, LayoutCorrection
from llamarail._tasks import request
from llamarail._tasks.request import Task

LABEL_TASKS, EXTRACTION_TASKS = ("intents", "requests", "sentiment"), ("slots", "venues")
LABEL_EXAMPLES, EXTRACTION_EXAMPLES = 24, 3
LABEL_ROWS, EXTRACTION_ROWS = 100, 50


def _unchanged(correction: object, logits: Any, *_: object) -> Any:
    return logits


CHANGES: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "Defaults": nullcontext,
    "No description": lambda: patch.object(Task, "_describe", lambda *_: ""),
    "No begun reply": lambda: patch.object(request, "frame_for", lambda _: NO_FRAME),
    "No calibration": lambda: patch.object(Scorer, "calibration_for", lambda *_: None),
    "No endings": lambda: patch.object(EndingsCorrection, "corrected", _unchanged),
    "No layout": lambda: patch.object(LayoutCorrection, "corrected", _unchanged),
}


def labels(model_path: Path, cases: list[Row]) -> dict[str, dict[str, float]]:
    runs = {
        0: ("Defaults", "No description", "No begun reply", "No calibration"),
        LABEL_EXAMPLES: ("Defaults", "No description", "No calibration"),
    }
    return dict(_measure(model_path, cases, LABEL_TASKS, runs, LABEL_ROWS))


def extraction(model_path: Path, cases: list[Row]) -> dict[str, dict[str, float]]:
    changes = ("Defaults", "No description", "No endings", "No layout")
    runs = dict.fromkeys((0, EXTRACTION_EXAMPLES), changes)
    return dict(_measure(model_path, cases, EXTRACTION_TASKS, runs, EXTRACTION_ROWS))


def _measure(
    model_path: Path,
    cases: list[Row],
    tasks: tuple[str, ...],
    runs: dict[int, tuple[str, ...]],
    limit: int,
) -> Iterator[tuple[str, dict[str, float]]]:
    """`runs` has the changes to try with each number of examples."""
    by_task = {task: [it for it in cases if it["task"] == task] for task in tasks}
    with open_model(model_path) as model:
        for examples, changes in runs.items():
            for change in changes:
                with CHANGES[change]():
                    scores = {
                        task: _score(model, rows, examples, limit)
                        for task, rows in by_task.items()
                        if rows
                    }
                yield f"{change}, {examples} examples" if examples else change, scores


def _score(model: lr.LlamaCpp, rows: list[Row], examples: int, limit: int) -> float:
    def schema_of(row: Row) -> str:
        return json.dumps(row.get("schema"))

    scores = []
    for key, group in groupby(sorted(rows[FIRST_HELD_OUT:][:limit], key=schema_of), schema_of):
        asked = list(group)
        schema, first = asked[0].get("schema"), asked[0]
        shown = [it for it in rows[:FIRST_HELD_OUT] if schema_of(it) == key][:examples]
        nulls = dict.fromkeys(schema["properties"]) if schema else None
        outcomes = model.batch(
            [row["text"] for row in asked],
            lr.json_schema(schema) if schema else lr.choice(first["options"]),
            instruction=first["instruction"],
            examples=[
                (it["text"], nulls | it["expected"] if nulls else it["expected"]) for it in shown
            ],
            max_tokens=MAX_TOKENS,
            return_exceptions=True,
        )
        for row, done in zip(asked, outcomes, strict=True):
            if isinstance(done, Exception) and not isinstance(done, lr.TruncatedError):
                raise done
            scores.append(compared(getattr(done, "value", None), row).counts())
    return f1(np.array(scores))
