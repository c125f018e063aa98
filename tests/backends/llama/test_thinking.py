import re

import numpy as np
import pytest

import llamarail as lr
from llamarail._backends.llama.native import Context
from llamarail._decode.thinking import ThinkingMarkers, ThoughtFilter

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
ALWAYS_OPENS = TURNS + "<|im_start|>assistant\n<think>\n{{ '' }}"
SWITCHABLE = TURNS + "<|im_start|>assistant\n{{ '<think>\n' if enable_thinking else 'Direct: ' }}"
QUESTION = "Why is the sky blue?"
DIGITS = lr.regex(r"\d{3}")


def context_of(llm):
    return llm.detokenize(llm.input_ids[: llm.n_tokens].tolist(), special=True).decode()


@pytest.fixture
def script(llm, monkeypatch):
    """Make the model want the given tokens first. It never writes a marker by itself."""

    def want(*parts):
        tokens = [t for part in parts for t in llm.tokenize(part.encode(), special=True)]
        real = Context._logits

        def logits(context, place):
            scores = real(context, place)
            if tokens:
                scores[tokens.pop(0)] = np.max(scores) + 10
            return scores

        monkeypatch.setattr(Context, "_logits", logits)

    return want


@pytest.mark.parametrize("engine", ["masks", "gbnf"])
def test_the_budget_ends_the_thoughts_and_the_constraint_follows(llm, engine):
    model = lr.LlamaCpp(llm, chat_template=ALWAYS_OPENS, engine=engine)
    result = model.complete(QUESTION, DIGITS, thinking_budget=8, describe=False)
    assert re.fullmatch(r"\d{3}", result.value)
    assert len(result.reasoning) > 8
    assert (result.completion_tokens, result.finish_reason) == (8 + 3, "stop")
    assert re.search(rf"<think>\s*{re.escape(result.reasoning)}\s*</think>\n\n\d", context_of(llm))


def test_thinking_is_off_by_default_whatever_the_template(llm):
    result = lr.LlamaCpp(llm, chat_template=ALWAYS_OPENS).complete(QUESTION, DIGITS)
    assert (result.reasoning, result.completion_tokens) == (None, 3)
    assert "<think>\n\n</think>\n\n" in context_of(llm)
    lr.LlamaCpp(llm, chat_template=SWITCHABLE).complete(QUESTION, DIGITS, thinking=False)
    assert "Direct: " in context_of(llm) and "think>" not in context_of(llm)


@pytest.mark.parametrize(
    ("wanted", "end", "written"),
    [
        (["<think>\nLight scatters.\n</think>"], "</think>", "scatters.\n</think>\n\n"),
        (["Light scatters.</think", '>"'], "</think>", "scatters.</think>\n\n"),
        (["Light scatters.<|im_end|>"], "</think>", "scatters.\n</think>\n\n"),
        (["Light scatters.<file_sep>"], "<file_sep>", "scatters.<file_sep>"),
        (["Light scatters.\nANSWER:"], "ANSWER:", "scatters.\nANSWER:"),
    ],
    ids=["text", "token runs past the marker", "end token", "control token", "own marker"],
)
def test_the_model_can_end_its_own_thoughts(model, script, wanted, end, written):
    script(*wanted)
    options = {"thinking": True, "thinking_end": end, "max_tokens": 30, "describe": False}
    result = model.complete(QUESTION, DIGITS, **options)
    assert result.reasoning == "Light scatters."
    assert context_of(model.llm).endswith(written + result.text[:2])


def test_the_budget_can_write_a_control_token_marker(model):
    result = model.complete(QUESTION, DIGITS, thinking_budget=3, thinking_end="<file_sep>")
    (marker,) = model.llm.tokenize(b"<file_sep>", special=True)
    read = model.llm.input_ids[: model.llm.n_tokens].tolist()
    assert model.llm.detokenize(read[read.index(marker) + 1 :]).startswith(b'{"value": "')
    assert "file_sep" not in result.reasoning


def test_thoughts_count_against_max_tokens(llm):
    model = lr.LlamaCpp(llm, chat_template=ALWAYS_OPENS)
    options = {"thinking": True, "max_tokens": 7, "describe": False}
    with pytest.raises(lr.TruncatedError, match="thinking_budget"):
        model.complete(QUESTION, DIGITS, **options)
    with pytest.warns(lr.LlamarailWarning):
        result = model.complete(QUESTION, DIGITS, on_limit="close", **options)
    assert (result.finish_reason, result.completion_tokens) == ("closed", 7)
    assert result.reasoning


def test_thoughts_stream_ahead_of_the_answer(llm):
    model = lr.LlamaCpp(llm, chat_template=SWITCHABLE)
    first, *_, last = model.stream(QUESTION, DIGITS, thinking_budget=5, describe=False)
    assert first.text == "" and first.reasoning
    assert last.completion.reasoning.startswith(first.reasoning.strip())


def test_markers_are_removed_however_the_text_is_split():
    text = "\n<think>a < b </thin c</think>dropped"
    for size in range(1, len(text)):
        thoughts, kept = ThoughtFilter(ThinkingMarkers.ending_with("</think>")), ""
        for start in range(0, len(text), size):
            kept += "" if thoughts.is_over else thoughts.add(text[start : start + size])
        assert kept == "a < b </thin c"
