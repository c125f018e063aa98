"""How sure the model was of a token, and what else it might have written."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llamarail._engine.masks import allowed_among, tokens_in

if TYPE_CHECKING:
    from llamarail_jit.dfa import Mask

# A token this far below another in logits adds less than a hundred-thousandth of its probability.
NEGLIGIBLE = 12
# Learned tasks are stored for this sample, so it must never change.
_FEATURES = 2048


class Rival(NamedTuple):
    """A token that was allowed, and not written."""

    piece: bytes
    probability: float


def probability_of(token: int, logits: NDArray[np.single], mask: Mask) -> float:
    """A token's share of the probability of all the allowed tokens, at a temperature of 1."""
    rivals = allowed_among(mask, np.flatnonzero(logits >= logits[token] - NEGLIGIBLE))
    gaps = np.minimum(logits[rivals].astype(float) - logits[token], 700)
    return 1 / max(float(np.exp(gaps).sum()), 1)


def likeliest(count: int, logits: NDArray[np.single], mask: Mask) -> dict[int, float]:
    """The likeliest of the allowed tokens, with their shares."""
    allowed = tokens_in(mask)
    weights = np.exp(logits[allowed].astype(float) - logits[allowed].max())
    best = np.argpartition(-weights, min(count, len(allowed)) - 1)[:count]
    return dict(zip(allowed[best].tolist(), (weights[best] / weights.sum()).tolist(), strict=True))


def features_of(logits: NDArray[np.single]) -> NDArray[np.single]:
    """A fixed sample of the logits. They are linear in the last hidden state, so it spans that."""
    return logits[:: max(len(logits) // _FEATURES, 1)][:_FEATURES].copy()
