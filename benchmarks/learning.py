"""What `learn` gains from labelled rows, beside two classifiers that need no language model."""

import json
import warnings
from collections.abc import Generator, Iterable
from itertools import groupby
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import llamarail as lr
from benchmarks.accuracy import FIRST_HELD_OUT, Row, quoting
from benchmarks.decoding import MAX_TOKENS, open_model
from llamarail._tasks.flows import Run, TaskFlow

LABEL_TASKS = ("intents", "requests")
SIZES = (10, 20, 50, 100, 200)
ROWS_FOR_A_SCHEMA = 70
MAX_ERROR, SPLITS = 0.1, 100


def labels(model_path: Path, cases: list[Row]) -> dict[str, Any]:
    with open_model(model_path) as model, warnings.catch_warnings(action="ignore"):
        figures = {task: _label_figures(model, _rows_of(cases, task)) for task in LABEL_TASKS}
    return {task: it | _baselines(_rows_of(cases, task)) for task, it in figures.items()}


def extraction(model_path: Path, cases: list[Row], task: str) -> dict[str, Any]:
    """`venues` as its schema stands, and `slots` with quotes, for each of its schemas."""
    figures = {}
    by_schema = sorted(_rows_of(cases, task), key=lambda row: row["schema"]["title"])
    with open_model(model_path) as model, warnings.catch_warnings(action="ignore"):
        for title, group in groupby(by_schema, lambda row: row["schema"]["title"]):
            rows = list(group)
            schema, options = rows[0]["schema"], _options(rows) | {"max_tokens": MAX_TOKENS}
            constraint = lr.json_schema(quoting(schema) if task == "slots" else schema)
            size = ROWS_FOR_A_SCHEMA if task == "slots" else FIRST_HELD_OUT
            learned = model.learn(_pairs(rows[:size]), constraint, **options)
            tested = model.evaluate(_pairs(rows[size:]), constraint, learned=learned, **options)
            examples = learned._contents.examples
            figures[title] = {
                "its own report": f"{learned.report.score:.2f}",
                "F1 on the rest": f"{tested.score:.2f}",
                "examples": f"{examples.nearest} nearest"
                if examples.nearest
                else len(examples.rows),
            }
    return figures


def _baselines(rows: list[Row]) -> dict[str, list[float]]:
    """Each with the best of a few settings, judged on the test rows themselves."""
    texts, right = [it["text"] for it in rows], np.array([it["expected"] for it in rows])

    def curve(vectors: Any, kind: Any) -> list[float]:
        test = vectors[FIRST_HELD_OUT:], right[FIRST_HELD_OUT:]
        with warnings.catch_warnings(action="ignore"):
            return [
                max(kind(C=C).fit(vectors[:n], right[:n]).score(*test) for C in (1, 10, 100))
                for n in SIZES
            ]

    words = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    return {
        "TF-IDF": curve(words.fit_transform(texts), LinearSVC),
        "MiniLM": curve(_embeddings(texts), LogisticRegression),
    }


def _label_figures(model: lr.LlamaCpp, rows: list[Row]) -> dict[str, Any]:
    choice, options = lr.choice(rows[0]["options"]), _options(rows)
    train, test = _pairs(rows[:FIRST_HELD_OUT]), _pairs(rows[FIRST_HELD_OUT:])
    texts = [text for text, _ in train]
    model.generate(texts[0], choice, **options)  # Both timings then start with the prompt cached.
    seconds = [perf_counter()]
    list(model.batch(texts, choice, **options))
    seconds.append(perf_counter())
    learned = model.learn(train, choice, max_error=MAX_ERROR, **options)
    seconds.append(perf_counter())
    plain, learning = np.diff(seconds)
    speed = _speed(model, texts[:96], choice, options, learned)

    replayed = _Replayed(model)
    flags = [
        it.needs_review for it in replayed.batch([it for it, _ in test], choice, learned=learned)
    ]
    curve = [
        replayed.evaluate(
            test, choice, learned=replayed.learn(train[:size], choice, **options)
        ).score
        for size in SIZES
    ]
    figures = {
        "learn": curve,
        "not learned": model.evaluate(test, choice, **options).score,
        "its own report": learned.report.score,
        "unflagged": 1 - float(np.mean(flags)),
        "rows a second": speed,
        "time to learn": learning / plain,
    }
    if rows[0]["task"] == "requests":
        figures |= _splits(replayed, [*train, *test], choice, options)
    return figures


