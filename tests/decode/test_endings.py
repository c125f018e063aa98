"""A refused token counts towards ending the value, if that is what it would have done."""

import numpy as np
import pytest

import llamarail as lr
from llamarail._backends.llama.prompter import prompter_for
from llamarail._decode.corrections import EndingsCorrection
from llamarail._decode.cursor import Cursor
from llamarail._engine.masks import tokens_in
from llamarail._engine.matcher import mask_of

LAST_NUMBER = lr.json_schema({"properties": {"n": {"type": "number"}}, "type": "object"})
LAST_STRING = lr.json_schema({"properties": {"s": {"type": "string"}}, "type": "object"})


@pytest.mark.parametrize(
    ("constraint", "written", "wanted", "expected"),
    [
        (LAST_NUMBER, b'{"n": 1', [b",", b"0"], b"}"),
        (LAST_NUMBER, b'{"n": 1', [b"\n", b"0"], b"}"),
        (LAST_NUMBER, b'{"n": 1', [b"0", b","], b"0"),
        (LAST_NUMBER, b'{"n": 1', [b"k", b"0"], b"0"),
        (LAST_NUMBER, b'{"n": ', [b",", b"0"], b"0"),
        (LAST_STRING, b'{"s": "a', [b'",', b" and"], b'"'),
        (LAST_STRING, b'{"s": "1', [b"\n", b"0"], b"0"),
        (lr.typed(int), b"36", [b" years", b"0"], b""),
        (lr.regex(r"\d{3}"), b"36", [b" years", b"0"], b"0"),
    ],
)
def test_the_likeliest_allowed_token(llm, constraint, written, wanted, expected):
    tokenizer = prompter_for(llm).tokenizer
    endings = EndingsCorrection(tokenizer, is_json=constraint._compiled.schema is not None)
    matcher = constraint.matcher(tokenizer.vocab)
    for token in tokenizer.spell_out(written):
        assert matcher.accept_token(token)
    logits = np.zeros(len(tokenizer.vocab), np.single)
    logits[[tokenizer.by_piece[piece] for piece in wanted]] = 20, 18
    before, allowed = logits.copy(), tokens_in(mask_of(matcher))
    best = allowed[endings.corrected(logits, mask_of(matcher), Cursor(written))[allowed].argmax()]
    assert tokenizer.vocab.pieces[best] == expected
    assert (logits == before).all()
