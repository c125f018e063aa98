"""The public corpora. The counts may only rise."""

import json
import os
import random

import pytest

import llamarail as lr
from tests.support.corpus import REPORTED_FAULTS, read_cases
from tests.support.judge import first_error
from tests.support.walks import byte_vocabulary, random_walk, repetitive_walk

# Many of these schemas hold mistakes, which is not what is tested here.
pytestmark = pytest.mark.filterwarnings("ignore::llamarail.LlamarailWarning")

WALKED = int(os.environ.get("LLAMARAIL_SAMPLE", 72))


def passes(case, key_order):
    try:
        constraint = lr.json_schema(
            case["schema"], whitespace="flexible", extra_keys=True, key_order=key_order
        )
    except lr.ConstraintError:
        return False
    verdicts = [
        (constraint.matches(json.dumps(test["data"], ensure_ascii=False)), test["valid"])
        for test in case["tests"]
    ]
    assert (True, False) not in verdicts, f"{case['name']} accepts an invalid instance"
    return (False, True) not in verdicts


@pytest.mark.parametrize(("key_order", "least"), [("declared", 327), ("any", 333)])
def test_official_suite(shared, key_order, least):
    cases = read_cases(shared / "corpus" / "json-schema-suite.jsonl.gz")
    assert sum(passes(case, key_order) for case in cases) >= least


@pytest.mark.parametrize(("key_order", "half", "least"), [("declared", 0, 285), ("any", 1, 298)])
def test_maskbench_sample(shared, key_order, half, least):
    cases = read_cases(shared / "corpus" / "maskbench.jsonl.gz", 600)[half::2]
    assert sum(passes(case, key_order) for case in cases) >= least


def test_walks_through_corpus_schemas_are_valid(shared):
    rng, walked = random.Random(0), 0
    for case in read_cases(shared / "corpus" / "maskbench.jsonl.gz", 2 * WALKED):
        options = {"extra_keys": walked % 2 == 1, "key_order": "any" if walked % 3 else "declared"}
        try:
            constraint = lr.json_schema(case["schema"], **options)
        except lr.ConstraintError:
            continue
        texts = [random_walk(constraint, byte_vocabulary(), rng, length) for length in (30, 400)]
        for text in [*texts, repetitive_walk(constraint, rng)]:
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
