"""Whatever the logits want, a text ends validly within any budget from the stated minimum up."""

import json
import os
import random
from functools import cache

import numpy as np
import pytest

import llamarail as lr
from llamarail._decode.sequence import apply_mask
from llamarail._engine.closing import Closer
from llamarail._engine.matcher import mask_of
from tests.support.corpus import read_cases
from tests.support.judge import first_error
from tests.support.walks import byte_vocabulary
from tests.support.work import count_calls, held_bytes
from tests.support.zoo import ZOO

SAMPLE = int(os.environ.get("LLAMARAIL_SAMPLE", 25))


@pytest.fixture(scope="module")
def vocab(llm):
    return lr.Vocabulary.from_llama(llm)


def closed_text(constraint, vocab, budget, bias, rng):
    matcher, text = constraint.matcher(vocab), b""
    closer = Closer(matcher)
    noise = rng.random(2 * len(vocab), np.float32)
    for left in range(budget, 0, -1):
        scores = noise[rng.integers(len(vocab)) :][: len(vocab)] + bias
        apply_mask(closer.mask(left), scores, len(vocab))
        token = int(scores.argmax())
        assert closer.fits(token, left) and closer.accept_token(token)
        text += vocab.pieces[token]
        if matcher.is_finished:
            break
    assert matcher.is_accepting
    return text.decode()


@cache
def never_stop(vocab):
    stops = [not piece or bool(set(piece) & set(b'"]}')) for piece in vocab.pieces]
    return np.where(stops, -9, 0).astype(np.float32)


def closed_texts(constraint, vocab):
    rng = np.random.default_rng(0)
    least = Closer(constraint.matcher(vocab)).tokens_needed()
    for budget in [*range(least, least + 4), least + 9, least + 25]:
        for bias in (np.float32(0), never_stop(vocab)):
            yield closed_text(constraint, vocab, budget, bias, rng)


def check_minimum(constraint, vocab, llm):
    plan = Closer(constraint.matcher(vocab))._plan()
    shortest = b"".join(vocab.pieces[token] for token in plan)
    assert len(plan) <= 1.25 * len(llm.tokenize(shortest, add_bos=False)) + 2
    return len(plan)


def test_corpus_schemas(shared, vocab, llm):
    checked = 0
    for case in read_cases(shared / "corpus" / "maskbench.jsonl.gz", 2 * SAMPLE):
        try:
            constraint = lr.json_schema(case["schema"])
        except lr.ConstraintError:
            continue
        if check_minimum(constraint, vocab, llm) > 1000:  # Twelve such texts take minutes.
            continue
        for text in closed_texts(constraint, vocab):
            assert first_error(case["schema"], text) is None, (case["name"], text)
        if (checked := checked + 1) == SAMPLE:
            break
    assert checked == SAMPLE


@pytest.mark.parametrize("name", random.Random(0).sample(sorted(ZOO), min(SAMPLE, len(ZOO))))
def test_pydantic_zoo(name, vocab, llm):
    constraint = lr.typed(ZOO[name])
    check_minimum(constraint, vocab, llm)
    for text in closed_texts(constraint, vocab):
        constraint.parse(text)


@pytest.mark.parametrize(
    ("build", "shortest"),
    [
        (lambda: lr.regex("x{5,9}y|zzzzzzz"), "xxxxxy"),
        (lambda: lr.gbnf('root ::= "(" root ")" | a\na ::= root root | "bb"'), "bb"),
        (
            lambda: lr.json_schema({"type": "array", "items": {"type": "integer"}, "minItems": 2}),
            "[0, 0]",
        ),
        (
            lambda: lr.json_schema(
                {"properties": {"": False, " ": False}, "minProperties": 1, "type": "object"}
            ),
            '{"a": 0}',
        ),
    ],
)
def test_the_plan_is_a_shortest_text(build, shortest):
    singles = lr.Vocabulary([bytes([byte]) for byte in range(128)] + [b""], [128])
    assert Closer(build().matcher(singles)).tokens_needed() == len(shortest)


