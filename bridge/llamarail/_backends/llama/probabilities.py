"""The probability of each option of a choice, scored on the scheduler."""

from array import array
from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from llamarail._backends.llama.job import Job
from llamarail._backends.llama.runner import Runner
from llamarail._decode.scoring import OptionTrie, Scoring
from llamarail._decode.sequence import Logits


class ScoringJob(Job):
    """Reads a branch of the options' trie in each step, in the way that a draft is read."""

    def __init__(self, prompt: list[int], trie: OptionTrie, *, prefix_length: int) -> None:
        super().__init__(prompt, prefix_length)
        self.scoring = Scoring(trie)

    @property
    def is_done(self) -> bool:
        return self.scoring.is_done

    def plan_snapshots(self, cached: int, shared: int) -> None:
        super().plan_snapshots(cached, shared)
        last = len(self.prompt) - 1  # Each branch starts from there.
        if max([cached, *self.snapshots]) < last:
            self.snapshots.append(last)

    def _draft(self, least_chance: float) -> list[int]:
        return self.scoring.branch()

    def _advance(self, rows: list[Logits], draft: list[int]) -> None:
        for row in rows:
            self.scoring.read(row)
        if not self.scoring.is_done:
            self.tokens = self.prompt + array("i", self.scoring.node)


def scores_of(all_jobs: Iterable[ScoringJob], runner: Runner) -> list[NDArray[np.float64]]:
    """The log-probabilities of the options for each job. The jobs share steps."""
    found, rest = [], iter(all_jobs)
    while jobs := list(islice(rest, runner.scheduler.parallel)):
        try:
            for job in jobs:
                runner.scheduler.submit(job)
            runner.run_until(lambda: all(job.is_over for job in jobs))
            for job in jobs:
                if job.error:
                    raise job.error
                found.append(job.scoring.log_probabilities())
        finally:
            for job in jobs:
                job.cancel()
    return found
