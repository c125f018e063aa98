"""A refused line break counts for what would have come after it."""

import numpy as np
import pytest

import llamarail as lr
from llamarail._backends.llama.prompter import prompter_for
from llamarail._decode.corrections import LayoutCorrection
from llamarail._decode.cursor import Cursor
from llamarail._engine.masks import tokens_in
from llamarail._engine.matcher import mask_of

SCHEMA = {"type": "object", "properties": {"a": {"type": "array"}, "b": {"type": "string"}}}


@pytest.mark.parametrize(
    ("whitespace", "written", "wanted", "expected"),
    [
        ("spaced", b"{", [b"\n", b"}", b'"'], b'"'),
        ("compact", b'{"a":[', [b"\n", b"]", b"1"], b"1"),
        ("spaced", b'{"a": [true', [b"\n", b",", b"]"], b"]"),
        ("spaced", b'{"a": ["["', [b"\n", b",", b"]"], b"]"),
        ("spaced", b"{", [b"}", b"\n", b'"'], b"}"),
        ("spaced", b'{"b": "{', [b"\n", b"}", b"x"], b"}"),
        ("flexible", b"{", [b"\n", b"}", b'"'], b"\n"),
    ],
)
def test_the_likeliest_allowed_token(llm, whitespace, written, wanted, expected):
    tokenizer = prompter_for(llm).tokenizer
    layout = LayoutCorrection(tokenizer)
    matcher = lr.json_schema(SCHEMA, whitespace=whitespace).matcher(tokenizer.vocab)
    for token in tokenizer.spell_out(written):
        assert matcher.accept_token(token)
    logits = np.zeros(len(tokenizer.vocab), np.single)
    logits[[tokenizer.by_piece[piece] for piece in wanted]] = 30, 20, 18
    before, allowed = logits.copy(), tokens_in(mask_of(matcher))
    best = allowed[layout.corrected(logits, mask_of(matcher), Cursor(written))[allowed].argmax()]
    assert tokenizer.vocab.pieces[best] == expected
    assert (logits == before).all()
