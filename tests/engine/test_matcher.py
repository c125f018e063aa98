import gc
import os
import pickle
import subprocess
import sys
import weakref

import interegular
import numpy as np
import pytest

import llamarail as lr
from llamarail._decode.sequence import apply_mask
from llamarail._engine.matcher import mask_of
from tests.support.walks import byte_vocabulary

END = 256


def matcher_after(constraint, text, vocab=None):
    matcher = constraint.matcher(vocab or byte_vocabulary())
    assert all(map(matcher.accept_token, text))
    return matcher


def test_rollback_fork_and_reset():
    matcher = matcher_after(lr.regex("ab(c|d)e?"), b"abc")
    fork = matcher.fork()
    assert not matcher.accept_token(ord("x"))
    assert matcher.accept_token(END) and matcher.is_finished
    assert matcher.allowed_tokens() == [END]
    matcher.rollback(2)
    assert matcher.allowed_tokens() == list(b"cd") and not matcher.accept_token(END)
    assert fork.allowed_tokens() == [ord("e"), END]
    fork.reset()
    assert fork.allowed_tokens() == [ord("a")]
    with pytest.raises(ValueError, match="roll back 3 of 2"):
        matcher.rollback(3)


def test_forced_bytes_stop_at_a_choice_or_a_possible_end():
    assert matcher_after(lr.choice(["café", "cafè"]), b"c").forced_bytes() == b"af\xc3"
    assert matcher_after(lr.regex("ab(cd)?"), b"").forced_bytes() == b"ab"


def test_precompute_fills_every_mask_or_raises():
    constraint = lr.regex("[a-c]{1,20}x")
    constraint.precompute(byte_vocabulary())
    matcher = matcher_after(constraint, b"abcabx")
    assert all(state in matcher._epoch.masks for state, _ in matcher._history)
    small = lr.Vocabulary(byte_vocabulary().pieces, [END], cache_bytes=2**20)
    with pytest.raises(lr.ConstraintError, match="bytes of cached masks"):
        lr.json_schema({"type": "array"}).precompute(small)


def test_long_counts_share_their_masks():
    matcher = matcher_after(lr.regex("a{0,1000000}"), b"")
    masks = {id(mask_of(matcher)) for _ in range(2000) if matcher.accept_token(ord("a"))}
    assert len(masks) == 1


@pytest.mark.parametrize("token", [-1, 257, 2**40])
def test_a_wrong_token_id_is_refused(token):
    with pytest.raises(ValueError, match="outside the vocabulary"):
        matcher_after(lr.regex("a"), b"").accept_token(token)


@pytest.mark.parametrize(
    ("bitmask", "row"),
    [
        (np.zeros((1, 9), np.int64), 0),
        (np.zeros((1, 8), np.int32), 0),
        (np.zeros(9, np.int32), 0),
        (np.zeros((1, 9), np.int32), 1),
        (np.broadcast_to(np.int32(0), (1, 9)), 0),
        ([[0] * 9], 0),
    ],
)
def test_a_wrong_bitmask_is_refused(bitmask, row):
    with pytest.raises((TypeError, ValueError)):
        matcher_after(lr.regex("a"), b"").fill_next_token_bitmask(bitmask, row)


@pytest.mark.parametrize("stride", [1, 3, -2])
def test_logits_are_masked_in_place_with_their_padding(stride):
    for pattern in ("[a-f_]?", "(?s).?"):
        matcher = matcher_after(lr.regex(pattern), b"")
        buffer = np.ones(300 * abs(stride), np.float32)
        apply_mask(mask_of(matcher), buffer[::stride], 257)
        assert np.flatnonzero(buffer[::stride] == 1).tolist() == matcher.allowed_tokens()
        assert np.isneginf(buffer).sum() == 300 - len(matcher.allowed_tokens())


@pytest.mark.parametrize(
    "scores",
    [
        np.ones(256, np.float32),
        np.ones(257),
        np.ones((1, 257), np.float32),
        np.broadcast_to(np.float32(0), 257),
    ],
)
def test_wrong_logits_are_refused(scores):
    with pytest.raises((TypeError, ValueError)):
        apply_mask(np.zeros(9, np.uint32), scores, 257)


@pytest.mark.parametrize(
    ("pieces", "ends"), [(["a", b""], [1]), ([b"a"], []), ([b"a"], [1]), ([b"a"], [-1])]
)
def test_a_wrong_vocabulary_is_refused(pieces, ends):
    with pytest.raises((TypeError, ValueError)):
        lr.Vocabulary(pieces, ends)


def test_vocabulary_keeps_long_pieces_and_every_end_token(llm):
    vocab = lr.Vocabulary.from_llama(llm)
    assert sum(len(piece) > 32 for piece in vocab.pieces) == 47
    assert llm.token_eos() in vocab.eos_ids and len(vocab.eos_ids) > 1
    text = "naïve 雨 🦊".encode()
    assert b"".join(vocab.pieces[token] for token in llm.tokenize(text, add_bos=False)) == text


def test_constraints_pickle():
    fsm = interegular.parse_pattern("1+").to_fsm()
    for constraint in (
        lr.regex("1"),
        lr.choice(["1", ""]),
        lr.from_fsm(fsm),
        lr.json_schema({"const": 1}),
    ):
        copy = pickle.loads(pickle.dumps(constraint))
        assert copy.parse("1") == constraint.parse("1") and not copy.matches("2")


def test_a_dropped_constraint_frees_its_index():
    recursive = {"type": "array", "items": {"$ref": "#"}}
    for build in (lambda: lr.regex("(xy){2,9}z"), lambda: lr.json_schema(recursive)):
        matcher = matcher_after(build(), b"")
        matcher.allowed_tokens()
        epoch = weakref.ref(matcher._epoch)
        del matcher
        gc.collect()
        assert epoch() is None


def test_parse_says_where_a_text_fails():
    with pytest.raises(
        lr.OutputError, match="character 2, expected '0' to '9' but found 'é'"
    ) as caught:
        lr.regex(r"é-\d").parse("é-é")
    assert caught.value.text == "é-é"
    assert not lr.regex("(?s).*").matches("\ud800")


def run_python(source, **environment):
    subprocess.run([sys.executable, "-c", source], check=True, env=os.environ | environment)


def test_importing_and_exporting_load_neither_numba_nor_llama_cpp():
    run_python(
        "import sys, llamarail as lr; lr.json_schema({'type': 'string'}).to_gbnf();"
        "assert not {'numba', 'llama_cpp'} & set(sys.modules)"
    )


MASKING = """
import llamarail as lr
from llamarail._engine.matcher import mask_of
matcher = lr.regex('.{0,2}').matcher(lr.Vocabulary([b'a'] * 32 + [b'abc', b''], [33]))
assert matcher.allowed_tokens() == [*range(32), 33]
assert lr.json_schema({}).matches('{"a": [1]}')
"""


def test_kernels_run_without_numba():
    run_python("import sys; sys.modules['numba'] = None" + MASKING)
