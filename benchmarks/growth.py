"""How cost grows with the text, the schema and the vocabulary, and how memory does not."""

import gc
import json
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from statistics import mean
from time import perf_counter
from typing import Any

import numpy as np
import regex

import llamarail as lr
from benchmarks.engines import Llamarail, Tokenizer, load_vocabulary
from benchmarks.maskbench import read_corpus, replay

PROSE = " the quick brown fox jumps over the lazy dog, near an old stone bridge."
PATTERN = r"[a-z ,.]*"
LENGTHS = (100, 300, 1_000, 3_000, 10_000)


def cost_by_length(tokenizer: Tokenizer) -> dict[str, list[float]]:
    """Microseconds a token at each of `LENGTHS`, for us and for a rescan of the vocabulary."""
    tokens = list(islice(cycle(tokenizer.encode(PROSE)[:-1]), LENGTHS[-1]))
    record = tokenizer.encode('{"name": "an old stone bridge", "span": 41}, ')[:-1]
    item = {
        "properties": {"name": {"type": "string", "maxLength": 500}, "span": {"type": "integer"}}
    }
    records = lr.json_schema({"type": "array", "items": item, "maxItems": 10**6})
    record_tokens = [*tokenizer.encode("[")[:-1], *islice(cycle(record), LENGTHS[-1] - 1)]
    return {
        "llamarail, regex": _step_costs(tokenizer, lr.regex(PATTERN), tokens),
        "llamarail, JSON with counts": _step_costs(tokenizer, records, record_tokens),
        "rescan with partial matching": [_rescan_cost(tokenizer, tokens[:n]) for n in LENGTHS],
    }


def _step_costs(
    tokenizer: Tokenizer, constraint: lr.Constraint[Any], tokens: list[int]
) -> list[float]:
    fill, accept = Llamarail(tokenizer).starter(constraint)()
    times = []
    for token in tokens:
        began = perf_counter()
        fill()
        assert accept(token)
        times.append(perf_counter() - began)
    return [1e6 * mean(times[n - 50 : n]) for n in LENGTHS]


def _rescan_cost(tokenizer: Tokenizer, tokens: list[int]) -> float:
    """Timed on every 50th token of the vocabulary, and scaled up."""
    pieces = [piece.decode(errors="replace") for piece in tokenizer.vocab.pieces]
    text, pattern = "".join(pieces[token] for token in tokens), regex.compile(PATTERN)
    began = perf_counter()
    for piece in pieces[::50]:
        pattern.fullmatch(text + piece, partial=True)
    return 50e6 * (perf_counter() - began)


def _properties(n: int) -> tuple[Any, Any]:
    names = [f"field_{i}" for i in range(n)]
    schema = {"type": "object", "properties": {name: {"type": "integer"} for name in names}}
    return schema, dict.fromkeys(names[:5], 1)


def _members(n: int) -> tuple[Any, Any]:
    return {"enum": [f"member {i}" for i in range(n)]}, "member 7"


def _depth(n: int) -> tuple[Any, Any]:
    schema, value = {"type": "integer"}, 1
    for _ in range(n):
        schema, value = {"type": "object", "properties": {"in": schema}}, {"in": value}
    return schema, value


def _max_length(n: int) -> tuple[Any, Any]:
    return {"type": "string", "maxLength": n}, PROSE


def tenfold_costs(tokenizer: Tokenizer) -> dict[str, float]:
    """The cost of compiling and following one value, at ten times the size, as a ratio."""
    engine = Llamarail(tokenizer)

    def cost(schema: Any, value: Any) -> float:
        tokens = tokenizer.encode(json.dumps(value))

        def run() -> None:
            fill, accept = engine.schema(schema)()
            for token in tokens:
                fill()
                assert accept(token)

        return _best_time(run)

    def vocabulary_cost(step: int) -> float:
        pieces = [*tokenizer.vocab.pieces[:256], *tokenizer.vocab.pieces[256::step], b""]
        vocab = lr.Vocabulary(pieces, [len(pieces) - 1])
        bitmask = np.zeros((1, -(-len(vocab) // 32)), np.int32)
        return _best_time(lambda: lr.regex(PATTERN).matcher(vocab).fill_next_token_bitmask(bitmask))

    sizes = {
        "properties, 100 to 1,000": (_properties, 100),
        "enum members, 1,000 to 10,000": (_members, 1000),
        "nesting depth, 20 to 200": (_depth, 20),
        "maxLength, 10,000 to 100,000": (_max_length, 10_000),
    }
    ratios = {name: cost(*build(10 * n)) / cost(*build(n)) for name, (build, n) in sizes.items()}
    return ratios | {"vocabulary, 13k to 128k": vocabulary_cost(1) / vocabulary_cost(10)}


def distant_bound_cost() -> float:
    """The time of `matches` on a long string under a far `maxLength`, over that under none."""
    text = json.dumps("a" * 200_000)

    def cost(**bound: int) -> float:
        return _best_time(lambda: lr.json_schema({"type": "string", **bound}).matches(text))

    return cost(maxLength=20_000_000) / cost()


def _best_time(run: Callable[[], object]) -> float:
    times = []
    for _ in range(9):
        gc.collect()
        began = perf_counter()
        run()
        times.append(perf_counter() - began)
    return min(times)


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def memory_by_schemas(vocab_path: Path, corpus: Path) -> dict[int, float]:
    """Megabytes over the loaded model after so many schemas. Run it in a process of its own."""
    llm = load_vocabulary(vocab_path)
    baseline = resident_megabytes()
    tokenizer = Tokenizer(llm)
    engine, found = Llamarail(tokenizer), {}
    for done, case in enumerate(read_corpus(corpus, tokenizer, 2000), 1):
        replay(engine, case)
        if done % 500 == 0:
            found[done] = resident_megabytes() - baseline
    return found


def memory_by_generations(tokenizer: Tokenizer) -> dict[int, list[float]]:
    """Megabytes and objects gained since the 1,000th generation, each with a new constraint."""
    schema = {"type": "object", "properties": {"a": {"type": "array", "items": {"$ref": "#"}}}}
    tokens = np.array([0, *tokenizer.encode('{"a": [{}]}')], np.int32)
    scores, found = np.zeros(len(tokenizer.vocab), np.float32), {}
    for done in range(1, 20_001):
        processor = lr.json_schema(schema).logits_processor(tokenizer.llm)
        for length in range(1, len(tokens)):
            processor(tokens[:length], scores)
            scores[:] = 0
        processor.raise_if_failed()
        if done == 1000 or done % 5000 == 0:
            found[done] = np.array([resident_megabytes(), len(gc.get_objects())])
    first = found.pop(1000)
    return {done: (sizes - first).tolist() for done, sizes in found.items()}
