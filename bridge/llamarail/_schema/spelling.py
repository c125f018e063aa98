"""How JSON spells characters, and the punctuation between values."""

import json
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from llamarail._grammar import charset, nodes
from llamarail._grammar.charset import Ranges
from llamarail._grammar.nodes import (
    EMPTY,
    Chars,
    Expr,
    Marks,
    Text,
    Words,
    alt,
    chars,
    repeat,
    rule,
    seq,
    text,
)
from llamarail._grammar.rewrite import substitute, trim

Whitespace = Literal["spaced", "compact", "flexible"]
KeyOrder = Literal["declared", "any"]
MAX_WHITESPACE = 32

QUOTE = text('"')
_MUST_ESCAPE = charset.union(charset.span("\0", "\x1f"), charset.of('"\\'))
_UNESCAPED = charset.complement(_MUST_ESCAPE)


class Punctuation(NamedTuple):
    gap: Expr
    colon: Expr
    comma: Expr
    # The same for an object, whose keys are written without their opening quote.
    in_object: Marks


@cache
def punctuation(whitespace: Whitespace) -> Punctuation:
    """`colon` and `comma` hold the gap after them, and `colon` also the gap before it."""
    if whitespace == "flexible":
        gap = rule("ws", repeat(chars(charset.of(" \t\n\r")), 0, MAX_WHITESPACE))
        colon, comma = rule("colon", seq(gap, text(":"), gap)), seq(text(","), gap)
    else:
        space = " " if whitespace == "spaced" else ""
        gap, colon, comma = EMPTY, text(":" + space), text("," + space)
    return Punctuation(gap, colon, comma, Marks(QUOTE, colon, gap, seq(comma, QUOTE)))


def escape(value: str) -> str:
    """A string as `json.dumps(ensure_ascii=False)` writes it, without the quotes."""
    return json.encoder.encode_basestring(value)[1:-1]


@lru_cache(maxsize=256)
def spell_set(ranges: Ranges) -> Expr:
    """One character of a set, spelled as `escape` does."""
    special = charset.intersection(ranges, _MUST_ESCAPE)
    if not special:
        return chars(ranges)
    escapes = [escape(chr(point)) for low, high in special for point in range(low, high + 1)]
    by_prefix: dict[str, str] = {}
    for spelling in escapes:
        by_prefix[spelling[1:-1]] = by_prefix.get(spelling[1:-1], "") + spelling[-1]
    tails = [seq(text(prefix), chars(charset.of(last))) for prefix, last in by_prefix.items()]
    escaped = rule("escape", seq(text("\\"), alt(*tails)))
    return alt(chars(charset.intersection(ranges, _UNESCAPED)), escaped)


def spell(decoded: Expr) -> Expr:
    """The spellings of the strings that a grammar matches."""

    def spell_leaf(leaf: Expr) -> Expr:
        match leaf:
            case Chars():
                return spell_set(leaf.ranges)
            case Text():
                return text(escape(leaf.text))
            case Words():
                return nodes.words(map(escape, leaf.words))
        raise TypeError(leaf)

    return (trim if nodes.has_rules(decoded) else substitute)(decoded, spell_leaf)


def _any_spelling() -> Expr:
    def one_of(characters: str) -> Expr:
        return chars(charset.of(characters))

    digit, d = one_of("0123456789abcdefABCDEF"), one_of("dD")
    basic = alt(seq(one_of("0123456789abcefABCEF"), digit), seq(d, one_of("01234567")))
    pair = seq(d, one_of("89abAB"), digit, digit, text("\\u"), d, one_of("cdefCDEF"))
    by_code = seq(text("u"), alt(basic, pair), digit, digit)
    return rule("char", alt(chars(_UNESCAPED), seq(text("\\"), alt(one_of('"\\/bfnrt'), by_code))))


# One code point, in any valid spelling and in the one spelling that `escape` gives.
FREE_CHARACTER = _any_spelling()
CANONICAL_CHARACTER = rule("key-char", spell_set(charset.ANY))
