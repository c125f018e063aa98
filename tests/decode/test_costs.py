"""The length of drafts, on machines whose steps take given times."""

import pytest

from llamarail._decode.drafts import StepCosts


def fitted(single, fixed, per_token):
    costs = StepCosts()
    costs.record(1, single)
    for width in (2, 3, 5, 12):
        costs.record(width, fixed + per_token * width)
    costs.refit()
    return costs


@pytest.mark.parametrize(
    ("single", "fixed", "per_token"), [(25, 20, 5), (13, 21, 5), (15, 10, 5), (10.5, 10, 0.5)]
)
@pytest.mark.parametrize("rate", [0.2, 0.5, 0.75, 0.95])
@pytest.mark.parametrize("guesses", [1, 2, 4, 12])
def test_a_draft_never_expects_to_lose_and_takes_a_clear_gain(
    single, fixed, per_token, rate, guesses
):
    chances = [rate**place for place in range(1, guesses + 1)]

    def gain(length):
        added = fixed + per_token * (1 + length) - single
        return length and single * sum(chances[:length]) - added

    length = fitted(single, fixed, per_token).of_draft(1, 1).best_length(chances)
    assert gain(length) >= max(0, max(map(gain, range(guesses + 1))) - single / 4)


def test_a_step_that_is_wide_already_takes_a_short_draft():
    costs = fitted(13, 21, 5)
    assert [costs.of_draft(1, width).best_length([0.8]) for width in (1, 4)] == [0, 1]


def test_sequences_that_share_steps_draft_less():
    costs = fitted(25, 20, 5)
    assert [costs.of_draft(count, count).best_length([0.5]) for count in (1, 8)] == [1, 0]


def test_wide_steps_that_were_timed_on_a_busy_machine_do_not_end_drafting():
    assert fitted(2.5, 20, 5).of_draft(1, 1).best_length([0.9] * 8) == 8
