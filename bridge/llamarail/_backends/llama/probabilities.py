"""The probability of each option of a choice, scored on the scheduler."""

from array import array
from collections.abc import Collection, Iterable
from dataclasses import replace
from hashlib import sha256
from itertools import islice

import numpy as np
from llama_cpp import Llama
from numpy.typing import NDArray

from llamarail._backends.llama.access import access_to
from llamarail._backends.llama.job import Job
from llamarail._backends.llama.prompter import Prompter, TokenizedChat, room_after
from llamarail._backends.llama.runner import Runner
from llamarail._backends.llama.vision import Vision
from llamarail._decode.calibration import Biases, Calibration, biases_from, leading_labels
from llamarail._decode.drafts import DraftCost
from llamarail._decode.scoring import OptionTrie, Path, Scoring, ranked
from llamarail._decode.sequence import Logits
from llamarail._errors import ConstraintError
from llamarail._tasks.request import Request

# Each fork of the labels costs a step, once. Those further on are left uncorrected.
_MOST_FORKS = 32
_REMEMBERED_PRIORS = 64


class ScoringJob(Job):
    """Reads a branch of the options' trie in each step, in the way that a draft is read."""

    def __init__(self, prompt: TokenizedChat, scoring: Scoring) -> None:
        super().__init__(prompt)
        self.scoring = scoring

    @property
    def is_done(self) -> bool:
        return self.scoring.is_done

    def plan_snapshots(self, cached: int, shared: int) -> None:
        super().plan_snapshots(cached, shared)
        last = len(self.prompt) - 1  # Each branch starts from there.
        if max([cached, *self.snapshots]) < last:
            self.snapshots.append(last)

    def _draft(self, cost: DraftCost) -> list[int]:
        return self.scoring.branch()

    def _advance(self, rows: list[Logits], draft: list[int]) -> None:
        for row in rows:
            self.scoring.read(row)
        if not self.scoring.is_done:
            self.tokens = self.prompt + array("i", self.scoring.node)


class Scorer:
    """Scores options with one model, and remembers what it has calibrated."""

    def __init__(
        self,
        llm: Llama,
        runner: Runner,
        prompter: Prompter,
        vision: Vision | None,
        context_size: int,
    ) -> None:
        self._llm = llm
        self._access = access_to(llm)
        self._runner = runner
        self._prompter, self._vision = prompter, vision
        self._context_size = context_size
        self._means: dict[bytes, NDArray[np.float64]] = {}
        self._priors: dict[bytes, tuple[OptionTrie, Biases]] = {}

    def probabilities(self, request: Request, others: list[Request]) -> dict[str, float]:
        options = request.constraint.options
        trie = self._trie(options, request)

        def score(requests: list[Request]) -> list[NDArray[np.float64]]:
            return [it.log_probabilities() for it in self._score(requests, trie, trie.children)]

        (scores,) = score([request])
        if others:
            if (key := _key(options, [it.messages for it in others])) not in self._means:
                self._means[key] = np.mean(score(others), axis=0)
            scores -= self._means[key]
        return ranked(options, scores)

    def calibration_for(self, request: Request) -> Calibration | None:
        """None unless the answer starts with a label, straight after a prompt that describes it."""
        labels = tuple(request.frame.lead + it for it in leading_labels(request.constraint))
        if len(labels) < 2 or not request.content_free or request.settings.thinks:
            return None
        # A reset drops the priors, so that a seeded request repeats the steps of its first run.
        if not self._llm.n_tokens or len(self._priors) >= _REMEMBERED_PRIORS:
            self._priors.clear()
        key = _key(labels, request.content_free, request.frame)
        if (prior := self._priors.get(key)) is None:
            try:
                trie = self._trie(labels, request)
            except ConstraintError:  # The model can still write the other labels.
                return None
            content_free = replace(request, messages=request.content_free, user_text="")
            (scoring,) = self._score([content_free], trie, trie.up_to_forks(_MOST_FORKS))
            biases = biases_from(scoring, self._prompter.tokenizer.vocab.pieces)
            prior = self._priors[key] = trie, biases
        return Calibration(*prior)

    def _trie(self, options: Iterable[str], request: Request) -> OptionTrie:
        is_quoted = bool(request.frame.closing or request.constraint.schema)
        with self._access.using():
            return OptionTrie(options, self._prompter.tokenizer, is_quoted=is_quoted)

    def _score(
        self, requests: list[Request], trie: OptionTrie, nodes: Collection[Path]
    ) -> list[Scoring]:
        """The requests share steps."""
        found = []
        rest = (self._job(request, trie, nodes) for request in requests)
        while jobs := list(islice(rest, self._runner.scheduler.parallel)):
            with self._runner.running(*jobs):
                self._runner.run_until(lambda: all(job.is_over for job in jobs))
            for job in jobs:
                if job.error:
                    raise job.error
                found.append(job.scoring)
        return found

    def _job(self, request: Request, trie: OptionTrie, nodes: Collection[Path]) -> ScoringJob:
        with self._access.using():
            chat = self._prompter.chat_for(request)
            prompt = self._prompter.tokenize(
                chat, request.user_text, self._vision, self._context_size
            )
        room_after(prompt.tokens, self._context_size, max(map(len, nodes)) + 1)
        return ScoringJob(prompt, Scoring(trie, nodes))


def _key(*parts: object) -> bytes:
    return sha256(repr(parts).encode()).digest()
