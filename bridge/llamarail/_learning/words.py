"""How alike texts are in their words: TF-IDF over runs of 3 to 5 characters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llamarail._packages import naming_missing_packages

with naming_missing_packages():
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.metrics.pairwise import linear_kernel

Floats = NDArray[np.float32]

# With hashing, a new text's unseen words count as those of a held-out one did. Learned tasks are
# stored for these settings, so they must never change.
_COUNTER = HashingVectorizer(
    analyzer="char_wb",
    ngram_range=(3, 5),
    n_features=2**18,
    alternate_sign=False,
    norm=None,
    dtype=np.float32,
)


class Words:
    """An index of the labelled texts."""

    def __init__(self, texts: Sequence[str]) -> None:
        counts = _COUNTER.transform(texts)
        self._weigher = TfidfTransformer(sublinear_tf=True).fit(counts)
        self.vectors = self._weigher.transform(counts)
        self._by_word = self.vectors.T.tocsr()

    def vectors_of(self, texts: Sequence[str]) -> Any:
        return self._weigher.transform(_COUNTER.transform(texts))

    def likeness_to_rows(self, vector: Any) -> Floats:
        return np.asarray((vector @ self._by_word).toarray()[0], np.float32)


def likeness(vectors: Any, others: Any) -> Floats:
    """The cosine of each pair."""
    return np.asarray(linear_kernel(vectors, others), np.float32)


def representatives(kernel: Floats, count: int) -> list[int]:
    """Rows of which every other is like one, chosen greedily as in facility location."""
    covered, chosen = np.zeros(len(kernel), np.float32), list[int]()
    for _ in range(min(count, len(kernel))):
        gains = np.maximum(kernel - covered, 0).sum(axis=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, kernel[chosen[-1]])
    return chosen
