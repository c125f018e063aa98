"""Every mask equals a check of each token, byte by byte."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import product

import numpy as np
import pytest
import regex

import llamarail as lr
from tests.support.generators import random_pattern
from tests.support.walks import byte_vocabulary

TREE = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "note": {"type": "string", "minLength": 2, "maxLength": 400},
        "tag": {"type": "string", "pattern": "^[^\n]+$", "maxLength": 9},
        "find": {"type": "string", "pattern": "x(?!y)"},
        "kids": {"type": "array", "items": {"$ref": "#"}, "maxItems": 300},
    },
    "required": ["name"],
}
TREE_TEXT = (
    '{"name": "añ\\n🦊", "note": "to be", "tag": "one two", "find": "axe",'
    ' "kids": [{"name": "", "names": 1.5}], "na": [null]}'
)
CASES = [
    (lambda: lr.json_schema(TREE, whitespace="flexible", extra_keys=True), TREE_TEXT),
    (lambda: lr.regex(r".{0,7}"), "a 雨 b"),
    (lambda: lr.regex(r".{2,5}ing"), "a thing"),
    (lambda: lr.regex(r"[^\n]{0,3}|.{6}"), "abc de"),
    (lambda: lr.regex(r"\w+( \w+){0,2}\.[\s\S]*"), "où est là.\nx"),
    (lambda: lr.regex(r"[A-Za-z_]{2,19}(-[a-z]+| [A-Za-z]+)"), "some_long_name Here"),
    (lambda: lr.lark('start: ("IF" | N "=")+\nN: /[A-Za-z]+/\n%ignore " "'), "IF it= IFs="),
    (lambda: lr.gbnf('root ::= c{0,2} | c c c c\nc ::= [^"]'), "a bc"),
]


@lru_cache(maxsize=1)
def in_order(vocab):
    """The vocabulary's bytes as tokens, and its pieces, each with what it shares with the last."""
    written = set(b"".join(vocab.pieces))
    singles = lr.Vocabulary([*(bytes([it]) * (it in written) for it in range(256)), b""], [256])
    rows, last = [], b""
    for piece, token in sorted((it, token) for token, it in enumerate(vocab.pieces) if it):
        while not piece.startswith(last):
            last = last[:-1]
        rows.append((token, piece, len(last)))
        last = piece
    return singles, rows


def naive_allowed(constraint, vocab, text):
    """Feeds each token to a matcher of single bytes, which takes no shortcut."""
    singles, rows = in_order(vocab)
    matcher = constraint.matcher(singles)
    assert all(map(matcher.accept_token, text))
    allowed, read = list(vocab.eos_ids) * matcher.is_accepting, 0
    for token, piece, shared in rows:
        if shared > read:  # It has the byte at which the last piece was refused.
            continue
        matcher.rollback(read - shared)
        read = shared
        while read < len(piece) and matcher.accept_token(piece[read]):
            read += 1
        if read == len(piece):
            allowed.append(token)
    return sorted(allowed)


def check_along(constraint, vocab, text, positions):
    single = {piece[0]: token for token, piece in enumerate(vocab.pieces) if len(piece) == 1}
    matcher = constraint.matcher(vocab)
    for position in range(len(text) + 1):
        if position in positions:
            assert matcher.allowed_tokens() == naive_allowed(constraint, vocab, text[:position])
        if position < len(text):
            assert matcher.accept_token(single[text[position]])


def check_cases(vocab, per_case):
    rng = random.Random(len(vocab))
    for build, text in CASES:
        positions = range(len(text.encode()) + 1)
        count = per_case * (6 if text is TREE_TEXT else 1)
        check_along(
            build(), vocab, text.encode(), rng.sample(positions, min(count, len(positions)))
        )


def made_up_vocabulary(**options):
    rng = random.Random(0)
    source = (TREE_TEXT + ' thing\u2028\x7f雨 où a.\n"}').encode()
    starts = rng.choices(range(len(source)), k=500)
    pieces = [source[start : start + rng.randint(2, 9)] for start in starts]
    pieces += [b"a" * 40, b"\xe0\x80", b"\xed\xa0", b"a\xf4\x8f", b"\xf0", b"", b"end", b""]
    pieces += byte_vocabulary().pieces
    return lr.Vocabulary(pieces, [506, 507], **options)


def test_made_up_vocabulary_at_every_position():
    check_cases(made_up_vocabulary(), per_case=100)


def test_smollm2(model_path):
    check_cases(lr.Vocabulary.from_gguf(model_path), per_case=2)


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm", "phi-3", "qwen2", "gemma-4"])
def test_shared_vocabularies(shared, name):
    check_cases(lr.Vocabulary.from_gguf(shared / "vocab" / f"ggml-vocab-{name}.gguf"), per_case=1)


