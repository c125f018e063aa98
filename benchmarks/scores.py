"""Scores over many rows, with their intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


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
