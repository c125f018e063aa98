"""Whatever the logits want, a text ends validly within any budget from the stated minimum up."""

import os
import random

import numpy as np
import pytest

import llamarail as lr
from llamarail._engine.closing import Closer
from llamarail._engine.logits import apply_mask
from tests.support.corpus import read_cases
from tests.support.judge import first_error
from tests.support.walks import byte_vocabulary
from tests.support.zoo import ZOO

SAMPLE = int(os.environ.get("LLAMARAIL_SAMPLE", 25))


@pytest.fixture(scope="module")
def vocab(llm):
    return lr.Vocabulary.from_llama(llm)


def closed_text(constraint, vocab, budget, bias, rng):
    matcher, text = constraint.matcher(vocab), b""
    closer = Closer(matcher)
    for left in range(budget, 0, -1):
        scores = rng.random(len(vocab), np.float32) + bias
        apply_mask(closer.mask(left), scores, len(vocab))
        token = int(scores.argmax())
        assert closer.fits(token, left) and closer.accept_token(token)
        text += vocab.pieces[token]
        if matcher.is_finished:
            break
    assert matcher.is_accepting
    return text.decode()


def closed_texts(constraint, vocab):
    rng = np.random.default_rng(0)
    stops = [not piece or bool(set(piece) & set(b'"]}')) for piece in vocab.pieces]
    never_stop = np.where(stops, -9, 0).astype(np.float32)
    least = Closer(constraint.matcher(vocab)).tokens_needed()
    for budget in [*range(least, least + 4), least + 9, least + 25]:
        for bias in (np.float32(0), never_stop):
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
    assert Closer(matcher).mask(50) is matcher._mask()


def test_a_branch_that_is_out_of_reach_is_only_avoided():
    matcher = lr.regex("x|(?:(?:a{2000}b){2000}c){2000}|b{200000}").matcher(byte_vocabulary())
    closer = Closer(matcher)
    assert [closer.fits(byte, 100) for byte in b"xab"] == [True, False, False]
    matcher.accept_token(ord("a"))
    with pytest.raises(lr.ConstraintError, match="limit of 250,000 bytes"):
        closer.tokens_needed()


def test_a_long_minimum_beside_a_format():
    constraint = lr.json_schema({"type": "string", "format": "uri", "minLength": 1000})
    assert Closer(constraint.matcher(byte_vocabulary())).tokens_needed() == 1002