def _speed(model: lr.LlamaCpp, texts: list[str], choice: Any, options: Any, learned: Any) -> float:
    """The two take turns on each lot of rows, and each goes first as often."""
    seconds = {False: 0.0, True: 0.0}
    for turn, lot in enumerate(np.array_split(texts, 4)):
        for is_learned in (False, True)[:: 1 if turn % 2 else -1]:
            start = perf_counter()
            list(
                model.batch(
                    lot.tolist(), choice, **({"learned": learned} if is_learned else options)
                )
            )
            seconds[is_learned] += perf_counter() - start
    return seconds[False] / seconds[True]


def _splits(model: lr.Backend, pairs: list[Any], choice: Any, options: Any) -> dict[str, float]:
    """Each split learns from 200 random rows, and counts the errors among the unflagged rest."""
    held, shares = 0, []
    for seed in range(SPLITS):
        mixed = [pairs[at] for at in np.random.default_rng(seed).permutation(len(pairs))]
        learned = model.learn(mixed[:FIRST_HELD_OUT], choice, max_error=MAX_ERROR, **options)
        texts, right = zip(*mixed[FIRST_HELD_OUT:], strict=True)
        answers = zip(model.batch(texts, choice, learned=learned), right, strict=True)
        errors = [done.value != label for done, label in answers if not done.needs_review]
        held += sum(errors) <= MAX_ERROR * len(errors)
        shares.append(len(errors) / len(texts))
    return {"splits that hold": held, "unflagged over the splits": float(np.mean(shares))}


class _Replayed(lr.LlamaCpp):
    """A model that writes its answer to each prompt once. Labels are learned with no examples, so
    a row's prompt is the same in every split."""

    def __init__(self, model: lr.LlamaCpp) -> None:
        super().__init__(model.llm)
        self._transcripts: dict[str, Any] = {}
        self._run_anew, self._runtime.run_together = self._runtime.run_together, self._run_together

    def _run_together(self, flows: Iterable[TaskFlow[Any]]) -> Generator[Any, None, None]:
        runs = list(map(Run, flows))
        asked = {json.dumps(run.request.messages): run.request for run in runs if run.request}
        new = {key: request for key, request in asked.items() if key not in self._transcripts}
        written = self._run_anew(map(_transcript_of, new.values()))
        self._transcripts |= zip(new, written, strict=True)
        for run in runs:
            if run.request:
                run.resume(self._transcripts[json.dumps(run.request.messages)])
            yield run.outcome


def _transcript_of(request: Any) -> TaskFlow[Any]:
    return (yield request)


def _embeddings(texts: list[str]) -> np.ndarray:
    """all-MiniLM-L6-v2's, as sentence-transformers gives them."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()
    session, vectors = InferenceSession(hf_hub_download(name, "onnx/model.onnx")), []
    for text in texts:
        encoding = tokenizer.encode(text)
        ids = np.array([encoding.ids[: sum(encoding.attention_mask)]])  # Without the padding.
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        vectors.append(mean / np.linalg.norm(mean))
    return np.array(vectors)


def _rows_of(cases: list[Row], task: str) -> list[Row]:
    return [case for case in cases if case["task"] == task]


def _pairs(rows: list[Row]) -> list[tuple[str, Any]]:
    return [(row["text"], row["expected"]) for row in rows]


def _options(rows: list[Row]) -> dict[str, Any]:
    return {"instruction": rows[0]["instruction"]}
