"""The checked way into the kernel that masks logits."""

import numpy as np
from numpy.typing import NDArray

from llamarail_jit import logits as kernels
from llamarail_jit.dfa import Mask


def apply_mask(mask: Mask, scores: NDArray[np.float32], vocabulary_size: int) -> None:
    """Write -inf in place over each token that `mask` refuses, and over any padding."""
    if not isinstance(scores, np.ndarray) or scores.dtype != np.float32:
        raise TypeError("the logits must be a NumPy array of float32")
    if scores.ndim != 1 or len(scores) < vocabulary_size:
        raise ValueError(
            f"expected one row of {vocabulary_size} logits or more, not {scores.shape}"
        )
    flags = scores.flags
    if not (flags.writeable and flags.aligned) or abs(scores.strides[0]) < scores.itemsize:
        raise ValueError("the logits must be writable and aligned, and must not overlap")
    kernels.apply_mask(mask, scores)