def test_random_patterns_against_partial_matching():
    rng = random.Random(0)
    words = sorted({"".join(rng.choices('ab1 \n"', k=rng.randint(1, 4))) for _ in range(150)})
    vocab = lr.Vocabulary([*byte_vocabulary().pieces, *map(str.encode, words)], [256])
    for _ in range(100):
        pattern = random_pattern(rng, look_around=False).replace("?x:", "?:")
        pattern = regex.sub(r"(?<=[*+}])\?", "", pattern)  # Lazy repeats confuse partial matching.
        judge, matcher, text = regex.compile(pattern), lr.regex(pattern).matcher(vocab), ""
        for _ in range(4):
            allowed = [token for token in matcher.allowed_tokens() if token > 256]
            expected = [word for word in words if judge.fullmatch(text + word, partial=True)]
            assert [words[token - 257] for token in allowed] == expected, (pattern, text)
            if allowed:
                token = rng.choice(allowed)
                assert matcher.accept_token(token)
                text += words[token - 257]


@pytest.mark.parametrize("pattern", ["a{150,400}b", "(a{50}){3,9}", ".{120,400}"])
def test_far_bounds_come_into_view_exactly(pattern):
    vocab = made_up_vocabulary()
    check_along(lr.regex(pattern), vocab, b"a" * 400, {*range(75, 155, 3), *range(355, 401, 2)})


def allowed_pieces(pattern, pieces, *path):
    names = [*pieces, "eos"]
    matcher = lr.regex(pattern).matcher(
        lr.Vocabulary([*map(str.encode, pieces), b""], [len(pieces)])
    )
    assert all(matcher.accept_token(pieces.index(piece)) for piece in path)
    return {names[token] for token in matcher.allowed_tokens()}


def test_textbook_integer_index():
    case = "-?[0-9]+", ["-", "0", "7", "42", "-4", "4-", "abc"]
    assert allowed_pieces(*case) == {"-", "0", "7", "42", "-4"}
    assert allowed_pieces(*case, "-") == {"0", "7", "42"}
    assert allowed_pieces(*case, "7") == {"0", "7", "42", "eos"}


def test_textbook_decimal_index():
    case = r"([0-9]*)?\.?[0-9]*", ["A", ".", "42", ".2", "1"]
    assert allowed_pieces(*case) == allowed_pieces(*case, "1") == {".", "42", ".2", "1", "eos"}
    assert allowed_pieces(*case, ".2") == {"42", "1", "eos"}


def test_bytes_that_no_token_holds_are_trimmed():
    assert allowed_pieces("ax|bb", ["a", "b"]) == {"b"}
    with pytest.raises(lr.ConstraintError, match="no token holds"):
        allowed_pieces("ax", ["a", "b"])
    with pytest.raises(lr.ConstraintError, match="no token of this vocabulary"):
        allowed_pieces("ab", ["a", "bc"], "a")


@pytest.mark.parametrize("cache_bytes", [2**27, 450_000, 1])
def test_eight_threads_get_the_masks_of_one(cache_bytes):
    def masks(constraint, vocab, seed):
        rng, matcher = random.Random(seed), constraint.matcher(vocab)
        rows = np.zeros((150, -(-len(vocab) // 32)), np.int32)
        for row in range(len(rows)):
            matcher.fill_next_token_bitmask(rows, row)
            assert matcher.accept_token(rng.choice(matcher.allowed_tokens()))
            if row % 10 == 9:
                matcher.rollback(rng.randrange(10))
        return rows.tobytes()

    constraint, roomy = CASES[0][0](), made_up_vocabulary()
    capped = made_up_vocabulary(cache_bytes=cache_bytes)
    first = constraint.matcher(capped)._epoch
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda seed: masks(constraint, capped, seed), range(8)))
    assert found == [masks(constraint, roomy, seed) for seed in range(8)]
    assert first.is_retired == (cache_bytes < 2**27)


@pytest.mark.parametrize(
    "pattern", ["[ab]{2,9}c", "[ab]{0,6}[bc]{0,6}", "(?:[ab]{1,4}c?)+", "[ab]{5,}"]
)
def test_the_rounds_of_a_run_agree_with_re(pattern):
    words = ["".join(word) for size in (1, 2, 5) for word in product("abc", repeat=size)]
    vocab = lr.Vocabulary([*map(str.encode, words), b""], [len(words)])
    matcher, judge = lr.regex(pattern).matcher(vocab), regex.compile(pattern)
    for length in range(13):
        fitting = [
            token
            for token, word in enumerate(words)
            if judge.fullmatch("a" * length + word, partial=True)
        ]
        assert [token for token in matcher.allowed_tokens() if token < len(words)] == fitting
        if not matcher.accept_token(0):
            break
