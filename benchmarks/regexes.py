"""Compiles common regexes and follows 100 tokens through each."""

import gc
import random
import string
from itertools import cycle
from statistics import geometric_mean, median
from time import perf_counter

from benchmarks.engines import Engine

MASKS = 100
ROUNDS = 7

_rng = random.Random(0)
_CHOICES = [
    "".join(_rng.choices(string.ascii_lowercase, k=_rng.randint(5, 14))) for _ in range(10_000)
]
_PROSE = "the quick brown fox jumps over the lazy dog near an old stone bridge"
_OCTET = r"(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"

# Each pattern, and texts that match it.
CASES = {
    "email": (
        r"[a-zA-Z0-9._%+-]+@[a-zA-Z0-9.-]+\.[a-zA-Z]{2,}",
        ["ada.lovelace@example.org", "billing+2031@mail.example.co.uk"],
    ),
    "URL": (
        r"https?://[a-z0-9-]+(\.[a-z0-9-]+)+(:[0-9]{1,5})?(/[A-Za-z0-9._~%/-]*)?(\?[A-Za-z0-9=&_%-]*)?",
        ["https://docs.example.org/guide/start.html?lang=en&page=2", "http://example.com:8080/a"],
    ),
    "IPv4": (rf"({_OCTET}\.){{3}}{_OCTET}", ["192.0.2.255", "203.0.113.7"]),
    "ISO date": (
        r"[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])",
        ["2031-05-06", "1999-12-31"],
    ),
    r"\w+( \w+){0,50}": (r"\w+( \w+){0,50}", [" ".join([_PROSE] * 3)]),
    ".{0,5000}": (".{0,5000}", [", ".join([_PROSE] * 10)]),
    "10,000 choices": ("|".join(_CHOICES), _CHOICES[::300]),
}


def compile_and_mask(engine: Engine, pattern: str, texts: list[list[int]]) -> float:
    engine.forget()
    gc.collect()
    began = perf_counter()
    start, done = engine.regex(pattern), 0
    for tokens in cycle(texts):
        fill, accept = start()
        for token in tokens:
            fill()
            assert accept(token), (engine.name, pattern)
            if (done := done + 1) == MASKS:
                return perf_counter() - began
    raise ValueError("there is no text to follow")


def measure(ours: Engine, peer: Engine) -> dict[str, object]:
    """For each regex, the median milliseconds of both engines; and the geometric mean ratio."""
    rows = {}
    for name, (pattern, texts) in CASES.items():
        tokens = [ours.tokenizer.encode(text) for text in texts]
        rounds = [
            [compile_and_mask(engine, pattern, tokens) for engine in (ours, peer)]
            for _ in range(ROUNDS)
        ]
        rows[name] = [1e3 * median(times) for times in zip(*rounds, strict=True)]
    return {"milliseconds": rows, "geometric mean": geometric_mean(a / b for a, b in rows.values())}
