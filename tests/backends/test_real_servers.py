"""What is particular to the two HTTP back ends, on the real servers."""

import re

import pytest

import llamarail as lr


def test_max_tokens_does_not_count_the_end_token(llama_server):
    model, digits = lr.LlamaServer(llama_server), lr.regex(r"\d{6}")  # A digit is one token.
    assert model.complete("Count.", digits, max_tokens=6).completion_tokens == 6
    with pytest.raises(lr.TruncatedError) as caught:
        model.complete("Count.", digits, max_tokens=5)
    assert len(caught.value.text) == 5


def test_a_prompt_longer_than_the_context_is_refused_and_not_cut(model):
    with pytest.raises(lr.BackendError, match=r"400.*exceeds the (available )?context"):
        model.generate("word " * 3000, bool)


def test_closing_is_refused(model):
    with pytest.raises(lr.BackendError, match='on_limit="close" needs LlamaCpp'):
        model.generate("Hello", bool, on_limit="close", max_tokens=5)


QUESTION = "Explain at length why the sky is blue, then give a pen count."


def test_thoughts_stop_at_the_budget_and_the_answer_is_constrained(thinker):
    partials = list(thinker.stream(QUESTION, lr.regex(r"\d{3}"), thinking_budget=8, describe=False))
    done = partials[-1].completion
    assert re.fullmatch(r"\d{3}", done.value)
    assert done.reasoning and "think>" not in done.reasoning
    assert len(done.reasoning.split()) <= 8 and done.completion_tokens >= 8 + 3
    assert (partials[0].text, bool(partials[1].reasoning)) == ("", True)


def test_thoughts_stop_at_the_marker(thinker):
    options = {"thinking_budget": 12, "describe": False}
    words = thinker.complete(QUESTION, bool, **options).reasoning.split()
    marker = f" {words[3]} {words[4]}"
    done = thinker.complete(QUESTION, bool, thinking_end=marker, **options)
    assert done.reasoning.split() == words[:3]


@pytest.mark.parametrize(
    ("options", "reasoning"),
    [({}, None), ({"thinking": False}, None), ({"thinking_budget": 0}, "")],
)
def test_an_open_block_does_not_swallow_an_answer_without_thoughts(thinker, options, reasoning):
    done = thinker.complete("A colour?", lr.choice(["green tea", "red tea"]), **options)
    assert (done.value[-3:], done.reasoning) == ("tea", reasoning)


def test_thoughts_count_against_max_tokens(thinker):
    with pytest.raises(lr.TruncatedError, match="while the model was thinking"):
        thinker.generate(QUESTION, bool, thinking=True, max_tokens=4, describe=False)
