"""What a matcher remembers survives all that can be done to it."""

import json
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

import llamarail as lr
from tests.support.judge import first_error, repeated_keys
from tests.support.walks import byte_vocabulary, repetitive_walk

QUOTE = ord('"')
TAGS = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
RECORD = {
    "type": "object",
    "properties": {"tags": TAGS, "n": {"type": "integer"}, "map": {"minProperties": 2}},
    "required": ["tags"],
}


def after(constraint, text, vocab=None):
    matcher = constraint.matcher(vocab or byte_vocabulary())
    assert all(map(matcher.accept_token, text.encode())), text
    return matcher


@pytest.mark.parametrize(
    ("schema", "start", "last"),
    [
        (TAGS, '["a", "b", "a', '"'),
        (TAGS, r'["a", "\u0061', '"'),
        (TAGS, r'["\ud83e\udd8a", "🦊', '"'),
        ({"uniqueItems": True}, "[1, 1.0", "]"),
        ({"uniqueItems": True}, "[10, 1e1", ","),
        ({"uniqueItems": True}, '[{"a": 1, "b": [2]}, {"b": [2], "a": 1', "}"),
        ({"uniqueItems": True}, "[true, 1, ", "t"),
        ({"type": "object"}, '{"a": {"a": 1}, "a', '"'),
        ({"type": "object", "minProperties": 2}, '{"a": 1', "}"),
    ],
)
def test_a_repeat_is_refused_however_it_is_spelled(schema, start, last):
    matcher = after(lr.json_schema(schema), start)
    assert ord(last) not in matcher.allowed_tokens() and not matcher.accept_token(ord(last))


def test_rollback_forgets_and_a_fork_remembers_for_itself():
    matcher = after(lr.json_schema(TAGS), '["a", "')
    fork = matcher.fork()
    assert all(map(fork.accept_token, b'b", "b')) and QUOTE not in fork.allowed_tokens()
    assert matcher.accept_token(ord("b")) and QUOTE in matcher.allowed_tokens()
    fork.rollback(len('a", "b", "b'))
    assert fork.accept_token(ord("a")) and QUOTE in fork.allowed_tokens()


def test_a_rollback_past_the_history_replays_the_memory():
    matcher = after(lr.json_schema(TAGS), '["a", "a' + "x" * 3000)
    matcher.rollback(3000)
    assert QUOTE not in matcher.allowed_tokens()


@pytest.mark.parametrize("cache_bytes", [2**27, 1])
def test_threads_share_a_constraint_while_the_cache_drops_it(cache_bytes):
    constraint = lr.json_schema(RECORD, key_order="any", extra_keys=True)
    texts = [repetitive_walk(constraint, random.Random(seed)).encode() for seed in range(8)]
    assert not any(first_error(RECORD, text) or repeated_keys(text) for text in texts)

    def masks(vocab, text):
        matcher = constraint.matcher(vocab)
        return [(matcher.allowed_tokens(), matcher.accept_token(byte)) for byte in text]

    vocab = lr.Vocabulary(byte_vocabulary().pieces, [256], cache_bytes=cache_bytes)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(masks, [vocab] * len(texts), texts))
    assert found == [masks(byte_vocabulary(), text) for text in texts]


def test_hundreds_of_keys_come_in_any_order_and_each_once():
    names = [f"k{number}" for number in range(300)]
    schema = {"properties": {name: {"const": 1} for name in names}, "required": names[::2]}
    constraint = pickle.loads(pickle.dumps(lr.json_schema(schema, key_order="any")))
    random.Random(0).shuffle(names)
    text = json.dumps(dict.fromkeys(names, 1))
    assert after(constraint, text[:-1]).allowed_tokens() == [ord("}")]
    assert not constraint.matches(text.replace('"k0"', '"k1"'))
    assert not constraint.matches(json.dumps({name: 1 for name in names if name != "k0"}))


class Post(BaseModel):
    tags: set[str] = Field(min_length=2)
    votes: Annotated[dict[int, int], Field(min_length=2)]


def test_pydantic_counts_distinct_items_and_keys():
    post = lr.typed(Post, key_order="any")
    assert post.parse('{"votes": {"1": 0, "2": 0}, "tags": ["a", "b"]}').tags == {"a", "b"}
    assert not post.matches('{"tags": ["a", "a"], "votes": {"1": 0, "2": 0}}')
    assert not post.matches('{"tags": ["a", "b"], "votes": {"0": 0, "-0": 0}}')


def test_a_set_repeats_nothing_in_the_masks_but_still_reads_a_servers_repeat():
    tags = lr.typed(set[str])
    assert not tags.matches('["a", "a"]') and tags.parse('["a", "a"]') == {"a"}


def test_two_first_keys_that_share_a_state_do_not_share_a_mask():
    vocab = lr.Vocabulary([*byte_vocabulary().pieces, b'": 1, "a"'], [256])
    matcher = after(lr.json_schema({"type": "object"}), '{"a', vocab)
    assert 257 not in matcher.allowed_tokens()
    assert matcher.accept_token(ord("b")) and 257 in matcher.allowed_tokens()
