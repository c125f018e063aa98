"""Which counts of a loop share a mask.

Take `a{100,5000}`, and a vocabulary whose masks look 10 bytes ahead. Each count is a state of its
own, but a mask depends only on what the guards say during the next 10 rounds:

    count          within 10 rounds                                      mask
    0 to 89        the loop can go on, and cannot stop                   one for all
    90 to 99       it becomes able to stop, at another round for each    one each
    100 to 4989    it can go on, and can stop                            one for all
    4990 to 5000   it must stop, at another round for each               one each

A state's *view* has the least count of each shared range in place of the others, so it is 0 for 57
and 100 for 2,000. Masks are stored by view, and these 5,001 states need 23 of them.
"""

from typing import NamedTuple

from llamarail._engine.program import Program


class SharedCounts(NamedTuple):
    """A row of the kernels' `counters`. The example has 89, 100 and 4989 for the last three."""

    start: int
    end: int
    early: int
    middle_low: int
    middle_high: int


def shared_counts(program: Program, lookahead: int) -> list[SharedCounts]:
    """The shared ranges of each loop that has any."""
    return [
        SharedCounts(
            loop.start,
            loop.end,
            early=min(loop.first_low - 1, loop.first_high) - lookahead,
            middle_low=loop.last_low,
            middle_high=loop.first_high - lookahead,
        )
        for loop in program.counters
        if loop.first_high - loop.last_low > lookahead or loop.first_low > lookahead
    ]
