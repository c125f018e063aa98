"""How right `extract` is on novels and on agreements, and how its cost grows with the length."""

import gc
import lzma
import re
import sys
import tempfile
import tracemalloc
import warnings
from collections.abc import Iterable
from datetime import date
from json import dumps
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

import llamarail as lr
from benchmarks.accuracy import Row
from benchmarks.decoding import THREADS, open_model
from llamarail._tasks.transcript import Piece
from tests.support.scripted import Scripted
from tests.support.servers import GRANITE_GO, OllamaServer

Span = tuple[int, int]

# Examples come from the first three novels, and defaults were chosen on the next seven.
TAUGHT, TESTED = slice(10), slice(10, 30)
SAMPLE = slice(10, 13)
EXAMPLE_LENGTH = 1000
# Defaults were chosen on the agreements before these.
AGREEMENTS = slice(60, 160)


class People(BaseModel):
    names: list[lr.Quote]


class Agreement(BaseModel):
    effective_date: lr.Quoted[date] | None = Field(
        description="the date on which this agreement is made, entered into or takes effect"
    )
    jurisdiction: lr.Quote = Field(
        description="the name of the state or country whose laws govern this agreement"
    )


class Labelled(NamedTuple):
    path: Path
    labels: dict[str, str]


def people(model_path: Path, novels: list[Row], *, learns: bool) -> dict[str, Any]:
    instruction = novels[0]["instruction"]
    with open_model(model_path) as model, warnings.catch_warnings(action="ignore"):
        options: Any = {"instruction": instruction, "examples": examples_of(novels)}
        if learns:
            rows = [(it["text"], {"names": _names(it)}) for it in novels[TAUGHT]]
            options = {"learned": model.learn(rows, People, instruction=instruction)}
        answers, seconds = [], []
        for novel in novels[TESTED]:
            start = perf_counter()
            answers.append(model.extract(novel["text"], People, **options))
            seconds.append(perf_counter() - start)
    spans = [it.spans.values() for it in answers]
    places = [[place for name in it.value.names for place in name.places] for it in answers]
    count = len(novels[SAMPLE])
    return {
        "`spans`": span_scores(spans, novels[TESTED]) | {"seconds": sum(seconds)},
        "Each name at all its `places`": span_scores(places, novels[TESTED]) | {"seconds": ""},
        "`spans`, on the first three": span_scores(spans[:count], novels[SAMPLE])
        | {"seconds": sum(seconds[:count])},
    }


def examples_of(novels: list[Row]) -> list[tuple[str, Any]]:
    """From each of three novels, the lines that start with its first name."""
    examples = []
    for novel in novels[:3]:
        text = novel["text"]
        start = text.rfind("\n", 0, novel["expected"][0][0]) + 1
        end = text.rfind("\n", start, start + EXAMPLE_LENGTH)
        examples.append((text[start:end], {"names": _names(novel, start, end)}))
    return examples


def span_scores(found: Iterable[Iterable[Span]], novels: list[Row]) -> dict[str, float]:
    right = given = wanted = 0
    for spans, novel in zip(map(set, found), novels, strict=True):
        right += len(spans & set(map(tuple, novel["expected"])))
        given, wanted = given + len(spans), wanted + len(novel["expected"])
    return {
        "precision": right / max(given, 1),
        "recall": right / wanted,
        "F1": 2 * right / (given + wanted),
    }


def agreements(model_path: Path, folder: Path, part: slice = AGREEMENTS) -> dict[str, float]:
    """A jurisdiction is right if the quote is the label, with or without "the State of"."""
    places, days, shares, unread = [], [], [], 0
    with open_model(model_path) as model:
        for path, labels in read_agreements(folder)[part]:
            try:
                document = lr.Document.read(path)
                done = model.extract(document, Agreement)
            except lr.LlamarailError:
                unread += 1
                place, day = "", "failed"
            else:
                place, day = done.value.jurisdiction, done.value.effective_date
                shares.append(done.prompt_tokens / len(model.llm.tokenize(document.text.encode())))
            if "jurisdiction" in labels:
                places.append((_place_name(place), _place_name(labels["jurisdiction"])))
            days.append((day and str(day), labels.get("effective_date")))
    dated = [(given, label) for given, label in days if label]
    return {
        "jurisdiction": fmean(given == label for given, label in places),
        "jurisdiction within the quote": fmean(label in given for given, label in places),
        "effective date, where there is one": fmean(given == label for given, label in dated),
        "effective date or none": fmean(given == label for given, label in days),
        "median share of tokens read": median(shares),
        "failed": unread / len(days),
    }


