"""Messages in every shape, and templates that no family has."""

import ollama
import pytest
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall

import llamarail as lr
from tests.support.chats import CHATS, PRICE, QUESTION, STOCK, lost_from, said

SHOWS_CALLS = (
    "{% for m in messages %}[{{ m.role }} {{ m.tool_name }}] {{ m.content }}"
    "{% if 'tool_calls' in m %}{{ m.tool_calls[0].function.name }}"
    "{% for k, v in m.tool_calls[0].function.arguments | items %}({{ k }}={{ v }}){% endfor %}"
    "{% endif %}{% endfor %}"
)
TURNS = "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}"


@pytest.mark.parametrize(
    "history",
    [
        [ChatCompletionMessage(role="assistant", tool_calls=[STOCK]), CHATS["tool history"][2]],
        [
            ollama.Message(
                role="assistant",
                tool_calls=[{"function": {"name": "STOCK", "arguments": {"SKU": "ITEM"}}}],
            ),
            ollama.Message(role="tool", content="THREE", tool_name="STOCK"),
        ],
        [
            ResponseFunctionToolCall(type="function_call", call_id="1", **STOCK["function"]),
            {"type": "function_call_output", "call_id": "1", "output": "THREE"},
        ],
        [said("assistant", None, function_call=STOCK["function"]), said("function", "THREE")],
    ],
    ids=["openai", "ollama", "responses", "functions"],
)
def test_each_clients_history_reads_the_same(render, history):
    expected = "[user ] QUESTION[assistant ] STOCK(SKU=ITEM)[tool STOCK] THREE"
    assert render(SHOWS_CALLS, [QUESTION, *history]) == expected


def test_a_result_does_not_answer_a_call_that_the_user_passed_over(render):
    stock, price = (said("assistant", "", tool_calls=[call]) for call in (STOCK, PRICE))
    chat = [QUESTION, stock, said("user", "AGAIN"), price, said("tool", "NINE")]
    assert "[tool PRICE] NINE" in render(SHOWS_CALLS, chat)


def test_a_refusal_is_what_the_assistant_said(render):
    refusal = ChatCompletionMessage(role="assistant", refusal="NEVER")
    assert "[assistant] NEVER" in render(TURNS, [QUESTION, refusal, QUESTION])


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages if m.role in ['user', 'assistant'] %}{{ m.content }}{% endfor %}",
        "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}",
        "{% for m in messages %}{% if (m.role == 'user') != (loop.index is odd) %}"
        "{{ raise_exception('take turns') }}{% endif %}{{ m.content }}{% endfor %}",
    ],
    ids=["two roles", "parts only", "strict turns"],
)
@pytest.mark.parametrize("kind", CHATS)
def test_narrow_templates_get_every_part(render, template, kind):
    assert lost_from(render(template, CHATS[kind]), CHATS[kind]) == []


def test_a_chat_that_the_template_takes_is_left_alone(render):
    chat = [said("user", "a"), said("user", "b"), said("system", "c")]
    assert render(TURNS, chat) == "[user] a\n[user] b\n[system] c\n[assistant] "


def test_what_no_form_gets_through_is_named(render):
    with pytest.raises(lr.BackendError, match=r"leaves out messages\[0\]"):
        render("{{ messages[-1].content }}", [QUESTION, said("assistant", "a"), QUESTION])
    with pytest.raises(lr.BackendError, match=r"leaves out messages\[0\]"):
        render("Nothing.", [QUESTION])


@pytest.mark.parametrize(
    ("tail", "answer", "thoughts"),
    [
        (
            "{% if add_generation_prompt %}<reasoning>{% endif %}",
            "<reasoning>\n</reasoning>",
            "<reasoning>",
        ),
        (
            "[go]{% if not enable_thinking %}<|muse|><|done|>{% endif %}",
            "<|muse|><|done|>",
            "[go]<|muse|>",
        ),
        ("[go]{{ '<think>' if thinking else '</think>' }}", "[go]</think>", "[go]<think>"),
    ],
    ids=["always open", "empty block", "a switch of its own"],
)
def test_an_unknown_familys_markers_are_learned(render, tail, answer, thoughts):
    assert render(TURNS + tail, "Hi").endswith(answer)
    assert render(TURNS + tail, "Hi", thinking=True).endswith(thoughts)


@pytest.mark.parametrize(
    ("message", "error", "words"),
    [
        (said("user", "See", images=["aGk="]), ValueError, r"of messages\[0\]: it is no image"),
        (ollama.Message(role="user", images=[ollama.Image(value=b"hi")]), ValueError, "no image"),
        (said("assistant", "", audio={"id": "1"}), ValueError, "audio"),
        (said("assistant", "", tool_calls=[{}]), TypeError, r"messages\[0\]\.tool_calls\[0\]"),
        (said("assistant", "", tool_calls=STOCK), TypeError, "a list"),
        (said("user", "", name="\ud800"), ValueError, "surrogate"),
    ],
)
def test_what_cannot_be_passed_on_is_refused(render, message, error, words):
    with pytest.raises(error, match=words):
        render(TURNS, [message])
