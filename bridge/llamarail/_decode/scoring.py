"""Scores each of several texts as the whole answer, reading each node of their trie once."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from llamarail._decode.tokenizer import Tokenizer

Path = tuple[int, ...]


class OptionTrie:
    """The options as tokens. One that another goes on from is told apart by an end token."""

    def __init__(self, options: Iterable[str], tokenizer: Tokenizer) -> None:
        self.paths = [tuple(tokenizer.spell_out(option.encode())) for option in options]
        self.end_tokens = list(tokenizer.end_tokens)
        self.children: dict[Path, set[int]] = defaultdict(set)
        for path in self.paths:
            for depth, token in enumerate(path):
                self.children[path[:depth]].add(token)
        self.children.setdefault((), set())


class Scoring:
    """Asks for the logits after each inner node, a branch at a time."""

    def __init__(self, trie: OptionTrie) -> None:
        self._trie = trie
        # Sorted, each node comes just before its first child. The next one to read is last.
        self._unread = sorted(trie.children, reverse=True)
        self._scores: dict[Path, float] = {(): 0.0}
        self._end_scores: dict[Path, float] = {}

    @property
    def is_done(self) -> bool:
        return not self._unread

    @property
    def node(self) -> Path:
        return self._unread[-1]

    def branch(self) -> list[int]:
        """The tokens that lead on from `node` through nodes that are still to be read."""
        last = self.node
        for node in reversed(self._unread[:-1]):
            if node[:-1] != last:
                break
            last = node
        return list(last[len(self.node) :])

    def read(self, logits: NDArray[np.single]) -> None:
        """Take the logits that follow `node`."""
        node = self._unread.pop()
        base = self._scores[node] - _log_sum(logits)
        for token in self._trie.children[node]:
            self._scores[(*node, token)] = base + float(logits[token])
        self._end_scores[node] = base + _log_sum(logits[self._trie.end_tokens])

    def log_probabilities(self) -> NDArray[np.float64]:
        return np.array([self._end_scores.get(it, self._scores[it]) for it in self._trie.paths])


def ranked(options: Sequence[str], scores: NDArray[np.float64]) -> dict[str, float]:
    """Each option's share, likeliest first."""
    shares = np.exp(scores - _log_sum(scores))
    return {options[n]: float(shares[n]) for n in np.argsort(-shares, kind="stable")}


def _log_sum(logits: NDArray[np.floating]) -> float:
    largest = float(logits.max())
    return largest + math.log(np.exp(logits - largest).sum(dtype=float))
