"""Masks under Lark grammars, and the time to bind a quote that has a pattern."""

import gc
import json
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import llamarail as lr
from benchmarks.engines import Engine, Tokenizer

GRAMMARS = Path(__file__).parents[1] / "examples" / "grammars"
ROUNDS = 5
QUERIES = [
    "SELECT name, COUNT(*) AS orders FROM customers WHERE city = 'Oslo' GROUP BY name LIMIT 5;",
    "select * from invoices where total > 100.5 and not paid = 1 order by due_date desc",
    "SELECT c.name, SUM(o.price * o.quantity) FROM customers AS c\n"
    "LEFT JOIN orders AS o ON o.customer_id = c.id\nGROUP BY c.name HAVING COUNT(*) > 3",
    "SELECT title FROM books WHERE author_id IN (SELECT id FROM authors WHERE name LIKE 'A%')",
    "SELECT DISTINCT country FROM airports WHERE (height > 1000 OR runways >= 2) AND code IS NULL",
]
PATTERNS = {
    "four digits": {"pattern": r"^\d{4}$"},
    "capitalised words": {"pattern": "^[A-Z][a-z]+( [A-Z][a-z]+)*$"},
    "letters, spaces and commas": {"pattern": "^[A-Za-z ,]+$"},
    "up to a full stop": {"pattern": r"^\w.*\.$"},
    "with a word in it": {"pattern": "the"},
    "10 to 80 characters but one": {"pattern": "^[^x]+$", "minLength": 10, "maxLength": 80},
}


def lark_masks(ours: Engine, peer: Engine, cases: list[Any]) -> dict[str, dict[str, float]]:
    """Each round compiles afresh, so that no mask is cached at its start."""
    values = [test["data"] for case in cases for test in case["tests"][:1]]
    texts = {"json": [json.dumps(it, ensure_ascii=False) for it in values], "sql": QUERIES}
    figures = {}
    for name, samples in texts.items():
        grammar = (GRAMMARS / f"{name}.lark").read_text("utf-8")
        tokens = list(map(ours.tokenizer.encode, samples))
        rounds = [
            [time for engine in (ours, peer) for time in _replay(engine, grammar, tokens)]
            for _ in range(ROUNDS)
        ]
        our_start, our_mask, their_start, their_mask = map(median, zip(*rounds, strict=True))
        figures[f"`{name}.lark`"] = {
            "tokens": sum(map(len, tokens)),
            "mean mask (µs)": our_mask * 1e6,
            "llguidance's": their_mask * 1e6,
            "ratio": our_mask / their_mask,
            "compiling (ms)": our_start * 1e3,
            "llguidance's compiling": their_start * 1e3,
        }
    return figures


def _replay(engine: Engine, grammar: str, texts: list[list[int]]) -> tuple[float, float]:
    """The seconds to compile, and those of a mean mask."""
    engine.forget()
    gc.collect()
    began = perf_counter()
    start = engine.lark(grammar)
    cursors = [start() for _ in texts]
    compiled = perf_counter()
    for (fill, accept), tokens in zip(cursors, texts, strict=True):
        for token in tokens:
            fill()
            assert accept(token), engine.name
    return compiled - began, (perf_counter() - compiled) / sum(map(len, texts))


def quote_binding(tokenizer: Tokenizer, novels: list[Any]) -> dict[str, dict[str, float]]:
    """From a compiled schema and a source to the first mask inside the quote."""
    text = "\n".join(it["text"] for it in novels)[:20_000] + " 1984"
    (opening,) = tokenizer.encode('"')[:-1]

    def seconds(keywords: dict[str, Any], source: str) -> float:
        constraint = lr.json_schema({"type": "string", "x-quote": True, **keywords})
        gc.collect()
        began = perf_counter()
        matcher = constraint._compiled.with_source(source).matcher(tokenizer.vocab)
        assert matcher.accept_token(opening) and matcher.allowed_tokens()
        return perf_counter() - began

    figures = {}
    for name, keywords in PATTERNS.items():
        # Each source differs a little, so that none is cached.
        rounds = [
            (seconds(keywords, f"{at}{name} {text}"), seconds({}, f"{name}{at} {text}"))
            for at in range(ROUNDS)
        ]
        patterned, plain = map(median, zip(*rounds, strict=True))
        figures[name] = {"milliseconds": patterned * 1e3, "against no pattern": patterned / plain}
    return figures
