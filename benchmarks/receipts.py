"""How often a receipt's date and total are right, and what binding its text costs."""

import json
import re
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from pydantic import BaseModel

import llamarail as lr
from benchmarks.decoding import open_model
from llamarail._tasks.transcript import Ending, Piece, Transcript

# Defaults were chosen on the receipts before these.
HELD_OUT = range(150, 200)
INSTRUCTION = "Read this receipt."
_DATE_FORMATS = ("%d %m %y", "%d %m %Y", "%d %b %y", "%d %b %Y", "%Y %m %d", "%m %d %Y")


class Receipt(BaseModel):
    date: lr.Quoted[date]
    total: lr.Quoted[Decimal]


class Row(NamedTuple):
    text: str
    day: date
    total: Decimal | None


def measure(model_path: Path, folder: Path, numbers: range = HELD_OUT) -> dict[str, Any]:
    rows = [read_row(folder, number) for number in numbers]
    with open_model(model_path) as model:
        model.generate("Load the tables: RM 1,50 on 3 März 2021 or 04/05/2022.", Receipt)
        return {
            "no locale": _scores(model, rows, None),
            '`locale="en_MY"`': _scores(model, rows, "en_MY"),
        }


def read_row(folder: Path, number: int) -> Row:
    """`folder` is `data` in the receipts' repository. Each line of a text starts with its box."""
    lines = (folder / "box" / f"{number:03}.csv").read_text("utf-8").splitlines()
    label = json.loads((folder / "key" / f"{number:03}.json").read_bytes())
    total = re.sub(r"[^\d.]", "", label["total"])
    text = "\n".join(line.split(",", 8)[-1] for line in lines)
    return Row(text, _labelled_date(label["date"]), Decimal(total) if total else None)


def _scores(model: lr.LlamaCpp, rows: list[Row], locale: str | None) -> dict[str, float]:
    options: Any = {"instruction": INSTRUCTION, "locale": locale}
    start = perf_counter()
    texts = [row.text for row in rows]
    answers = list(model.batch(texts, Receipt, return_exceptions=True, **options))
    seconds = perf_counter() - start
    pairs = zip(rows, answers, strict=True)
    done = [(row, it) for row, it in pairs if isinstance(it, lr.Completion)]
    right = {
        "date": sum(it.value.date == row.day and _spans_hold(row, it) for row, it in done),
        "total": sum(it.value.total == row.total and _spans_hold(row, it) for row, it in done),
    }
    binding = sum(_seconds_to_bind(model, row, it.text, options) for row, it in done)
    return {key: count / len(rows) for key, count in right.items()} | {"binding": binding / seconds}


def _spans_hold(row: Row, done: lr.Completion[Receipt]) -> bool:
    """Whether each span has its value's digits, judged without llamarail's own reader."""
    day, total = (row.text[slice(*done.spans[key])] for key in ("/date", "/total"))
    spelled, value = (re.sub(r"\D", "", it).strip("0") for it in (total, str(done.value.total)))
    return str(done.value.date.day) in day and spelled == value


def _seconds_to_bind(model: lr.LlamaCpp, row: Row, text: str, options: Any) -> float:
    """All that a row's source adds: its two grammars, their first mask, respelling and spans."""
    task = model._runtime.task(Receipt, options)
    start = perf_counter()
    request = task.request(row.text)
    request.writable.matcher(model._runtime._prompter.tokenizer.vocab).allowed_tokens()
    Transcript(request).read([Piece(text), Ending("stop", 0, 0)])
    request.constraint.parse(text)
    return perf_counter() - start


def _labelled_date(label: str) -> date:
    if label.isdigit():
        year_first = label.startswith("20") and int(label[4:6]) <= 12
        return datetime.strptime(label, "%Y%m%d" if year_first else "%d%m%Y").date()
    for form in _DATE_FORMATS:
        try:
            return datetime.strptime(re.sub(r"\W", " ", label), form).date()
        except ValueError:
            continue
    raise ValueError(f"{label!r} is in no known form")
