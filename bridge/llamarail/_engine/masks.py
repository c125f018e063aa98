"""Reads and writes a bitmask of tokens, without loading Numba."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from llamarail_jit.dfa import Mask


def tokens_in(mask: Mask) -> NDArray[np.intp]:
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little").view(bool))


def allows(mask: Mask, token: int) -> bool:
    return bool(int(mask[token >> 5]) >> (token & 31) & 1)


def count_in(mask: Mask) -> int:
    return int(np.bitwise_count(mask).sum())


def allowed_among(mask: Mask, tokens: NDArray[np.intp]) -> NDArray[np.intp]:
    return tokens[np.flatnonzero(mask[tokens >> 5] >> (tokens & 31) & 1)]


def pack(allowed: NDArray[np.bool_]) -> Mask:
    """The bitmask of an array with one flag for each token."""
    mask = np.zeros(-(-len(allowed) // 32), np.uint32)
    packed = np.packbits(allowed, bitorder="little")
    mask.view(np.uint8)[: len(packed)] = packed
    return mask
