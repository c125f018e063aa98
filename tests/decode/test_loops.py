"""Which repetition is a loop."""

import json
import random

import pytest

import llamarail as lr
from llamarail._decode.loops import LoopDetector

STRINGS = {"type": "array", "items": {"type": "string"}}
REPEATED = json.dumps(["again"] * 300)[:-1]


def length_at_loop(text, constraint, prompt=""):
    detector, data = LoopDetector(constraint.matcher, prompt), text.encode()
    return next((end for end in range(len(data)) if detector.finds_loop(data[:end])), None)


def test_a_repeated_item_is_a_loop():
    assert 400 <= length_at_loop(REPEATED, lr.json_schema(STRINGS)) < 500


def test_repetition_is_no_loop_until_the_constraint_has_had_its_fill():
    needed = len(json.dumps(["again"] * 100))
    assert length_at_loop(REPEATED, lr.json_schema(STRINGS | {"minItems": 100})) > needed
    assert length_at_loop("ab" * 999, lr.regex("(ab){1000}")) is None


def test_copying_a_repetitive_prompt_is_no_loop():
    assert length_at_loop('"' + "-=" * 500, lr.typed(str), prompt="-=" * 500) is None


@pytest.mark.parametrize("seed", range(5))
def test_few_words_in_a_random_order_are_no_loop(seed):
    words = random.Random(seed).choices(["yes", "no"], k=500)
    assert length_at_loop(json.dumps(words), lr.json_schema(STRINGS)) is None
