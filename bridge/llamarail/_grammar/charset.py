"""Sets of code points, as sorted tuples of inclusive ranges that neither touch nor overlap."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from llamarail._grammar.limits import spend_linear

Ranges = tuple[tuple[int, int], ...]

MAX_CODE_POINT = 0x10FFFF
# Surrogates have no UTF-8 form, so no set holds them.
ANY: Ranges = ((0, 0xD7FF), (0xE000, MAX_CODE_POINT))


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """The set of the code points in any of the ranges."""
    result: list[tuple[int, int]] = []
    ordered = sorted(ranges)
    spend_linear(len(ordered) // 3)
    for low, high in ordered:
        if result and low <= result[-1][1] + 1:
            if high > result[-1][1]:
                result[-1] = (result[-1][0], high)
        else:
            result.append((low, high))
    return intersection(result, ANY) if result and result[-1][1] >= 0xD800 else tuple(result)


def of(characters: Iterable[str]) -> Ranges:
    return merged((point, point) for point in map(ord, characters))


def span(first: str, last: str) -> Ranges:
    return merged([(ord(first), ord(last))])


def union(*sets: Ranges) -> Ranges:
    return merged(pair for ranges in sets for pair in ranges)


def intersection(left: Sequence[tuple[int, int]], right: Ranges) -> Ranges:
    result = []
    i = j = 0
    spend_linear((len(left) + len(right)) // 3)
    while i < len(left) and j < len(right):
        (left_low, left_high), (right_low, right_high) = left[i], right[j]
        if left_low <= right_high and right_low <= left_high:
            result.append((max(left_low, right_low), min(left_high, right_high)))
        if left_high < right_high:
            i += 1
        else:
            j += 1
    return tuple(result)


def complement(ranges: Ranges) -> Ranges:
    starts = [0, *(high + 1 for _, high in ranges)]
    ends = [*(low - 1 for low, _ in ranges), MAX_CODE_POINT]
    return merged((low, high) for low, high in zip(starts, ends, strict=True) if low <= high)


def difference(left: Ranges, right: Ranges) -> Ranges:
    return intersection(left, complement(right))


def contains(ranges: Ranges, point: int) -> bool:
    index = bisect_right(ranges, (point, MAX_CODE_POINT))
    return index > 0 and point <= ranges[index - 1][1]


def size(ranges: Ranges) -> int:
    return sum(high - low + 1 for low, high in ranges)


def characters(ranges: Ranges) -> Iterator[str]:
    return (chr(point) for low, high in ranges for point in range(low, high + 1))


def partition(sets: Sequence[Ranges]) -> tuple[list[Ranges], list[list[int]]]:
    """Split all code points into the fewest classes that no set divides.

    Returns the classes, and for each set the indexes of the classes that make it up.
    """
    cuts = sorted(
        {edge for ranges in (ANY, *sets) for low, high in ranges for edge in (low, high + 1)}
    )
    owners: list[list[int]] = [[] for _ in cuts[1:]]
    for index, ranges in enumerate(sets):
        spans = [range(bisect_left(cuts, low), bisect_left(cuts, high + 1)) for low, high in ranges]
        spend_linear(len(spans) + sum(map(len, spans)) // 6)
        for piece in chain.from_iterable(spans):
            owners[piece].append(index)
    classes: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
    for piece, owner in enumerate(owners):
        if cuts[piece] != 0xD800:
            classes[tuple(owner)].append((cuts[piece], cuts[piece + 1] - 1))
    members: list[list[int]] = [[] for _ in sets]
    for symbol, signature in enumerate(classes):
        for index in signature:
            members[index].append(symbol)
    return [merged(pieces) for pieces in classes.values()], members