def test_a_roomy_budget_changes_no_mask(vocab):
    matcher = lr.json_schema({"type": "array", "items": {"type": "string"}}).matcher(vocab)
    assert Closer(matcher).mask(50) is mask_of(matcher)


def test_a_branch_that_is_out_of_reach_is_only_avoided():
    matcher = lr.regex("x|(?:(?:a{2000}b){2000}c){2000}|b{200000}").matcher(byte_vocabulary())
    closer = Closer(matcher)
    assert [closer.fits(byte, 100) for byte in b"xab"] == [True, False, False]
    assert closer.accept_token(ord("a"))
    with pytest.raises(lr.ConstraintError, match="limit of 250,000 bytes"):
        closer.tokens_needed()


def test_a_long_minimum_beside_a_format():
    constraint = lr.json_schema({"type": "string", "format": "uri", "minLength": 1000})
    assert Closer(constraint.matcher(byte_vocabulary())).tokens_needed() == 1002


def test_a_key_that_is_taken_is_avoided_in_every_item():
    taken = {"": False, " ": False}
    item = {"type": "object", "properties": taken, "minProperties": 1}
    schema = {"type": "array", "minItems": 3, "items": item}
    constraint = lr.json_schema(schema)
    for start, ending in [(b"", b'[{"a": 0}'), (b'[{"', b'a": 0}'), (b'[{" ', b' ": 0}')]:
        matcher = constraint.matcher(byte_vocabulary())
        assert all(map(matcher.accept_token, start))
        assert bytes(Closer(matcher)._plan()) == ending + b', {"a": 0}, {"a": 0}]'


def test_a_budget_must_leave_room_for_the_items_to_differ():
    schema = {"type": "array", "items": {"type": "string"}, "uniqueItems": True, "minItems": 3}
    closer, least = Closer(lr.json_schema(schema).matcher(byte_vocabulary())), len('["", " ", "a"]')
    assert [closer.fits(ord("["), budget) for budget in (least - 1, least)] == [False, True]
    assert not closer.mask(least - 1).any()


def fewest_tokens(text, pieces):
    counts = [0]
    for end in range(1, len(text) + 1):
        counts.append(1 + min(counts[end - len(p)] for p in pieces if text.endswith(p, 0, end)))
    return counts[-1]


@pytest.mark.parametrize("seed", range(10))
def test_a_long_plan_has_the_fewest_tokens(seed):
    rng = random.Random(seed)
    unit = "".join(rng.choices("ab", k=rng.randint(1, 50)))
    text = (unit * 9 + "b").encode() * 3
    starts = rng.choices(range(len(text)), k=30)
    pieces = sorted({b"a", b"b", *(text[at : at + rng.randint(2, 70)] for at in starts)})
    vocab = lr.Vocabulary([*pieces, b""], [len(pieces)])
    closer = Closer(lr.regex(f"(?:(?:{unit}){{9}}b){{3}}").matcher(vocab))
    for at in range(30):
        assert closer.tokens_needed() == fewest_tokens(text[at:], pieces)
        assert b"".join(pieces[token] for token in closer._plan()) == text[at:]
        assert closer.accept_token(pieces.index(text[at : at + 1]))


def rows(count):
    row = {"properties": {"name": {"type": "string"}}, "required": ["name"], "type": "object"}
    return {"type": "array", "minItems": count, "items": row}, [{"name": "Ada"}] * count


def nested_lists(depth):
    return {"type": "array", "items": {"$ref": "#"}}, "[" * 5 * depth + "]" * 5 * depth


def required_keys(count):
    value = {f"key {n}": n for n in range(count)}
    properties = {key: {"type": "integer"} for key in value}
    return {"type": "object", "properties": properties, "required": [*value]}, value


