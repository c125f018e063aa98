"""How sure the model was of a token."""

import numpy as np
from numpy.typing import NDArray

from llamarail._decode.masks import allowed_among
from llamarail_jit.dfa import Mask

# A token this far below another in logits adds less than a hundred-thousandth of its probability.
_NEGLIGIBLE = 12


def probability_of(token: int, logits: NDArray[np.single], mask: Mask) -> float:
    """A token's share of the probability of all the allowed tokens, at a temperature of 1."""
    rivals = allowed_among(mask, np.flatnonzero(logits >= logits[token] - _NEGLIGIBLE))
    gaps = np.minimum(logits[rivals].astype(float) - logits[token], 700)
    return 1 / max(float(np.exp(gaps).sum()), 1)