def read_agreements(folder: Path) -> list[Labelled]:
    """`folder` is a checkout of the agreements' repository."""
    with lzma.open(folder / "train" / "in.tsv.xz", "rt", encoding="utf-8", newline="\n") as rows:
        names = [row.partition("\t")[0] for row in rows]
    lines = (folder / "train" / "expected.tsv").read_text("utf-8").splitlines()
    return [
        Labelled(folder / "documents" / name, dict(it.split("=", 1) for it in line.split()))
        for name, line in zip(names, lines, strict=True)
    ]


def growth(model_path: Path, novels: list[Row]) -> dict[str, Any]:
    """A text against ten copies of it. Python's allocations are traced in a run of their own."""
    options: Any = {"instruction": novels[0]["instruction"], "examples": examples_of(novels)}
    text = novels[TESTED][0]["text"] + "\n"
    with open_model(model_path) as model:
        model.extract(text[:3000], People, **options)
        seconds = [_seconds(model, text * copies, options) for copies in (1, 10)]
    figures = {f"Time with the model, from {len(text):,} characters": seconds[1] / seconds[0]}
    texts, stand_in = [text * 10, text * 100], _Capitals()
    seconds = [_seconds(stand_in, it, options) for it in (text, *texts)]
    figures[f"Time with no model, from {len(texts[0]):,} characters"] = seconds[2] / seconds[1]
    for each in texts:
        tracemalloc.start()
        done = stand_in.extract(each, People, **options)
        gc.collect()
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        size = f"at {len(each):,} characters and {len(done.spans):,} items"
        figures |= {f"Peak MB {size}": peak / 1e6, f"MB still held {size}": held / 1e6}
    return figures


def langextract(model_path: Path, novels: list[Row]) -> dict[str, float]:
    """As its README advises for long texts, on Ollama, with the same examples."""
    import langextract as lx
    from langextract.factory import ModelConfig

    examples = [
        lx.data.ExampleData(text, [lx.data.Extraction("person", it) for it in label["names"]])
        for text, label in examples_of(novels)
    ]
    with tempfile.TemporaryDirectory() as folder, OllamaServer(Path(folder)) as server:
        server.create("granite", model_path, GRANITE_GO, THREADS)
        # Its own context is too small for the examples, and it sets no end to a loop.
        settings = {"num_ctx": 4096, "max_output_tokens": 400, "timeout": 600}
        settings |= {"model_url": server.url, "base_url": server.url}
        start = perf_counter()
        results = [
            lx.extract(
                novel["text"],
                f"{novel['instruction']} Use exact text for extractions, in order of appearance.",
                examples,
                config=ModelConfig("granite", "ollama", settings),
                extraction_passes=3,
                max_char_buffer=1000,
                resolver_params={"suppress_parse_errors": True},
            )
            for novel in novels[SAMPLE]
        ]
        seconds = perf_counter() - start
    placed = [[it.char_interval for it in each.extractions if it.char_interval] for each in results]
    spans = [[(it.start_pos, it.end_pos) for it in each] for each in placed]
    return span_scores(spans, novels[SAMPLE]) | {"seconds": seconds}


class _Capitals(Scripted):
    """Stands in for a model, so that a text can be long. It lists a few capitalised words."""

    def _write(self, request: Any, *, is_streamed: bool) -> Any:
        words = re.findall(r"(?<=[a-z] )[A-Z][a-z]+(?= )", request.user_text)
        self.replies, self.requests = [[Piece(dumps({"names": words[:3]}))]], []
        return super()._write(request, is_streamed=is_streamed)


def _seconds(model: lr.Backend, text: str, options: Any) -> float:
    start = perf_counter()
    model.extract(text, People, **options)
    return perf_counter() - start


def _names(novel: Row, start: int = 0, end: int = sys.maxsize) -> list[str]:
    return [novel["text"][a:b] for a, b in novel["expected"] if start <= a and b <= end]


def _place_name(text: str) -> str:
    name = " ".join(re.findall(r"[a-z]+", text.lower()))
    return re.sub(r"^(the )?((state|commonwealth) of )?", "", name)
