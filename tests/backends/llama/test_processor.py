import re

import numpy as np
import pytest
from llama_cpp import LogitsProcessorList
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

import llamarail as lr

PHONE = r"\(\d{3}\) \d{3}-\d{4}"
PROMPT = "Tell me a story."
CHAT = [{"role": "user", "content": PROMPT}]


def write(llm, processor, prompt=PROMPT, **options):
    options = {"max_tokens": 30, "seed": 0, **options}
    return llm.create_completion(prompt, logits_processor=processor, **options)["choices"][0][
        "text"
    ]


def unmasked(processor, tokens, size):
    """One step on logits laid out as llama.cpp's are, 12 bytes apart."""
    records = np.full((size, 3), 7, np.float32)
    scores = records[:, 1]
    assert processor(np.array(tokens, np.intc), scores) is scores
    assert (records[:, [0, 2]] == 7).all()
    return set(np.flatnonzero(scores > -np.inf).tolist())


def test_it_serves_every_kind_of_call_in_turn(llm):
    processor = lr.regex(PHONE).logits_processor(llm)
    options = {"logits_processor": processor, "max_tokens": 30}
    streamed = llm.create_completion(PROMPT, stream=True, **options)
    chat_streamed = llm.create_chat_completion(CHAT, stream=True, **options)
    texts = [
        write(llm, processor),
        write(llm, processor),
        "".join(chunk["choices"][0]["text"] for chunk in streamed),
        llm.create_chat_completion(CHAT, **options)["choices"][0]["message"]["content"],
        "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chat_streamed),
    ]
    processor.raise_if_failed()
    assert all(re.fullmatch(PHONE, text) for text in texts), texts


def test_it_works_after_an_abandoned_stream(llm):
    processor = lr.regex(PHONE).logits_processor(llm)
    stream = llm.create_completion(PROMPT, logits_processor=processor, stream=True)
    next(stream), next(stream)
    assert re.fullmatch(PHONE, write(llm, processor))


def test_it_restarts_unless_the_input_grows_by_one_allowed_token(llm, vocab):
    a, b, c = (vocab.pieces.index(piece) for piece in (b"1", b"2", b"3"))
    end = vocab.eos_ids[0]
    processor = lr.regex("12").logits_processor(llm)
    for second_input, expected in [
        ([50, 60, a], {b}),
        ([50, 60], {a}),
        ([50, 60, c], {a}),
        ([51, 60, a], {a}),
        ([50, 60, a, b], {a}),
        ([a], {a}),
    ]:
        assert unmasked(processor, [50, 60], len(vocab)) == {a}
        assert unmasked(processor, second_input, len(vocab)) == expected
    steps = [unmasked(processor, [a, b, end][:n], len(vocab)) for n in range(4)]
    assert steps == [{a}, {b}, set(vocab.eos_ids), {a}]


def test_reset_covers_a_prompt_that_continues_a_cut_text(llm):
    processor = lr.regex(PHONE).logits_processor(llm)
    prompt = llm.tokenize(b"Phone:\n")
    cut = write(llm, processor, prompt, max_tokens=3)
    processor.reset()
    assert re.fullmatch(PHONE, write(llm, processor, prompt + llm.tokenize(cut.encode())))


@pytest.mark.parametrize("digit", "37")
def test_logit_bias_applies_and_the_mask_holds(llm, vocab, digit):
    processor = lr.regex(r"\d{4}").logits_processor(llm)
    bias = {vocab.pieces.index(digit.encode()): 50, vocab.pieces.index(b"a"): 100}
    assert write(llm, processor, logit_bias=bias) == digit * 4
    assert re.fullmatch(r"\d{4}", write(llm, processor, logit_bias={}))
    assert len(processor) == 1


def test_other_processors_run_first(llm, vocab):
    def prefer_five(input_ids, scores):
        assert np.isfinite(scores).all()
        changed = np.zeros_like(scores)
        changed[[vocab.pieces.index(b"5"), vocab.pieces.index(b"a")]] = 50, 100
        return changed

    digits = lr.regex(r"\d{3}")
    assert write(llm, digits.logits_processor(llm, before=[prefer_five])) == "555"
    assert write(llm, LogitsProcessorList([prefer_five, digits.logits_processor(llm)])) == "555"


def test_it_never_allows_a_token_that_would_be_dropped(llm, vocab):
    dropped = {t for t in range(len(vocab)) if not llm.detokenize([t])} - set(vocab.eos_ids)
    allowed = unmasked(lr.regex(r"(?s).*").logits_processor(llm), [1], len(vocab))
    assert any(len(vocab.pieces[token]) > 32 for token in dropped)
    assert len(allowed) > 48_000
    assert not allowed & dropped


def test_a_draft_model_is_refused_by_name(llm, monkeypatch):
    earlier = lr.regex("a").logits_processor(llm)
    monkeypatch.setattr(llm, "draft_model", LlamaPromptLookupDecoding())
    with pytest.raises(lr.BackendError, match="draft_model"):
        lr.regex("a").logits_processor(llm)
    assert write(llm, earlier) == ""
    with pytest.raises(lr.BackendError, match="draft_model"):
        earlier.raise_if_failed()


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_error_ends_the_generation_and_is_raised_later(llm, error):
    calls = []

    def fail_once(input_ids, scores):
        calls.append(None)
        if len(calls) == 3:
            raise error
        return scores

    processor = lr.regex(r"\d{8}").logits_processor(llm, before=[fail_once])
    assert re.fullmatch(r"\d{2}", write(llm, processor))
    with pytest.raises(error):
        processor.raise_if_failed()
    assert re.fullmatch(r"\d{8}", write(llm, processor))
    processor.raise_if_failed()


def test_a_faulty_bias_or_processor_never_leaves_sampling_unmasked(llm, vocab):
    seven = lr.regex("7")
    for before, bias, error in [
        ([], {vocab.pieces.index(b"7"): -np.inf}, lr.BackendError),
        ([], {10**9: 1}, IndexError),
        ([lambda ids, scores: None], None, TypeError),
        ([lambda ids, scores: scores * np.nan], None, lr.BackendError),
    ]:
        processor = seven.logits_processor(llm, before=before)
        assert write(llm, processor, logit_bias=bias) == ""
        with pytest.raises(error):
            processor.raise_if_failed()


def test_streamed_characters_survive_being_split_between_tokens(llm):
    pattern = "[一-鿿]{3}[😀-🙏]{2}"
    processor = lr.regex(pattern).logits_processor(llm)
    chunks = llm.create_completion(PROMPT, logits_processor=processor, stream=True, max_tokens=30)
    assert re.fullmatch(pattern, "".join(chunk["choices"][0]["text"] for chunk in chunks))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"on_limit": "stop"}, ValueError),
        ({"max_tokens": 0}, ValueError),
        ({"before": [1]}, TypeError),
    ],
)
def test_wrong_options_are_named(llm, options, error):
    with pytest.raises(error, match=next(iter(options))):
        lr.regex("a").logits_processor(llm, **options)


def test_a_processor_that_llama_cpp_python_dropped_says_so(llm):
    processor = lr.regex("[0-9]{3}").logits_processor(llm)
    processor.raise_if_failed()
    llm.create_completion("Hello, my", max_tokens=4, logits_processor=processor)
    processor.raise_if_failed()
    processor.raise_if_failed()
    options = {"logits_processor": LogitsProcessorList([processor]), "logit_bias": {100: -1.0}}
    llm.create_completion("Hello, my", max_tokens=4, temperature=0, **options)
    with pytest.raises(lr.BackendError, match="never ran"):
        processor.raise_if_failed()
