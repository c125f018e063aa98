"""Finds the confidence above which answers need no review, with a bound on their error.

This is Learn then Test (arXiv 2110.01052). Thresholds are tried in a fixed order, each lower than
the last, until an exact binomial test fails. Only the first wrong pass can do harm, so the tests
need no correction for their number.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from llamarail._packages import naming_missing_packages

with naming_missing_packages():
    from scipy.stats import binom

_RISK = 0.1
# A test on the fewest rows allows no error, so one unlucky row would end the search. It starts
# instead from half of the rows, or from this many times the fewest.
_LATEST_START = 8


class Review(NamedTuple):
    # An answer whose confidence is below this is flagged. None flags all.
    threshold: float | None
    # What it means, for the report.
    note: str


def review_for(confidences: Sequence[float], are_right: Sequence[bool], max_error: float) -> Review:
    """From held-out answers."""
    count, fewest = len(confidences), math.ceil(math.log(_RISK) / math.log1p(-max_error))
    bound = f"max_error={max_error:g}"
    if count < fewest:
        more = f"at least {fewest - count:,} more labelled rows"
        return Review(None, f"Every row is flagged for review: {bound} needs {more}.")
    order = np.argsort(confidences)[::-1]
    ranked, errors = np.asarray(confidences)[order], np.cumsum(~np.asarray(are_right)[order])
    sizes = np.arange(1, count + 1)
    # A threshold cannot part two rows of equal confidence.
    is_tried = np.append(ranked[1:] < ranked[:-1], True) & (
        sizes >= _start(count, fewest, max_error)
    )
    passes = binom.cdf(errors, sizes, max_error) <= _RISK
    accepted = sizes[is_tried][np.logical_and.accumulate(passes[is_tried])]
    if not accepted.size:
        cause = "even the surest answers are not right often enough to show it"
        advice = "Label more rows, allow more error, or use a larger model."
        return Review(None, f"Every row is flagged for review under {bound}: {cause}. {advice}")
    size = int(accepted[-1])
    return Review(
        float(ranked[size - 1]),
        f"Under {bound}, about {1 - size / count:.0%} of rows are flagged for review. Of the "
        f"{size:,} held-out rows that were not, {errors[size - 1]:,} had a mistake.",
    )


def _start(count: int, fewest: int, max_error: float) -> int:
    """The fewest rows that allow as many errors as the wanted start does."""
    sizes = np.arange(fewest, max(min(count // 2, _LATEST_START * fewest), fewest) + 1)
    allowed = binom.ppf(_RISK, sizes, max_error)
    return int(sizes[allowed == allowed[-1]][0])
