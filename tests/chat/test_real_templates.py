"""Every chat template that llama.cpp ships."""

import re
from contextlib import suppress

import httpx
import pytest

import llamarail as lr
from llamarail._chat.jinja import JinjaTemplate
from tests.support.chats import CHATS, lost_from
from tests.support.servers import new_llama_server
from tests.support.templates import NAMES, source_of

# It takes only one text with the codes of two languages, and no chat.
REFUSED = "google-translategemma-4b-it"
CHAT_TEMPLATES = [name for name in NAMES if name != REFUSED]


def test_all_but_one_template_are_tried(render):
    with pytest.raises(lr.BackendError, match=r"chat template failed.*source_lang_code"):
        render(source_of(REFUSED), CHATS["plain"])
    assert len(CHAT_TEMPLATES) >= 75


@pytest.mark.parametrize("name", CHAT_TEMPLATES)
@pytest.mark.filterwarnings("error")
def test_every_part_reaches_the_model(render, name):
    for chat in CHATS.values():
        for thinking in (False, True):
            prompt = render(source_of(name), chat, thinking=thinking)
            assert lost_from(prompt, chat) == []
            assert "{'SKU'" not in prompt


@pytest.fixture(scope="module")
def client():
    with httpx.Client(trust_env=False) as client:
        yield client


@pytest.mark.parametrize("name", CHAT_TEMPLATES)
@pytest.mark.slow
def test_llama_server_renders_the_same(render, client, tiny_path, tmp_path, name):
    (tmp_path / "chat.jinja").write_text(source_of(name))
    server = new_llama_server(tiny_path, tmp_path, "--chat-template-file", tmp_path / "chat.jinja")
    try:
        server.start()
    except RuntimeError:
        pytest.skip("this build of llama-server cannot load the template")

    def comparable(prompt):
        """llama-server adds the start token later, and may spell JSON more tightly."""
        return re.sub(r"^<s>|(?<=[:,]) ", "", prompt).rstrip("\n")

    try:
        model, compared = lr.LlamaServer(server.url), 0
        for kind in ("plain", "system", "developer", "tool history"):
            chat = CHATS[kind]
            body = {"messages": chat, "chat_template_kwargs": {"enable_thinking": False}}
            theirs = client.post(f"{server.url}/apply-template", json=body).json()
            with suppress(KeyError):
                if not lost_from(theirs["prompt"], chat):
                    ours = render(source_of(name), chat)
                    assert comparable(ours).startswith(comparable(theirs["prompt"])), kind
                    compared += 1
        assert compared
        for chat in CHATS.values():
            assert lost_from(model.render(chat, bool, describe=False), chat) == []
    finally:
        server.stop()


HARMONY = (
    "<|start|>assistant<|channel|>final<|message|>",
    "<|start|>assistant<|channel|>analysis<|message|>",
    "<|end|>",
)
MUSE = ("assistant to=user<|message|>", "assistant to=self<|message|>", "<|eom|>")
INKLING = (
    "<|message_model|><|content_text|>",
    "<|message_model|><|content_thinking|>",
    "<|end_message|>",
)
# How a prompt ends before an answer and before thoughts, and the marker that ends the thoughts.
FAMILIES = {
    "gpt-oss-120b": HARMONY,
    "llm-jp-4.1-8b-thinking": HARMONY,
    "muse-glimmer": MUSE,
    "muse-spark": MUSE,
    "Inkling": INKLING,
    "Inkling-2-Small": INKLING,
    "Solar-Open-100B": ("assistant<|content|>", "assistant<|think|>", "<|end|>"),
    "functionary-medium-v3.2": (">>>all\n", ">>>", "</think>"),
    "Apriel-1.6-15b-Thinker-fixed": (
        "[BEGIN FINAL RESPONSE]\n",
        "steps:\n",
        "[BEGIN FINAL RESPONSE]",
    ),
    "Cohere2MoE": ("<|END_THINKING|><|START_TEXT|>", "<|START_THINKING|>", "<|END_THINKING|>"),
    "r7b-12-2024-tool_use": (
        "<|END_THINKING|><|START_RESPONSE|>",
        "<|START_THINKING|>",
        "<|END_THINKING|>",
    ),
    "K2-Horizon": ("<ifm|think>\n</ifm|think>", "<ifm|think>\n", "</ifm|think>"),
    "Kimi-K2-Thinking": ("<|im_middle|><think></think>", "<|im_middle|><think>", "</think>"),
    "Kimi-K3": (
        "<|close|>think<|sep|><|open|>response<|sep|>",
        "<|open|>think<|sep|>",
        "<|close|>",
    ),
    "gemma-4-31B-it": (
        "model\n<|channel>thought\n<channel|>",
        "model\n<|channel>thought\n",
        "<channel|>",
    ),
    "gemma-2-2b-it": ("<start_of_turn>model\n", "<start_of_turn>model\n", "</think>"),
    "Ministral-3-14B-Reasoning-2512": ("[/INST]", "[/INST][THINK]", "[/THINK]"),
    "MiniMax-M2": ("ai\n<think>\n\n</think>\n\n", "ai\n<think>\n", "</think>"),
    "MiniMax-M3": ("ai\n</mm:think>", "ai\n<mm:think>", "</mm:think>"),
    "Qwen3-0.6B": ("assistant\n<think>\n\n</think>\n\n", "assistant\n<think>\n", "</think>"),
    "Qwen3.5-4B": ("assistant\n<think>\n\n</think>\n\n", "assistant\n<think>\n", "</think>"),
    "GLM-4.6": ("<|assistant|>\n<think></think>\n", "<|assistant|>\n<think>", "</think>"),
    "GLM-4.7-Flash": ("<|assistant|></think>", "<|assistant|><think>", "</think>"),
    "DeepSeek-V3.1": ("<think></think>", "<｜Assistant｜><think>", "</think>"),
    "R1-Distill-Llama-8B": ("<think>\n\n</think>\n\n", "<｜Assistant｜><think>\n", "</think>"),
    "Seed-OSS": ("assistant\n", "assistant\n<seed:think>", "</seed:think>"),
    "Hy3": (
        "<think:opensource></think:opensource>",
        "｜><think:opensource>",
        "</think:opensource>",
    ),
    "Apertus-8B-Instruct": ("<|assistant_start|>", "start|><|inner_prefix|>", "<|inner_suffix|>"),
    "LFM2.5-Instruct": ("assistant\n", "assistant\n", "</think>"),
    "Llama-3.1-8B-Instruct": ("<|end_header_id|>\n\n", "<|end_header_id|>\n\n", "</think>"),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_answer_and_the_thoughts_start_in_their_places(render, name):
    answer, thoughts, end = FAMILIES[name]
    assert render(source_of(name), "Hi").endswith(answer)
    assert render(source_of(name), "Hi", thinking=True).endswith(thoughts)
    assert JinjaTemplate(source_of(name)).family.markers_for(None).end == end


@pytest.mark.parametrize(
    ("name", "native"),
    [
        ("Qwen3.5-4B", "<function=STOCK>\n<parameter=SKU>\nITEM"),
        ("gpt-oss-120b", "to=functions.PRICE"),
        ("Llama-3.1-8B-Instruct", '{"name": "PRICE", "parameters": {"UNIT": "EURO"}}'),
        ("Kimi-K2-Instruct", "functions.PRICE:1"),
    ],
)
def test_calls_keep_the_familys_own_syntax(render, name, native):
    assert native in render(source_of(name), CHATS["parallel calls"])
