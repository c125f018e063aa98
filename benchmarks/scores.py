"""How answers to the labelled tasks are scored."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# For one row: how many of the answer's facts are right, how many it has, and how many it should.
Counts = tuple[int, int, int]


def facts(value: Any) -> set[tuple[str, str]]:
    """A value's (key, value) pairs, without case or punctuation. Null and empty count as absent."""
    pairs = value.items() if isinstance(value, dict) else [("", value)]
    plain = (
        (key, re.sub(r"[^\w\s]", "", str(it)).lower().strip())
        for key, it in pairs
        if it is not None
    )
    return {(key, text) for key, text in plain if text}


def counts(answer: Any, expected: Any) -> Counts:
    given, wanted = facts(answer), facts(expected)
    # A label that is missing counts as a wrong one, which makes F1 the accuracy.
    return len(given & wanted), len(given) if isinstance(expected, dict) else 1, len(wanted)


def f1(rows: np.ndarray) -> float:
    right, given, wanted = rows.sum(axis=0)
    return float(2 * right / (given + wanted))


def auroc(rows: np.ndarray) -> float:
    """Of (confidence, is right) rows: the chance that a right one ranks above a wrong one."""
    gaps = rows[rows[:, 1] == 1, :1] - rows[rows[:, 1] == 0, 0]
    return float((np.sign(gaps).mean() + 1) / 2)


def with_interval(measure: Callable[[np.ndarray], float], rows: Sequence[Any]) -> list[float]:
    """The figure, and the ends of its 95% interval from resampling the rows."""
    table, rng = np.array(rows, float), np.random.default_rng(0)
    resampled = [measure(rng.choice(table, len(table))) for _ in range(1000)]
    return [measure(table), *np.quantile(resampled, [0.025, 0.975]).tolist()]
