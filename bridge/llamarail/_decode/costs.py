"""What a model step costs on this machine, and so which guesses are worth drafting."""

from collections.abc import Sequence
from statistics import linear_regression
from typing import NamedTuple

# On a CPU each further token adds about this share of a step of one token. On a GPU it adds little.
_PRIOR_SHARE = 0.33
_WIDEST = 64
# A best time is forgotten at this rate, so the model follows a machine that slows down.
_DRIFT = 1.02
# A guess must pay for itself with this much to spare, as its chance and its cost are estimates.
_MARGIN = 1.15
# Wide steps are timed only when they are taken, so old, slow timings must not end all drafting.
_MAX_SPEEDUP = 2.0


class DraftCost(NamedTuple):
    """The time that a draft adds to a step, as a multiple of what one right guess saves."""

    per_guess: float
    fixed: float = 0.0

    def best_length(self, chances: Sequence[float]) -> int:
        """How many guesses to draft, given each one's chance that it and all before are right."""
        gains = [chance - self.per_guess for chance in chances if chance > self.per_guess]
        return len(gains) if sum(gains) > self.fixed else 0


class StepCosts:
    """Models a step's time as a fixed part plus a part for each token.

    llama.cpp multiplies by a single token with other kernels, which some CPUs run twice as fast as
    that line predicts. There a short draft costs more than it can save.
    """

    def __init__(self) -> None:
        self._best_times: dict[int, float] = {}
        self._token_share = _PRIOR_SHARE
        self._single_token_speedup = 1.0

    def record(self, width: int, seconds: float) -> None:
        """Other work on the machine only ever adds time, so each width keeps its best."""
        if width <= _WIDEST:
            self._best_times[width] = min(seconds, self._best_times.get(width, seconds) * _DRIFT)

    def refit(self) -> None:
        """Fit the timings so far. Between fits, draft widths and so logits are reproducible."""
        wide = {width: seconds for width, seconds in self._best_times.items() if width > 1}
        if len(wide) < 3:
            return
        per_token, fixed = linear_regression(list(wide), list(wide.values()))
        single = self._best_times.get(1, 0.0)
        predicted = max(per_token + fixed, single)
        if predicted > 0:
            self._token_share = min(max(per_token / predicted, 0.02), 1.0)
        if single:
            self._single_token_speedup = min(predicted / single, _MAX_SPEEDUP)

    def of_draft(self, sequences: int, width: int) -> DraftCost:
        """The cost in a step that would otherwise read `width` tokens.

        A drafted token always costs the time per token. If it is right, it saves that time in a
        later step, and also this sequence's share of that step's fixed time.
        """
        share = self._token_share
        speedup = self._single_token_speedup if sequences == 1 else 1.0
        saving = (share + (1 - share) / sequences) / speedup
        return DraftCost(_MARGIN * share / saving, speedup - 1 if width == 1 else 0.0)
