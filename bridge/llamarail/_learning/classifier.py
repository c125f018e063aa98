"""Learns the choice at one place, by kernel ridge regression.

A class's score starts from two priors: whether the model chose it, and how like its name the text
is. The regression learns what those leave out, from the model's logits at that place and from the
text's words. How much each of the four counts is chosen by leave-one-out error, which for ridge
regression has a closed form. With 20 rows, the priors raised the mean accuracy on two label sets
and two models from 0.45 to 0.72. With 200 they matter little.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llamarail._learning.learned import Classifier
from llamarail._learning.places import Place
from llamarail._packages import naming_missing_packages

with naming_missing_packages():
    from scipy.special import log_softmax, softmax
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.metrics.pairwise import linear_kernel
    from sklearn.preprocessing import normalize

Floats = NDArray[np.float32]
Indexes = NDArray[np.intp]

_PROBE_SHARES = (0.6, 0.2, 0.9)
_RIDGES = (0.3, 0.1, 1.0)
_OWN_WEIGHTS = (0.1, 0.3, 0.6, 1.0)
_NAME_WEIGHTS = (0.5, 0.0, 1.0)
_SHARPNESSES = np.array([1, 2, 3, 4.5, 6.5, 9, 12, 16], np.float32)
# Only the priors speak for a class that has no row, so there they count at least this much.
_OWN_WEIGHT_WITH_NO_ROW, _NAME_WEIGHT_WITH_NO_ROW = 0.4, 0.8
# The weights are chosen on at most so many rows, since that takes cubic time for each.
_MOST_ROWS_TO_CHOOSE_ON = 400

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
    """The labelled texts, as TF-IDF over runs of 3 to 5 characters. Likeness is the cosine."""

    def __init__(self, texts: Sequence[str]) -> None:
        counts = _COUNTER.transform(texts)
        self._weigher = TfidfTransformer(sublinear_tf=True).fit(counts)
        self.vectors = self._weigher.transform(counts)
        self._by_word = self.vectors.T.tocsr()

    def vectors_of(self, texts: Sequence[str]) -> Any:
        return self._weigher.transform(_COUNTER.transform(texts))

    def likeness_to_rows(self, vector: Any) -> Floats:
        return np.asarray((vector @ self._by_word).toarray()[0], np.float32)

    def likeness_among_rows(self) -> Floats:
        return np.asarray(linear_kernel(self.vectors, self.vectors), np.float32)


class Priors(NamedTuple):
    """Each has a figure for every row, group and class, or for one row without the first axis."""

    # The model's confidence at the class that it chose, and elsewhere 0.
    own: Floats
    names: Floats

    def of(self, rows: Indexes) -> "Priors":
        return Priors(self.own[rows], self.names[rows])


class _Setting(NamedTuple):
    probe_share: float
    # Infinite if the model is best left to itself.
    ridge: float
    own_weight: float
    name_weight: float
    sharpness: float = 1.0

    def weights(self, has_rows: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """Those of the two priors, for each group and class."""
        needs_priors = (~has_rows & (self.ridge < np.inf)).astype(np.float32)
        return (
            np.maximum(needs_priors * _OWN_WEIGHT_WITH_NO_ROW, self.own_weight),
            np.maximum(needs_priors * _NAME_WEIGHT_WITH_NO_ROW, self.name_weight),
        )

    def prior(self, priors: Priors, has_rows: NDArray[np.bool_]) -> Floats:
        own_weights, name_weights = self.weights(has_rows)
        return own_weights * priors.own + name_weights * priors.names


_UNCORRECTED = _Setting(0.0, np.inf, 1.0, 0.0)


def probabilities(
    learned: Classifier, priors: Priors, likeness: Floats, features: Floats | None
) -> Floats:
    """For one text, that of each class of each group."""
    scores = learned.own_weights * priors.own + learned.name_weights * priors.names + learned.bias
    scores += np.tensordot(likeness, learned.row_weights, 1)
    if features is not None and learned.mean.size:
        standard = (features - learned.mean) / learned.scale
        length = np.linalg.norm(standard) or 1
        scores += np.tensordot(standard, learned.feature_weights, 1) / length
    return np.asarray(softmax(learned.sharpness * scores, axis=-1), np.float32)


class Evidence:
    """What the labelled rows show at one place. `labels` has each row's class in each group."""

    def __init__(
        self,
        place: Place,
        labels: Indexes,
        priors: Priors,
        features: list[Floats | None],
        words: Floats,
    ) -> None:
        self._place, self._labels, self._priors, self._words = place, labels, priors, words
        self._targets = np.eye(priors.own.shape[-1], dtype=np.float32)[labels]
        self._mean = self._scale = np.zeros(0, np.float32)
        self._features = np.zeros((len(labels), 0), np.float32)
        if known := [row for row, it in enumerate(features) if it is not None]:
            table = np.array([features[row] for row in known], np.float32)
            self._mean, self._scale = table.mean(axis=0), table.std(axis=0) + 1e-3
            self._features = np.zeros((len(labels), len(self._mean)), np.float32)
            self._features[known] = normalize((table - self._mean) / self._scale)
        self._probe = self._features @ self._features.T

    def fit(self, rows: Indexes) -> Classifier:
        """It sees the labels of these rows, and of no others."""
        setting = self._choose(rows[:_MOST_ROWS_TO_CHOOSE_ON])
        has_rows = self._classes_in(rows)
        residuals = self._residuals(setting, rows, has_rows)
        duals = np.zeros_like(self._targets)
        bias = np.zeros_like(duals[0])
        if setting.ridge < np.inf:
            bias = residuals.mean(axis=0)
            targets = (residuals - bias).reshape(len(rows), -1)
            ridge = KernelRidge(alpha=setting.ridge, kernel="precomputed")
            ridge.fit(self._kernel(setting.probe_share, rows), targets)
            duals[rows] = ridge.dual_coef_.reshape(residuals.shape)
        return Classifier(
            self._place,
            *setting.weights(has_rows),
            bias,
            (1 - setting.probe_share) * duals,
            self._mean,
            self._scale,
            setting.probe_share * np.tensordot(self._features.T, duals, 1),
            setting.sharpness,
        )

    def _choose(self, rows: Indexes) -> _Setting:
        """The one with the least held-out log loss, unless the model alone is right more often."""
        labels, own = self._labels[rows], self._priors.own[rows]
        trials = (_tried(*trial, labels) for trial in self._leave_one_out(rows))
        _, right, best = min(trials, key=lambda trial: trial[0])
        _, right_alone, alone = _tried(_UNCORRECTED, own, labels)
        return best if right >= right_alone else alone

    def _leave_one_out(self, rows: Indexes) -> Iterator[tuple[_Setting, Floats]]:
        """Each setting, with the scores that each row gets from all the others."""
        has_rows, priors = self._classes_in(rows), self._priors.of(rows)
        name_weights = _NAME_WEIGHTS if priors.names.any() else (0.0,)
        for share, ridge in product(_PROBE_SHARES if self._mean.size else (0.0,), _RIDGES):
            # The constant stands for the bias, which must not have seen the row either.
            kernel = self._kernel(share, rows) + 1 + ridge * np.eye(len(rows), dtype=np.float32)
            inverse = np.linalg.inv(kernel)
            others = (np.eye(len(rows)) - inverse / inverse.diagonal()[:, None]).astype(np.float32)
            for weights in product(_OWN_WEIGHTS, name_weights):
                setting = _Setting(share, ridge, *weights)
                learned = np.tensordot(others, self._residuals(setting, rows, has_rows), 1)
                yield setting, setting.prior(priors, has_rows) + learned

    def _classes_in(self, rows: Indexes) -> NDArray[np.bool_]:
        return np.asarray(self._targets[rows].any(axis=0))

    def _residuals(self, setting: _Setting, rows: Indexes, has_rows: NDArray[np.bool_]) -> Floats:
        """A class with no row is left out, or the regression would learn to cancel its priors."""
        residuals = self._targets[rows] - setting.prior(self._priors.of(rows), has_rows)
        return np.asarray(residuals * has_rows, np.float32)

    def _kernel(self, probe_share: float, rows: Indexes) -> Floats:
        pairs = np.ix_(rows, rows)
        kernel: Floats = probe_share * self._probe[pairs] + (1 - probe_share) * self._words[pairs]
        return kernel


def _tried(setting: _Setting, scores: Floats, labels: Indexes) -> tuple[float, int, _Setting]:
    """The log loss at the best sharpness, how many rows are right, and the setting with that."""
    logs = log_softmax(np.multiply.outer(_SHARPNESSES, scores), axis=-1)
    losses = -np.take_along_axis(logs, labels[None, ..., None], -1).mean(axis=(1, 2, 3))
    right = int((scores.argmax(axis=-1) == labels).all(axis=-1).sum())
    sharpness = float(_SHARPNESSES[losses.argmin()])
    return float(losses.min()), right, setting._replace(sharpness=sharpness)
