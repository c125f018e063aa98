"""Free text up to a marker."""

from functools import lru_cache

from llamarail._grammar import charset
from llamarail._grammar.dfa import Dfa


@lru_cache(maxsize=32)
def before_marker(marker: str) -> Dfa:
    """The texts t for which the first `marker` in `t + marker` is the one at the end.

    As in Knuth, Morris and Pratt's search, a state is how much of the marker the text ends with.
    """
    letters = sorted(set(marker))
    classes = [*map(charset.of, letters), charset.complement(charset.of(letters))]

    def state_after(text: str) -> int:
        return next(size for size in range(len(text), -1, -1) if text.endswith(marker[:size]))

    starts = [marker[:size] for size in range(len(marker))]
    edges = [
        [
            *((n, state_after(start + it)) for n, it in enumerate(letters) if start + it != marker),
            (len(letters), 0),
        ]
        for start in starts
    ]
    finals = [len(start) for start in starts if (start + marker).index(marker) == len(start)]
    return Dfa.minimal(classes, edges, finals)
