"""The bound on the error of the rows that are not flagged."""

import numpy as np
import pytest

from llamarail._learning.learning import review_threshold


@pytest.mark.parametrize(("count", "is_enough"), [(44, False), (45, True)])
def test_a_bound_of_5_percent_needs_45_rows(count, is_enough):
    threshold, note = review_threshold(np.linspace(0.5, 1, count), [True] * count, 0.05)
    assert threshold == 0.5 if is_enough else (threshold is None and "1 more" in note)


@pytest.mark.parametrize("slope", [0, 0.12, 0.4])
def test_the_bound_holds_nine_times_in_ten(slope):
    """The chance of an error is 0.11 at a confidence of 0.5, and falls by the slope from there."""
    rng, broken, passed = np.random.default_rng(0), 0, 0

    def error(confidence):
        return np.maximum(0.11 - slope * (confidence - 0.5), 0)

    for _ in range(300):
        confidences = rng.random(300)
        threshold, _ = review_threshold(confidences, rng.random(300) > error(confidences), 0.1)
        if threshold is not None:
            passed += 1
            broken += error(np.linspace(threshold, 1, 1000)).mean() > 0.1
    assert broken <= 30 and (slope < 0.4 or passed > 270)


def test_rows_of_equal_confidence_pass_together_or_not_at_all():
    threshold, _ = review_threshold([0.5] * 200, [False] * 60 + [True] * 140, 0.1)
    assert threshold is None
