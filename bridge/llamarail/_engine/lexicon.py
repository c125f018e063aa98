"""Lays a vocabulary out for the kernels: its tries and its masks of plain text."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from llamarail._grammar import charset
from llamarail._grammar.charset import Ranges
from llamarail_jit import tokens
from llamarail_jit.dfa import Ints, Lexicon, Mask, Trie

Flags = NDArray[np.bool_]


def build_lexicon(pieces: Sequence[bytes], end_tokens: Sequence[int]) -> Lexicon:
    data = np.frombuffer(bytearray(b"".join(pieces)), np.uint8)
    sizes = np.fromiter(map(len, pieces), np.int32, len(pieces))
    offsets = np.cumulative_sum(sizes, dtype=np.int32, include_initial=True)
    order = np.array(sorted(np.flatnonzero(sizes).tolist(), key=pieces.__getitem__), np.int32)
    plain_lengths = np.empty(len(pieces), np.int32)
    tokens.measure_plain(data, offsets, plain_lengths)
    twin = np.full(len(pieces), -1, np.int32)
    return Lexicon(
        everything=_build_trie(data, offsets, order, twin),
        not_plain=_build_trie(data, offsets, order[plain_lengths[order] == 0], twin),
        plain_masks=_plain_masks(plain_lengths),
        twin=twin,
        end_tokens=np.array(end_tokens, np.int32),
    )


def pack(allowed: Flags) -> Mask:
    """The bitmask of one flag a token."""
    mask = np.zeros(-(-len(allowed) // 32), np.uint32)
    packed = np.packbits(allowed, bitorder="little")
    mask.view(np.uint8)[: len(packed)] = packed
    return mask


def writable_characters(lexicon: Lexicon) -> Ranges:
    """The code points whose every byte occurs in some token."""
    present = np.zeros(256, np.bool_)
    present[lexicon.everything.byte[1:]] = True
    tail = present[0x80:0xC0]

    def sequences(leads: Flags, tail_count: int) -> Flags:
        for _ in range(tail_count):
            leads = np.outer(leads, tail).ravel()
        return leads

    writable = np.concatenate(
        [
            present[:0x80],
            sequences(present[0xC0:0xE0], 1)[0x80:],
            sequences(present[0xE0:0xF0], 2)[0x800:],
            sequences(present[0xF0:0xF5], 3)[0x10000:0x110000],
        ]
    )
    edges = np.flatnonzero(np.diff(writable, prepend=False, append=False)).tolist()
    return charset.merged(
        (start, end - 1) for start, end in zip(edges[::2], edges[1::2], strict=True)
    )


def spells_every_byte(lexicon: Lexicon) -> bool:
    """Whether each byte that occurs in some token is also a token by itself."""
    trie = lexicon.everything
    first_level = slice(1, trie.first_child[1])
    return bool(np.isin(trie.byte[1:], trie.byte[first_level][trie.token[first_level] >= 0]).all())


def _build_trie(data: tokens.Bytes, offsets: Ints, order: Ints, twin: Ints) -> Trie:
    """The trie of the sorted tokens in `order`. It also links their duplicates in `twin`."""
    overlaps = np.zeros(len(order), np.int32)
    tokens.measure_overlaps(data, offsets, order, overlaps)
    sizes = offsets[order + 1] - offsets[order]
    duplicates = np.flatnonzero(overlaps == sizes)
    twin[order[duplicates]] = order[duplicates - 1]
    # A token adds one node at each depth past its overlap, down to its size.
    depths = int(sizes.max(initial=0)) + 2
    nodes_by_depth = np.cumsum(
        np.bincount(overlaps + 1, minlength=depths + 1)
        - np.bincount(sizes + 1, minlength=depths + 1)
    )
    nodes_by_depth[0] = 1
    free = np.cumulative_sum(nodes_by_depth, dtype=np.int32, include_initial=True)
    count = int(free[-1])
    trie = Trie(
        np.full(count + 1, count, np.int32), np.zeros(count, np.uint8), np.full(count, -1, np.int32)
    )
    trie.first_child[0] = 1
    tokens.fill_trie(data, offsets, order, overlaps, free, trie)
    return trie


def _plain_masks(lengths: Ints) -> Mask:
    masks = np.zeros((int(lengths.max(initial=0)) + 1, -(-len(lengths) // 32)), np.uint32)
    plain = np.flatnonzero(lengths)
    np.bitwise_or.at(masks, (lengths[plain], plain >> 5), (1 << (plain & 31)).astype(np.uint32))
    return np.bitwise_or.accumulate(masks, axis=0)
