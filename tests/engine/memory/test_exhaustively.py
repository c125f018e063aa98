"""On finite languages, the mask after every prefix is what a list of all the valid texts says."""

import json
import random
from itertools import permutations, product

import pytest

import llamarail as lr
from llamarail._engine.closing import Closer
from llamarail._engine.masks import tokens_in
from tests.support.judge import first_error


def arrays(items, longest):
    return [list(row) for size in range(longest + 1) for row in product(items, repeat=size)]


def objects(keys, values):
    return [
        dict(zip(order, row, strict=True))
        for size in range(len(keys) + 1)
        for order in permutations(keys, size)
        for row in product(values, repeat=size)
    ]


def word(pattern):
    """A pattern, unlike an enum, is never listed, so only the memory can keep its values apart."""
    return {"type": "string", "pattern": f"^(?:{pattern})$"}


def unique(items, **keywords):
    return {"type": "array", "items": items, "uniqueItems": True, **keywords}


def record(names, value, **keywords):
    closed = {"additionalProperties": False}
    return {"type": "object", "properties": dict.fromkeys(names, value), **closed, **keywords}


ONE = {"const": 1}
FREE = {"additionalProperties": ONE, "propertyNames": word("a|b|x|xy")}
PAIRS = objects("ab", ["x"])
# Each has a schema, and values among which are all that satisfy it.
CASES = {
    "words": (unique(word('a|a"|é')), arrays(["a", 'a"', "é"], 4)),
    "bounded": (unique(word("a|ab|b"), minItems=2, maxItems=2), arrays(["a", "ab", "b"], 3)),
    "all needed": (unique(word("|a|aa"), minItems=3), arrays(["", "a", "aa"], 4)),
    "numbers": (
        unique({"anyOf": [{"enum": [1, 12, True]}, word("1")]}),
        arrays([1, 12, True, "1"], 4),
    ),
    "prefix": (
        unique(word("a|b|c"), prefixItems=[word("a|z")], minItems=2),
        arrays("abcz", 4),
    ),
    "either": (
        {"anyOf": [unique(word("a|b")), {"type": "array", "items": word("a"), "maxItems": 3}]},
        arrays("ab", 4),
    ),
    "nested": (unique(unique(word("a|b")), maxItems=3), arrays(arrays("ab", 2), 3)),
    "objects": (unique(record("ab", word("x"), required=["b"])), arrays(PAIRS, 3)),
    "map": ({"type": "object", **FREE}, objects(["a", "b", "x", "xy"], [1])),
    "counted map": (
        record("ab", ONE, required=["b"], minProperties=3, maxProperties=3) | FREE,
        objects(["a", "b", "x", "xy"], [1]),
    ),
    "optional keys": (record("abcd", ONE, required=["c"]), objects("abcd", [1])),
    "counted keys": (
        record("abcd", ONE, required=["d"], minProperties=2, maxProperties=3),
        objects("abcd", [1]),
    ),
    "one of": (
        record("abc", {"enum": [1, 2]}, oneOf=[{"required": ["a"]}, {"properties": {"b": ONE}}]),
        objects("abc", [1, 2]),
    ),
    "dependent": (record("abc", ONE, dependentRequired={"c": ["a"]}), objects("abc", [1])),
}


def build(name, **options):
    """The constraint, a vocabulary with tokens that span whole values, and the valid texts."""
    schema, values = CASES[name]
    texts = [json.dumps(value, ensure_ascii=False, separators=(",", ":")) for value in values]
    valid = {text.encode() for text in texts if first_error(schema, text) is None}
    rng, pieces = random.Random(0), {bytes([byte]) for byte in "".join(texts).encode()}
    for text in rng.choices(texts, k=150):
        start = rng.randrange(len(text))
        pieces.add(text.encode()[start : start + rng.randint(2, 12)])
    vocab = lr.Vocabulary([*sorted(pieces), b""], [len(pieces)], **options)
    return lr.json_schema(schema, whitespace="compact", key_order="any"), vocab, valid


@pytest.mark.parametrize("name", CASES)
def test_every_mask(name):
    constraint, vocab, valid = build(name)
    prefixes = {text[:length] for text in valid for length in range(len(text) + 1)}
    matcher, rng = constraint.matcher(vocab), random.Random(0)

    def check(text):
        expected = [
            token
            for token, piece in enumerate(vocab.pieces)
            if (text + piece in prefixes if piece else text in valid)
        ]
        assert matcher.allowed_tokens() == expected, text
        for token, piece in enumerate(vocab.pieces):
            if len(piece) > 1 and rng.random() > 0.05:
                continue
            assert matcher.accept_token(token) == (token in expected), (text, piece)
            if token in expected:
                if len(piece) == 1:
                    check(text + piece)
                matcher.rollback()

    check(b"")


@pytest.mark.parametrize("cache_bytes", [2**27, 1])
@pytest.mark.parametrize("name", ["all needed", "numbers", "either", "objects", "counted map"])
def test_closing_within_any_budget(name, cache_bytes):
    constraint, vocab, valid = build(name, cache_bytes=cache_bytes)
    rng, least = random.Random(0), Closer(constraint.matcher(vocab)).tokens_needed()
    for budget in [*range(least, least + 6), least + 60] * 2:
        closer, text = Closer(constraint.matcher(vocab)), b""
        for left in range(budget, 0, -1):
            token = rng.choice(tokens_in(closer.mask(left)).tolist())
            assert closer.fits(token, left) and closer.accept_token(token)
            text += vocab.pieces[token]
        assert text in valid


@pytest.mark.parametrize("seed", range(6))
def test_a_long_enum_is_used_up(seed):
    rng = random.Random(seed)
    words = sorted({"".join(rng.choices("abé", k=rng.randrange(4))) for _ in range(60)})
    constraint = lr.json_schema(unique({"enum": words}), whitespace="flexible")
    rng.shuffle(words)
    whole = "[" + "".join(f'{rng.choice(["", " ", chr(10) + "  "])}"{it}",' for it in words)
    whole = f"{whole[:-1]}]".encode()
    cuts = {whole[at : at + rng.randint(2, 9)] for at in rng.choices(range(len(whole)), k=150)}
    pieces = sorted({bytes([byte]) for byte in whole} | cuts | {b"  \n ", b",\n\n", b'  "a'})
    items = {f'"{it}"'.encode() for it in words}

    def can_go_on(text):
        *done, last = (it.lstrip() for it in text[1:].split(b","))
        done = [it.rstrip() for it in done]
        unused = items.difference(done)
        if len(unused) + len(done) != len(items):
            return False
        ended = last.removesuffix(b"]").rstrip()
        is_empty = last == b"]" and not done
        return is_empty or ended in unused or any(it.startswith(last) for it in unused)

    matcher = constraint.matcher(lr.Vocabulary([*pieces, b""], [len(pieces)]))
    for length in range(1, len(whole)):
        assert matcher.accept_token(pieces.index(whole[length - 1 : length]))
        expected = [it for it in pieces if can_go_on(whole[:length] + it)]
        assert [pieces[it] for it in matcher.allowed_tokens()] == expected, whole[:length]
