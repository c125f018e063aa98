"""How sure the model was of each token, and of each scalar that the tokens spell."""

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llamarail._decode.masks import allowed_among
from llamarail_jit.dfa import Mask

# A token this far below another in logits adds less than a hundred-thousandth of its probability.
_NEGLIGIBLE = 12
_JSON_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|[\[\]{},:]|[^\s\[\]{},:"]+')


def probability_of(token: int, logits: NDArray[np.single], mask: Mask) -> float:
    """A token's share of the probability of all the allowed tokens, at a temperature of 1."""
    rivals = allowed_among(mask, np.flatnonzero(logits >= logits[token] - _NEGLIGIBLE))
    gaps = np.minimum(logits[rivals].astype(float) - logits[token], 700)
    return 1 / max(float(np.exp(gaps).sum()), 1)


def confidence_of(pieces: list[bytes], chances: list[float], *, is_json: bool) -> dict[str, float]:
    """For the whole text and for each scalar, the product of its tokens' probabilities."""
    found = {}
    ends = list(accumulate(map(len, pieces)))
    for pointer, start, end in _scalars(b"".join(pieces)) if is_json else ():
        found[pointer] = math.prod(chances[bisect_right(ends, start) : bisect_left(ends, end) + 1])
    return found | {"": math.prod(chances)}


def _scalars(text: bytes) -> Iterator[tuple[str, int, int]]:
    """Each scalar's JSON pointer and span. A number's span includes the byte that ends it."""
    path: list[Any] = []  # An index for each open array, and a key or None for each open object.
    for token in _JSON_TOKEN.finditer(text):
        match token[0]:
            case b"[" | b"{":
                path.append(0 if token[0] == b"[" else None)
            case b"]" | b"}":
                path.pop()
            case b",":
                path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
            case b":":
                pass
            case key if path and path[-1] is None:
                path[-1] = json.loads(key)
            case scalar:
                steps = (str(step).replace("~", "~0").replace("/", "~1") for step in path)
                pointer = "".join(f"/{step}" for step in steps)
                yield pointer, token.start(), token.end() + scalar[-1:].isdigit()
