"""Lays a vocabulary out for the kernels: its tries, and its masks of plain text and of words."""

from collections.abc import Sequence
from string import ascii_letters

import numpy as np
from numpy.typing import NDArray

from llamarail._grammar import charset
from llamarail._grammar.charset import Ranges
from llamarail_jit import tokens
from llamarail_jit.dfa import WORD_LETTERS, Ints, Lexicon, Mask, Trie

Flags = NDArray[np.bool_]


def build_lexicon(pieces: Sequence[bytes], end_tokens: Sequence[int]) -> Lexicon:
    data = np.frombuffer(bytearray(b"".join(pieces)), np.uint8)
    sizes = np.fromiter(map(len, pieces), np.int32, len(pieces))
    offsets = np.cumulative_sum(sizes, dtype=np.int32, include_initial=True)
    order = np.array(sorted(np.flatnonzero(sizes).tolist(), key=pieces.__getitem__), np.int32)
    plain_lengths = np.empty(len(pieces), np.int32)
    tokens.measure_plain(data, offsets, plain_lengths)
    is_duplicate = _overlaps(data, offsets, order) == sizes[order]
    distinct = order[~is_duplicate]
    is_word = _are_words(data, offsets, distinct)
    words = distinct[is_word]
    word_bits, words_by_first_byte = _bits_by_first_byte(words, data[offsets[words]])
    return Lexicon(
        everything=_build_trie(data, offsets, distinct),
        not_plain=_build_trie(data, offsets, distinct[plain_lengths[distinct] == 0]),
        plain_masks=_plain_masks(plain_lengths),
        not_words=_build_trie(data, offsets, distinct[~is_word]),
        word_bits=word_bits,
        words_by_first_byte=words_by_first_byte,
        duplicates=order[is_duplicate],
        originals=distinct[np.cumsum(~is_duplicate)[is_duplicate] - 1],
        end_tokens=np.array(end_tokens, np.int32),
    )


def writable_characters(lexicon: Lexicon) -> Ranges:
    """The code points whose every byte occurs in some token."""
    present = np.zeros(256, np.bool_)
    present[lexicon.everything.byte] = True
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
    singles = trie.byte[(trie.depth == 0) & (trie.token >= 0)]
    return len(singles) == np.count_nonzero(np.bincount(trie.byte))


def plain_ascii_tokens(pieces: Sequence[bytes], lexicon: Lexicon) -> bytes:
    """A flag for each token that is plain ASCII, and so cannot end inside a character."""
    is_plain = np.unpackbits(lexicon.plain_masks[-1].view(np.uint8), bitorder="little")
    is_ascii = np.fromiter(map(bytes.isascii, pieces), np.uint8, len(pieces))
    return (is_plain[: len(pieces)] & is_ascii).tobytes()


def _are_words(data: tokens.Bytes, offsets: Ints, chosen: Ints) -> Flags:
    is_letter = np.isin(data, list(ascii_letters.encode()))
    letters_before = np.cumulative_sum(is_letter, dtype=np.int32, include_initial=True)
    start, end = offsets[chosen] + 1, offsets[chosen + 1]
    are_letters: Flags = letters_before[end] - letters_before[start] == end - start
    return are_letters & (end - start <= WORD_LETTERS)


def _bits_by_first_byte(words: Ints, first_bytes: tokens.Bytes) -> tuple[Mask, Ints]:
    places, rows = np.unique(first_bytes.astype(np.int64) << 32 | words >> 5, return_inverse=True)
    bits = np.zeros((len(places), 2), np.uint32)
    bits[:, 0] = places & 0xFFFFFFFF
    np.bitwise_or.at(bits[:, 1], rows, (1 << (words & 31)).astype(np.uint32))
    return bits, np.searchsorted(places >> 32, np.arange(257)).astype(np.int32)


def _overlaps(data: tokens.Bytes, offsets: Ints, order: Ints) -> Ints:
    overlaps = np.zeros(len(order), np.int32)
    tokens.measure_overlaps(data, offsets, order, overlaps)
    return overlaps


def _build_trie(data: tokens.Bytes, offsets: Ints, order: Ints) -> Trie:
    overlaps = _overlaps(data, offsets, order)
    count = int((offsets[order + 1] - offsets[order] - overlaps).sum())
    trie = Trie(
        byte=np.empty(count, np.uint8),
        depth=np.empty(count, np.int32),
        skip=np.empty(count, np.int32),
        token=np.full(count, -1, np.int32),
        by_first_byte=np.empty(257, np.int32),
    )
    tokens.fill_trie(data, offsets, order, overlaps, trie)
    tops = np.flatnonzero(trie.depth == 0)
    trie.by_first_byte[:] = np.append(tops, count)[np.searchsorted(trie.byte[tops], np.arange(257))]
    return trie


def _plain_masks(lengths: Ints) -> Mask:
    masks = np.zeros((int(lengths.max(initial=0)) + 1, -(-len(lengths) // 32)), np.uint32)
    plain = np.flatnonzero(lengths)
    np.bitwise_or.at(masks, (lengths[plain], plain >> 5), (1 << (plain & 31)).astype(np.uint32))
    return np.bitwise_or.accumulate(masks, axis=0)