LONG = {
    "minItems": rows,
    "minItems and contains": lambda n: (
        {"type": "array", "minItems": n, "items": {"type": "integer"}, "contains": {"const": 7}},
        [12] * (n // 2) + [7] * (n // 2),
    ),
    "minLength": lambda n: ({"type": "string", "minLength": 9 * n}, json.dumps("Ada wrote" * n)),
    "minLength and pattern": lambda n: (
        {"type": "string", "minLength": 4 * n, "pattern": "^(é|ü[äö])+$"},
        '"' + "üäéé" * n + '"',
    ),
    "const": lambda n: ({"const": "Ada wrote" * n}, json.dumps("Ada wrote" * n)),
    "nesting": nested_lists,
    "required keys": required_keys,
}


def follow(name, size, cache_bytes=2**27):
    """Write a long text under a budget that never binds, but is too small to count in bytes."""
    schema, value = LONG[name](size)
    text = value if isinstance(value, str) else json.dumps(value)
    pieces = [*byte_vocabulary().pieces, b"    ", b"]]", b'"}, {"', b", 0"]
    vocab = lr.Vocabulary(pieces, [256], cache_bytes=cache_bytes)
    matcher = lr.json_schema(schema).matcher(vocab)
    closer = Closer(matcher)
    for token in text.encode():
        budget = closer.tokens_needed() + 30
        assert closer.fits(token, budget) and closer.mask(budget).any()
        assert closer.accept_token(token)
    assert matcher.is_accepting
    return matcher


def planned_bytes(matcher):
    """Python's own count of the memory that a text's plans hold."""
    planner = matcher._epoch._planner
    return held_bytes([planner._by_set, planner._by_item, planner._spelled])


@pytest.fixture(scope="module")
def loaded_kernels():
    follow("minLength", 100)  # Long enough to make the tables grow.


@pytest.mark.usefixtures("loaded_kernels")
@pytest.mark.parametrize("name", LONG)
def test_work_and_memory_are_linear_in_the_text_and_the_cache_knows_what_plans_take(name):
    follow(name, 2)  # What is done only once must not be counted.
    matchers = []
    small, large = (count_calls(lambda n=n: matchers.append(follow(name, n))) for n in (24, 96))
    assert large < 4.6 * small
    assert planned_bytes(matchers[1]) < 4.6 * planned_bytes(matchers[0])
    assert all(planned_bytes(it) < it._epoch._planner._reported_bytes for it in matchers)


def test_plans_count_against_the_cap():
    cap = 2**21
    assert held_bytes(follow("minItems", 300)._epoch._planner) > 2 * cap
    assert held_bytes(follow("minItems", 300, cap)._epoch) < 1.2 * cap


@pytest.mark.parametrize("seed", range(10))
def test_the_budget_holds_while_the_cache_is_dropped_at_every_step(seed):
    rng = random.Random(seed)
    pieces = [*byte_vocabulary().pieces, b'"}, {"', b'": "', b"name", b'a"']
    vocab = lr.Vocabulary(pieces, [256], cache_bytes=1)
    schema = rows(3)[0]
    matcher, text = lr.json_schema(schema).matcher(vocab), b""
    closer = Closer(matcher)
    for left in range(closer.tokens_needed() + seed, 0, -1):
        token = rng.choice([t for t in matcher.allowed_tokens() if closer.fits(t, left)])
        assert matcher.accept_token(token)
        matcher.rollback()
        assert closer.accept_token(token)
        text += pieces[token]
    assert first_error(schema, text.decode()) is None


def test_a_draft_that_is_rolled_back_across_a_dropped_cache_is_forgotten():
    vocab = lr.Vocabulary(byte_vocabulary().pieces, [256], cache_bytes=1)
    matcher = lr.json_schema({"type": "object", "minProperties": 2}).matcher(vocab)
    closer = Closer(matcher)
    assert all(map(closer.accept_token, b'{"'))
    assert all(map(matcher.accept_token, b"draft"))
    matcher.rollback(len("draft"))
    assert closer.accept_token(ord('"'))
    assert closer.tokens_needed() == len(': 0, " ": 0}')  # The empty key has been used.


def test_a_finished_text_takes_only_end_tokens():
    vocab = lr.Vocabulary([b"a", b""], [1], cache_bytes=1)
    closer = Closer(matcher := lr.regex("a+").matcher(vocab))
    assert closer.accept_token(0) and closer.accept_token(1)
    for each in (closer, Closer(matcher)):
        assert [each.fits(token, 9) for token in (-1, 0, 1, 2)] == [False, False, True, False]
        assert each.tokens_needed() == 0 and not each.accept_token(0)
