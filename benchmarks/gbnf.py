"""The GBNF bridge beside real llama.cpp: agreement, and time per token in both directions."""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from llama_cpp.llama_grammar import json_schema_to_gbnf

import llamarail as lr
from tests.support.native import GrammarRefused, NativeJudge

GRAMMARS = Path(__file__).parents[1] / "examples" / "grammars"
GRAMMAR_TEXTS = {
    "arithmetic": "2 * (x + 10) - (y / (3 + z * 41)) * -7 = (a + b) * (a - b) + 1024 / (c - 3)",
    "json": '{"name": "Ada Lovelace", "born": 1815, "notes": ["wrote the first program", '
    '{"topic": "Bernoulli numbers", "pages": 65.5}], "married": true}',
    "sql": "SELECT name, COUNT(*) FROM customers WHERE city = 'Oslo' AND id IN (SELECT "
    "customer_id FROM orders WHERE total >= 250) GROUP BY name ORDER BY name DESC LIMIT 10;",
    "ambiguous": "if it then if so then say hello there. else if no then say goodbye for now.",
}
# A full mask takes llama.cpp tens of milliseconds, so each schema is timed at this many tokens.
TIMED_TOKENS = 24
TIMED_SCHEMAS = 40


def agreement(cases: Iterable[Any], judge: NativeJudge) -> dict[str, Any]:
    """How many schemas export, and whether llama.cpp then judges each instance as the masks do."""
    counts, named = Counter(), defaultdict(list)
    seconds, sizes = [], []
    for case in cases:
        counts["schemas"] += 1
        try:
            constraint = lr.json_schema(case["schema"], whitespace="flexible", extra_keys=True)
        except lr.ConstraintError:
            continue
        counts["compiled"] += 1
        start = perf_counter()
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", lr.LlamarailWarning)
                grammar = constraint.to_gbnf()
        except lr.ConstraintError as error:
            named["not exported"].append(f"{case['name']}: {error}")
            continue
        counts["exported"] += 1
        seconds.append(perf_counter() - start)
        sizes.append(len(grammar))
        named["warned of ambiguity"] += [case["name"]] * bool(caught)
        try:
            with judge.load(grammar) as cursor:
                for text in _texts(case["tests"]):
                    counts["instances"] += 1
                    if cursor.accepts(text) != constraint.matches(text):
                        named["verdicts that differ"].append(case["name"])
        except GrammarRefused:
            named["not loaded"].append(case["name"])
    lists = ["not exported", "not loaded", "verdicts that differ", "warned of ambiguity"]
    return {
        **counts,
        "export rate": counts["exported"] / counts["compiled"],
        **{name: named[name] for name in lists},
        "export ms": _percentiles(1000 * np.array(seconds)),
        "characters": _percentiles(sizes),
    }


def against_converter(cases: Iterable[Any], judge: NativeJudge) -> dict[str, Any]:
    """Time per token in llama.cpp's sampler: our export, and llama-cpp-python's conversion."""
    ours, theirs = [], []
    for case in cases:
        if len(ours) == TIMED_SCHEMAS:
            break
        if comparable := _both_grammars(case, judge):
            *grammars, tokens = comparable
            timed = set(np.linspace(0, len(tokens) - 1, TIMED_TOKENS, dtype=int))
            for times, grammar in zip((ours, theirs), grammars, strict=True):
                times.append(_native_seconds(judge, grammar, tokens, timed))
    ratios = np.divide(ours, theirs)
    return {
        "schemas": len(ours),
        "ours ms": 1000 * np.mean(ours),
        "converter ms": 1000 * np.mean(theirs),
        "ratio of means": np.mean(ours) / np.mean(theirs),
        "ratio by schema": _percentiles(ratios),
    }


def imported_masks(judge: NativeJudge) -> dict[str, Any]:
    """Mean time per mask for each example grammar, with nothing cached, beside llama.cpp's."""
    vocab = lr.Vocabulary.from_llama(judge.llm)
    _mask_seconds(lr.regex(".*"), vocab, judge.tokenize("Load the kernels and the vocabulary."))
    rows = {}
    for name, text in GRAMMAR_TEXTS.items():
        grammar = (GRAMMARS / f"{name}.gbnf").read_text("utf-8")
        tokens = [*judge.tokenize(text), judge.eos]
        ours = _mask_seconds(lr.gbnf(grammar), vocab, tokens)
        native = _native_seconds(judge, grammar, tokens, range(len(tokens)))
        rows[name] = {"ours ms": 1000 * ours, "llama.cpp ms": 1000 * native, "ratio": ours / native}
    ours, native = (sum(row[key] for row in rows.values()) for key in ("ours ms", "llama.cpp ms"))
    return {**rows, "ratio of means": ours / native}


def _texts(tests: Iterable[Any]) -> list[str]:
    texts = (json.dumps(test["data"], ensure_ascii=False) for test in tests)
    return [text for text in texts if not any("\ud800" <= c <= "\udfff" for c in text)]


def _both_grammars(case: Any, judge: NativeJudge) -> tuple[str, str, list[int]] | None:
    """Both grammars and the tokens of an instance that both accept, or None."""
    source = json.dumps(case["schema"])
    texts = _texts(test for test in case["tests"] if test["valid"])
    # The converter refuses a schema with whatever exception comes up.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        grammars = lr.json_schema(case["schema"]).to_gbnf(), json_schema_to_gbnf(source)
        for text in texts:
            if all(judge.accepts(grammar, text) for grammar in grammars):
                return *grammars, [*judge.tokenize(text), judge.eos]
    return None


def _native_seconds(
    judge: NativeJudge, grammar: str, tokens: list[int], timed: Container[int]
) -> float:
    seconds = []
    with judge.load(grammar) as cursor:
        for place, token in enumerate(tokens):
            start = perf_counter()
            if place in timed:
                cursor.mask()
            assert cursor.accept(token)
            seconds += [perf_counter() - start] * (place in timed)
    return np.mean(seconds)


def _mask_seconds(constraint: lr.Constraint[str], vocab: lr.Vocabulary, tokens: list[int]) -> float:
    matcher = constraint.matcher(vocab)
    bitmask = np.zeros((1, (len(vocab) + 31) // 32), np.int32)
    start = perf_counter()
    for token in tokens:
        matcher.fill_next_token_bitmask(bitmask)
        assert matcher.accept_token(token)
    return (perf_counter() - start) / len(tokens)


def _percentiles(values: Any) -> dict[str, float]:
    return dict(zip(("p50", "p99", "max"), np.percentile(values, [50, 99, 100]), strict=True))
