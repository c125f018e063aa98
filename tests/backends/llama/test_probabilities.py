"""`probabilities` and `confidence`, judged by evaluating each text by itself."""

import math

import llama_cpp
import numpy as np
import pytest
from llama_cpp import Llama
from pydantic import BaseModel

import llamarail as lr
from tests.support.tiny_models import ARCHITECTURES, tiny_model

OPTIONS = ["abc", "abd", "ab", "ba", "dddd"]
CHOICE = lr.choice(OPTIONS)
OTHERS = ["cab", "a bad cab", "dad"]


@pytest.fixture(params=ARCHITECTURES)
def tiny(request, tmp_path):
    path = tiny_model(tmp_path / "tiny.gguf", request.param)
    return lr.LlamaCpp(Llama(str(path), n_ctx=2048, n_threads=1, n_threads_batch=1, verbose=False))


def next_log_probabilities(llm, tokens):
    llm.reset()
    llm.eval(tokens)
    row = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llm.ctx, -1), (llm.n_vocab(),))
    return row - np.logaddexp.reduce(row)


def naive_scores(model, prompt):
    start = model._runtime._job(model._request(prompt, CHOICE, {}), False).prompt.tolist()
    tokenizer, scores = model._runtime._prompter.tokenizer, []
    for option in OPTIONS:
        path = tokenizer.spell_out(option.encode())
        rows = [next_log_probabilities(model.llm, start + path[:n]) for n in range(len(path) + 1)]
        scores.append(sum(row[token] for row, token in zip(rows, path, strict=False)))
        if option == "ab":  # Only its end tells it from the longer ones.
            quotes = [n for n, piece in enumerate(tokenizer.vocab.pieces) if piece[:1] == b'"']
            ends = [*tokenizer.end_tokens, *quotes]
            scores[-1] += np.logaddexp.reduce(rows[-1][ends])
    return np.array(scores)


def assert_shares(found, scores):
    assert list(found.values()) == sorted(found.values(), reverse=True)
    assert sum(found.values()) == pytest.approx(1)
    expected = scores - np.logaddexp.reduce(scores)
    np.testing.assert_allclose(np.log([found[it] for it in OPTIONS]), expected, atol=0.05)


def test_scores_are_those_of_each_option_by_itself(tiny):
    raw = tiny.probabilities("abba", CHOICE)
    calibrated = tiny.probabilities("abba", CHOICE, calibration=iter(OTHERS))
    scores = naive_scores(tiny, "abba")
    assert_shares(raw, scores)
    assert_shares(calibrated, scores - np.mean([naive_scores(tiny, it) for it in OTHERS], axis=0))


def test_a_shared_start_is_read_once_and_so_is_the_calibration(model, batches):
    choice = lr.choice([f"one two three four five six {end}" for end in ("red", "blue", "green")])
    model.probabilities("First", choice, calibration=OTHERS)
    batches.clear()
    model.probabilities("Second", choice, calibration=OTHERS)
    prompt = model.render("Second", choice)
    after_text = len(model.llm.tokenize(prompt[prompt.index("Second") :].encode(), special=True))
    assert sum(map(len, batches)) <= after_text + 6 + 1


@pytest.mark.parametrize(
    ("choice", "options", "message"),
    [
        (lr.regex("a|b"), {}, "choice"),
        (["a", "b"], {}, "choice"),
        (CHOICE, {"calibration": "text"}, "list of prompts"),
    ],
)
def test_wrong_arguments_are_named(model, choice, options, message):
    with pytest.raises(TypeError, match=message):
        model.probabilities("Hi", choice, **options)


def test_confidence_is_each_tokens_share_of_the_allowed_ones(model):
    prompt, digits = "Make up a PIN.", lr.regex("[0-9]{3}")
    done = model.complete(prompt, digits)
    tokens = model.llm.tokenize(model.render(prompt, digits).encode(), special=True)
    allowed = [model.llm.tokenize(str(digit).encode())[0] for digit in range(10)]
    expected = 0
    for digit in map(int, done.text):
        row = next_log_probabilities(model.llm, tokens)[allowed]
        expected += row[digit] - np.logaddexp.reduce(row)
        tokens.append(allowed[digit])
    assert done.confidence == {"": pytest.approx(math.exp(expected), rel=0.2)}


def test_confidence_has_each_scalar_and_is_high_where_the_text_says_it(model):
    class Person(BaseModel):
        name: str
        lucky_numbers: tuple[int, int]

    confidence = model.complete("Her name is Ada.", Person).confidence
    assert list(confidence) == ["/name", "/lucky_numbers/0", "/lucky_numbers/1", ""]
    assert 1 >= confidence["/name"] > confidence["/lucky_numbers/0"] >= confidence[""] > 0
