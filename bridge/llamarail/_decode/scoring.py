"""Scores each of several texts as the whole answer, reading each node of their trie once."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from llamarail._decode.tokenizer import Tokenizer

Path = tuple[int, ...]

# A child that stands for all the end tokens, where one option is a prefix of another.
END = -1


class OptionTrie:
    """The options as tokens. If they stand in quotes, a quote ends one as an end token does."""

    def __init__(self, options: Iterable[str], tokenizer: Tokenizer, *, is_quoted: bool) -> None:
        self.paths = [tuple(tokenizer.spell_out(option.encode())) for option in options]
        self.children: dict[Path, set[int]] = defaultdict(set, {(): set()})
        for path in self.paths:
            for depth, token in enumerate(path):
                self.children[path[:depth]].add(token)
        for path in self.children.keys() & self.paths:
            self.children[path].add(END)
        quotes = tokenizer.starting_with(b'"').tolist() if is_quoted else ()
        self.end_tokens = np.array([*tokenizer.end_tokens, *quotes], np.intp)

    def up_to_forks(self, most: int) -> set[Path]:
        """The `most` shallowest nodes that branch, and their ancestors."""
        forks = sorted((node for node, ways in self.children.items() if len(ways) > 1), key=len)
        return {fork[:depth] for fork in forks[:most] for depth in range(len(fork) + 1)}


class Scoring:
    """Asks for the logits after each of the given nodes, a branch at a time."""

    def __init__(self, trie: OptionTrie, nodes: Iterable[Path]) -> None:
        # For each node that has been read, the log-probability of each of its children.
        self.next_scores: dict[Path, dict[int, float]] = {}
        self.trie = trie
        # Sorted, each node comes just before its first child. The next one to read is last.
        self._unread = sorted(nodes, reverse=True)

    @property
    def is_done(self) -> bool:
        return not self._unread

    @property
    def node(self) -> Path:
        return self._unread[-1]

    def branch(self) -> list[int]:
        """The tokens of a chain of unread nodes below `node`, which one step can read."""
        last = self.node
        for node in reversed(self._unread[:-1]):
            if node[:-1] != last:
                break
            last = node
        return list(last[len(self.node) :])

    def read(self, logits: NDArray[np.single]) -> None:
        """Take the logits that follow `node`."""
        node, total, ends = self._unread.pop(), log_sum(logits), self.trie.end_tokens
        self.next_scores[node] = {
            token: (log_sum(logits[ends]) if token == END else float(logits[token])) - total
            for token in self.trie.children[node]
        }

    def log_probabilities(self) -> NDArray[np.float64]:
        """One for each option, once the whole trie has been read."""
        scores = self.next_scores
        steps = ((*path, END) if path in scores else path for path in self.trie.paths)
        return np.array([sum(scores[it[:n]][it[n]] for n in range(len(it))) for it in steps])


def ranked(options: Sequence[str], scores: NDArray[np.float64]) -> dict[str, float]:
    """Each option's share, likeliest first."""
    shares = np.exp(scores - log_sum(scores))
    return {options[n]: float(shares[n]) for n in np.argsort(-shares, kind="stable")}


def log_sum(logits: NDArray[np.floating]) -> float:
    largest = float(logits.max())
    return largest + math.log(np.exp(logits - largest).sum(dtype=float))
