"""The public corpora. The counts may only rise."""

import json
import os
import random

import pytest

import llamarail as lr
from tests.support.corpus import REPORTED_FAULTS, read_cases
from tests.support.judge import first_error
from tests.support.walks import byte_vocabulary, random_walk

WALKED = int(os.environ.get("LLAMARAIL_SAMPLE", 150))


def passes(case):
    try:
        constraint = lr.json_schema(case["schema"], whitespace="flexible", extra_keys=True)
    except lr.ConstraintError:
        return False
    verdicts = [
        (constraint.matches(json.dumps(test["data"], ensure_ascii=False)), test["valid"])
        for test in case["tests"]
    ]
    assert (True, False) not in verdicts, f"{case['name']} accepts an invalid instance"
    return (False, True) not in verdicts


def test_official_suite(shared):
    assert sum(map(passes, read_cases(shared / "corpus" / "json-schema-suite.jsonl.gz"))) >= 311


def test_maskbench_sample(shared):
    assert sum(map(passes, read_cases(shared / "corpus" / "maskbench.jsonl.gz", 600))) >= 569


def test_walks_through_corpus_schemas_are_valid(shared):
    rng, walked = random.Random(0), 0
    for case in read_cases(shared / "corpus" / "maskbench.jsonl.gz", 2 * WALKED):
        try:
            constraint = lr.json_schema(case["schema"], extra_keys=walked % 2 == 1)
        except lr.ConstraintError:
            continue
        for length in (30, 150, 400):
            text = random_walk(constraint, byte_vocabulary(), rng, length)
            assert first_error(case["schema"], text) is None, (case["name"], text)
        if (walked := walked + 1) == WALKED:
            break
    assert walked == WALKED


@pytest.mark.parametrize("case", read_cases(REPORTED_FAULTS), ids=lambda case: case["id"])
def test_reported_faults(case):
    constraint = getattr(lr, case["kind"])(case["constraint"])
    for text in case["accept"] + case["reject"]:
        matcher = constraint.matcher(byte_vocabulary())
        tokens = [*text.encode(), 256]
        allowed = all(
            token in matcher.allowed_tokens() and matcher.accept_token(token) for token in tokens
        )
        assert allowed == constraint.matches(text) == (text in case["accept"]), text
