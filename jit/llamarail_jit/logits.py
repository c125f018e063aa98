"""Applies a bitmask to logits."""

import numpy as np
from numpy.typing import NDArray

from llamarail_jit.compiler import kernel


@kernel
def apply_mask(mask: NDArray[np.uint32], scores: NDArray[np.float32]) -> None:
    """Write -inf wherever the mask has no set bit, past its end too. Any stride will do."""
    whole_words = min(len(mask), len(scores) // 32)
    for index in range(whole_words):
        word, block = int(mask[index]), scores[32 * index : 32 * index + 32]
        if word == 0:
            for bit in range(32):
                block[bit] = -np.inf
        elif word != 0xFFFFFFFF:
            for bit in range(32):
                if not word >> bit & 1:
                    block[bit] = -np.inf
    for token in range(32 * whole_words, len(scores)):
        if token >> 5 >= len(mask) or not int(mask[token >> 5]) >> (token & 31) & 1:
            scores[token] = -np.inf
