"""What a model step costs on this machine, and so which guesses are worth drafting."""

from statistics import linear_regression

# On a CPU each further token adds about this share of a step of one token. On a GPU it adds little.
_PRIOR_SHARE = 0.33
_WIDEST = 64
# A best time is forgotten at this rate, so the model follows a machine that slows down.
_DRIFT = 1.02
# A guess must pay for itself with this much to spare, as its chance and its cost are estimates.
_MARGIN = 1.15


class StepCosts:
    """Models a step's time as a fixed part plus a part for each token."""

    def __init__(self) -> None:
        self._best_times: dict[int, float] = {}
        self._token_share = _PRIOR_SHARE

    def record(self, width: int, seconds: float) -> None:
        """Other work on the machine only ever adds time, so each width keeps its best."""
        if width <= _WIDEST:
            self._best_times[width] = min(seconds, self._best_times.get(width, seconds) * _DRIFT)

    def refit(self) -> None:
        """Fit the timings so far. Between fits, draft widths and so logits are reproducible."""
        times = self._best_times
        if len(times) >= 3:
            per_token, fixed = linear_regression(list(times), list(times.values()))
            if per_token + fixed > 0:
                self._token_share = min(max(per_token / (per_token + fixed), 0.02), 1.0)

    def least_chance(self, sequences: int) -> float:
        """The chance above which a guess saves time.

        A drafted token always costs the time per token. If it is right, it saves that time in a
        later step, and also this sequence's share of that step's fixed time.
        """
        share = self._token_share
        return _MARGIN * share / (share + (1 - share) / sequences)
