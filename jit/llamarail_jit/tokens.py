"""Kernels over a vocabulary's bytes. Token t is `data[offsets[t]:offsets[t + 1]]`."""

import numpy as np
from numpy.typing import NDArray

from llamarail_jit.compiler import kernel, single_caller
from llamarail_jit.dfa import Ints, Trie

Bytes = NDArray[np.uint8]

# Plain text is what most wide character classes share, a JSON string's among them. It has no
# control character, quote, backslash or line separator, and nothing past U+3FFFF.
PLAIN = (
    (0x20, 0x21),
    (0x23, 0x5B),
    (0x5D, 0x7E),
    (0x80, 0x2027),
    (0x202A, 0xD7FF),
    (0xE000, 0x3FFFF),
)


@kernel
def measure_plain(data: Bytes, offsets: Ints, lengths: Ints) -> None:
    """Write each token's length in characters if it is plain text, or else 0.

    A last character that is cut short counts, if its bytes can start a plain one.
    """
    for token in range(len(lengths)):
        at, end, length = offsets[token], offsets[token + 1], 0
        while at < end:
            size = _plain_character_size(data, at, end)
            if size == 0:
                length = 0
                break
            at += size
            length += 1
        lengths[token] = length


@single_caller
def _plain_character_size(data: Bytes, at: int, end: int) -> int:
    lead = int(data[at])
    if 0x80 <= lead < 0xC2 or lead > 0xF4:
        return 0
    size = 1 if lead < 0x80 else 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    low = high = lead if size == 1 else lead & (0x7F >> size)
    for i in range(at + 1, at + size):
        if i >= end:
            low, high = low << 6, high << 6 | 0x3F
        elif data[i] >> 6 == 2:
            low = high = low << 6 | int(data[i] & 0x3F)
        else:
            return 0
    low = max(low, (0, 0x80, 0x800, 0x10000)[size - 1])  # Overlong forms spell nothing.
    for first, last in PLAIN:
        if max(low, first) <= min(high, last):
            return size
    return 0


@kernel
def measure_overlaps(data: Bytes, offsets: Ints, order: Ints, overlaps: Ints) -> None:
    """Write how many leading bytes each token of `order` shares with the one before it."""
    for i in range(1, len(order)):
        left, right = offsets[order[i - 1]], offsets[order[i]]
        limit = min(offsets[order[i - 1] + 1] - left, offsets[order[i] + 1] - right)
        while overlaps[i] < limit and data[left + overlaps[i]] == data[right + overlaps[i]]:
            overlaps[i] += 1


@kernel
def fill_trie(data: Bytes, offsets: Ints, order: Ints, overlaps: Ints, trie: Trie) -> None:
    """Lay out the tokens of `order`, which is sorted and has no two alike."""
    count = 0
    for i in range(len(order)):
        start = offsets[order[i]]
        for depth in range(overlaps[i], offsets[order[i] + 1] - start):
            trie.byte[count], trie.depth[count] = data[start + depth], depth
            count += 1
        trie.token[count - 1] = order[i]
    for node in range(count - 1, -1, -1):
        after = node + 1
        while after < count and trie.depth[after] > trie.depth[node]:
            after = trie.skip[after]
        trie.skip[node] = after


@kernel
def fewest_tokens(trie: Trie, text: bytes, counts: Ints, first_tokens: Ints) -> None:
    """Spell `text` in the fewest tokens, by dynamic programming from its end.

    For each i below `len(first_tokens)`, it writes how many tokens spell the text from byte i on,
    and the first of them. On entry `counts` holds a huge number there, and the answers for the
    later bytes.
    """
    for start in range(len(first_tokens) - 1, -1, -1):
        node, end = trie.by_first_byte[text[start]], trie.by_first_byte[int(text[start]) + 1]
        for at in range(start, len(text)):
            while node < end and trie.byte[node] != text[at]:
                node = trie.skip[node]
            if node == end:
                break
            if trie.token[node] >= 0 and counts[at + 1] < counts[start]:
                counts[start], first_tokens[start] = counts[at + 1] + 1, trie.token[node]
            node, end = node + 1, trie.skip[node]
