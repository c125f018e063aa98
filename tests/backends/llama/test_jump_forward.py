import random

import pytest
from llama_cpp import Llama

import llamarail as lr
from llamarail._backends.llama.tokenizer import LlamaTokenizer
from llamarail._decode.guide import forced_tokens
from tests.support.backends import explain

RECORD = lr.regex(
    r'\{"first_name": "[A-Za-z$ ]{1,9}", "year_of_birth": \d{4}, "城市😀": (true|false)\}'
)
SAMPLE = '{"first_name": "Ada", "year_of_birth": 1815, "城市😀": true}'


def jump(llm, constraint, written=()):
    tokenizer = LlamaTokenizer(llm)
    matcher = constraint.matcher(tokenizer.vocab)
    assert all(map(matcher.accept_token, written))
    text = bytearray(b"".join(tokenizer.vocab.pieces[token] for token in written))
    return [tokenizer.vocab.pieces[token] for token in forced_tokens(matcher, tokenizer, text)]


def test_the_tail_is_held_back_only_where_a_token_could_span_it(llm):
    assert jump(llm, lr.regex(r'\{"name": ".*"\}')) == [b'{"', b"name", b'":']
    assert jump(llm, lr.regex(r'\{"age": \d\}')) == [b'{"', b"age", b'":', b" "]
    assert jump(llm, lr.choice(["the order", "the orders"])) == [b"the"]
    assert jump(llm, lr.choice(["yes", "no"])) == []


def test_a_token_that_starts_inside_the_last_one_holds_it_back_too(llm):
    assert jump(llm, lr.regex(r"a query\d")) == [b"a", b" query"]
    assert jump(llm, lr.regex(r"a query(ou|\d)")) == [b"a"]  # "you" spans the end.


def assert_jumps_follow_the_tokenizer(llm):
    tokenizer = LlamaTokenizer(llm)
    expected = tokenizer.continuation(b"", SAMPLE.encode())
    matcher, text, jumped = RECORD.matcher(tokenizer.vocab), bytearray(), set()
    for place, token in enumerate(expected):
        forced = forced_tokens(matcher, tokenizer, text)
        assert forced == expected[place : place + len(forced)]
        jumped.update(range(place, place + len(forced)))
        assert matcher.accept_token(token)
        text += tokenizer.vocab.pieces[token]
    assert text.decode() == SAMPLE
    assert len(jumped) > len(expected) / 2


def test_jumps_follow_the_tokenizer(llm):
    assert_jumps_follow_the_tokenizer(llm)


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm", "phi-3", "qwen2", "gemma-4"])
def test_jumps_follow_other_tokenizers(shared, name):
    path = shared / "vocab" / f"ggml-vocab-{name}.gguf"
    assert_jumps_follow_the_tokenizer(Llama(str(path), vocab_only=True, verbose=False))


def test_jumps_are_allowed_after_any_spelling(llm, vocab):
    tokenizer, rng = LlamaTokenizer(llm), random.Random(0)
    for _ in range(20):
        matcher, text = RECORD.matcher(vocab), bytearray()
        while not matcher.is_accepting:
            assert all(map(matcher.fork().accept_token, forced_tokens(matcher, tokenizer, text)))
            token = rng.choice(matcher.allowed_tokens())
            matcher.accept_token(token)
            text += vocab.pieces[token]


def test_forced_tokens_share_a_batch_unless_switched_off(llm, batches):
    prompt = "Ada was born in 1815."
    on = lr.LlamaCpp(llm).complete(prompt, RECORD, describe=False)
    assert len(batches) < on.completion_tokens / 2
    batches.clear()
    off = lr.LlamaCpp(llm, jump_forward=False, drafts=False).complete(
        prompt, RECORD, describe=False
    )
    assert len(batches) == off.completion_tokens + 1


def test_a_wholly_forced_text_needs_no_evaluation(model, batches):
    assert model.generate("Hi", lr.choice(["only this, 世界"])) == "only this, 世界"
    assert batches == []


def test_the_trace_says_what_was_forced_and_overridden(model, vocab):
    steps = list(explain(model, "Tell me a story.", lr.regex(r"\d apples"), describe=False))
    digit, apples, end = steps
    assert (digit.forced, digit.allowed) == (False, 10)
    assert digit.overridden in vocab.pieces and not digit.overridden.isdigit()
    assert (apples.piece, apples.forced, apples.overridden) == (b" apples", True, None)
    assert (end.piece, end.allowed) == (b"", len(vocab.eos_ids))
    with pytest.raises(lr.TruncatedError):
        list(explain(model, "Hi", lr.regex(r"\d{3}"), max_tokens=2))
