"""Binds token terminals to a vocabulary, so that the kernels still see nothing but bytes.

UTF-8 never uses the bytes from 0xF8 up. Each token that a terminal names is respelled with those,
in the vocabulary and in the grammar alike, and so neither matches text nor can be forged by it.

A lone negated terminal, such as `!<think>`, matches exactly one token, so it must see where tokens
start and end. For a grammar that has one, each piece is *framed*: put between two more such bytes,
which the grammar's characters skip.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from weakref import WeakKeyDictionary

from llamarail._engine.vocabulary import Vocabulary, cache_bytes_of, token_spelled
from llamarail._errors import ConstraintError
from llamarail._grammar import nodes
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.nodes import Chars, Except, Expr, Text, Words
from llamarail._grammar.rewrite import trim
from llamarail._grammar.tokens import SOME_TEXT, Token

FIRST_UNUSED_BYTE = 0xF8
_START, _END = b"\xfd", b"\xfe"
_KEPT_SPELLINGS = 4

# Tokens that every terminal treats alike, which share one spelling.
_Classes = tuple[frozenset[int], ...]


@dataclass(frozen=True, eq=False, slots=True)
class Bytes(Expr):
    """Bytes that are not text."""

    data: bytes


def bind_tokens(
    grammar: Expr, terminals: Collection[Token], vocab: Vocabulary
) -> tuple[Expr, Vocabulary]:
    """A grammar without token terminals, and the vocabulary to match it with."""
    sets = {terminal: ids_of(terminal, vocab) for terminal in terminals}
    classes = _classes(sets, vocab)
    is_framed = any(it.is_negated and not it.is_run for it in terminals)
    if is_framed and any(type(node) is Except for node in nodes.descendants(grammar)):
        raise ConstraintError("a lone negated token cannot be composed with JSON's free keys")
    start, end = Bytes(False, _START), Bytes(False, _END)

    def framed(character: Expr) -> Expr:
        return nodes.seq(nodes.optional(start), character, nodes.optional(end))

    @cache
    def bound(leaf: Expr) -> Expr:
        if type(leaf) is Token:
            named = [
                Bytes(False, _spelling(number))
                for number, members in enumerate(classes)
                if (members <= sets[leaf]) != leaf.is_negated
            ]
            if leaf.is_run:
                return nodes.repeat(nodes.alt(bound(nodes.ANY_CHARACTER), *named), 1)
            return nodes.alt(*named, *[nodes.seq(start, SOME_TEXT, end)] * leaf.is_negated)
        if is_framed and type(leaf) is Words:
            return nodes.alt(*(bound(nodes.text(word)) for word in leaf.words))
        if is_framed and type(leaf) is Text:
            return nodes.seq(*(framed(nodes.text(character)) for character in leaf.text))
        return framed(leaf) if is_framed and type(leaf) is Chars else leaf

    with bounded_work():
        return trim(grammar, bound), _respelled(vocab, classes, is_framed)


def ids_of(terminal: Token, vocab: Vocabulary) -> frozenset[int]:
    """The tokens that a terminal names, whether or not it is negated."""
    if not (ranges := terminal.ids):
        if (named := token_spelled(vocab, terminal.name)) is None:
            raise ConstraintError(f"{terminal.name} is not a single token of this vocabulary")
        ranges = ((named, named),)
    if any(low >= len(vocab) for low, _ in ranges):
        raise ConstraintError(f"{terminal} is outside the vocabulary of {len(vocab):,} tokens")
    ids = frozenset(it for low, high in ranges for it in range(low, min(high + 1, len(vocab))))
    if not terminal.is_negated and ids <= set(vocab.eos_ids):
        raise ConstraintError(f"{terminal} ends a generation, so no grammar can hold it")
    return ids


def _classes(sets: Mapping[Token, frozenset[int]], vocab: Vocabulary) -> _Classes:
    by_membership = defaultdict(list)
    for token in sorted(frozenset().union(*sets.values()).difference(vocab.eos_ids)):
        by_membership[tuple(token in ids for ids in sets.values())].append(token)
    return tuple(map(frozenset, by_membership.values()))


def _spelling(number: int) -> bytes:
    return bytes(FIRST_UNUSED_BYTE + int(bit) for bit in f"{number:b}") + b"\xff"


def _respelled(vocab: Vocabulary, classes: _Classes, is_framed: bool) -> Vocabulary:
    """Constraints that name the same tokens share one, and with it the tries and the cache."""
    known = _respellings.setdefault(vocab, {})
    if (found := known.get((classes, is_framed))) is None:
        pieces = [_as_text(piece, is_framed) for piece in vocab.pieces]
        for number, members in enumerate(classes):
            for token in members:
                pieces[token] = _spelling(number)
        if len(known) >= _KEPT_SPELLINGS:
            known.clear()
        found = Vocabulary(pieces, vocab.eos_ids, cache_bytes=cache_bytes_of(vocab))
        known[classes, is_framed] = found
    return found


def _as_text(piece: bytes, is_framed: bool) -> bytes:
    if not piece.isascii() and max(piece) >= FIRST_UNUSED_BYTE:
        return b""
    is_whole = is_framed and piece and piece.decode(errors="ignore").encode() == piece
    return _START + piece + _END if is_whole else piece


_respellings: WeakKeyDictionary[Vocabulary, dict[tuple[_Classes, bool], Vocabulary]] = (
    WeakKeyDictionary()
)
