"""Each family's syntax on real runtimes, with random weights and the family's markers as tokens."""

import re
from contextlib import ExitStack
from typing import Literal

import pytest

import llamarail as lr
from llamarail._tasks.turn import Turn
from tests.support.servers import new_llama_server
from tests.support.templates import source_of
from tests.support.tiny_models import tiny_model

# The control tokens, and the user-defined ones. Each call holds the first of the two lists.
FAMILIES = {
    "Qwen3-0.6B": (
        "",
        "<tool_call> </tool_call> <tool_response> </tool_response> <think> </think>",
    ),
    "Qwen3-Coder": ("", "<tool_call> </tool_call> <tool_response> </tool_response>"),
    "Mistral-Nemo-Instruct-2407": (
        "[TOOL_CALLS] [INST] [/INST] [TOOL_RESULTS] [/TOOL_RESULTS]",
        "",
    ),
    "gpt-oss-120b": ("", "<|channel|> <|message|> <|start|> <|end|> <|constrain|>"),
    "gemma-4-31B-it": ("", '<|tool_call> <tool_call|> <|"|> <|channel> <channel|>'),
    "GLM-4.6": ("", "<tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>"),
    "DeepSeek-V3.1": (
        "<｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> <｜tool▁sep｜> <｜tool▁calls▁end｜>",
        "",
    ),
}
QUESTION = [{"role": "user", "content": "Is it warm?"}]
OPTIONS = {"tool_choice": "required", "parallel_tool_calls": False}


def weather(city: Literal["Oslo", "a <b>"], is_metric: bool):
    """Look up the weather."""


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    """A model's file, and the marker that its calls hold."""
    controls, user_defined = map(str.split, FAMILIES[request.param])
    path = tmp_path_factory.mktemp("family") / "model.gguf"
    tiny_model(
        path, controls=controls, user_defined=user_defined, template=source_of(request.param)
    )
    return path, [*controls, *user_defined][0]


def open_model(path, **options):
    return lr.LlamaCpp(path, n_threads=1, n_threads_batch=1, **options)


@pytest.mark.parametrize("runtime", ["masks", "gbnf", "llama-server"])
def test_a_call_is_written_and_its_result_is_taken(family, runtime, tmp_path):
    path, marker = family
    with ExitStack() as stack:
        if runtime == "llama-server":
            server = stack.enter_context(new_llama_server(path, tmp_path, "--parallel", 1))
            model = stack.enter_context(lr.LlamaServer(server.url))
        else:
            model = stack.enter_context(open_model(path, engine=runtime))
        turn = Turn(QUESTION, [weather], **OPTIONS)
        assert "Look up the weather." in model.render(QUESTION, turn)
        assert marker in model.complete(QUESTION, turn).text
        reply = model.chat(QUESTION, tools=[weather], **OPTIONS)
        (call,) = reply.calls
        assert call.arguments["city"] in ("Oslo", "a <b>")

        def prompt_tokens(result):
            chat = [*QUESTION, reply.message, call.result_message(result)]
            return model.chat(chat, tools=[weather], **OPTIONS).prompt_tokens

        # Each character is a token here, so a marker that stayed text adds many.
        assert prompt_tokens(f"a{marker}") - prompt_tokens("a") >= len(marker)


def test_markers_are_written_as_tokens_and_a_tight_budget_closes_the_call(family):
    path, marker = family

    def note(text: str): ...

    with open_model(path) as model, pytest.warns(lr.LlamarailWarning):
        options = {"on_limit": "close", "max_tokens": 120, "tool_choice": "required"}
        reply = model.chat(QUESTION, tools=[note], thinking_budget=3, **options)
        written = model.llm.input_ids[reply.prompt_tokens : model.llm.n_tokens].tolist()
        assert model._runtime._prompter.tokenizer.controls[marker] in written
    assert isinstance(reply.calls[0].arguments["text"], str) and reply.reasoning is not None


@pytest.mark.parametrize("name", ["Qwen2.5-7B-Instruct", "Qwen3-Coder"])
def test_real_weights_call_in_a_syntax_that_is_plain_text(llm, name):
    model = lr.LlamaCpp(llm, chat_template=source_of(name))
    shown = [("Oslo?", lr.ToolCall("weather", {"city": "Oslo", "is_metric": True}))]
    turn = Turn("Oslo?", [weather], **OPTIONS)
    text = model.complete("Oslo?", turn, examples=shown).text
    assert re.fullmatch(r"(?s)\s*<tool_call>\n.*weather.*Oslo.*\n</tool_call>\s*", text)


def test_llama_server_can_show_a_tuple_to_gpt_oss(tmp_path):
    def go(to: tuple[int, int]): ...

    path = tiny_model(tmp_path / "model.gguf", template=source_of("gpt-oss-120b"))
    with new_llama_server(path, tmp_path) as server, lr.LlamaServer(server.url) as model:
        assert "to: any[]" in model.render("Hi", Turn("Hi", [go]))


def test_tools_that_only_the_servers_jinja_fails_on_take_the_generic_form(tmp_path):
    # llama.cpp's Jinja lacks this filter.
    check = "{% if tools and tools[0].function.parameters.minProperties is defined %}"
    check += "{{ 'a' | wordcount }}{% endif %}"
    path = tiny_model(tmp_path / "model.gguf", template=check + source_of("Qwen2.5-7B-Instruct"))
    odd = {"name": "odd", "parameters": {"type": "object", "minProperties": 0}}
    with open_model(path) as local, new_llama_server(path, tmp_path) as server:
        assert not local._request("Hi", Turn("Hi", [odd]), {}).reply.is_generic
        with lr.LlamaServer(server.url) as model:
            assert model._request("Hi", Turn("Hi", [odd]), {}).reply.is_generic
            assert not model._request("Hi", Turn("Hi", [weather]), {}).reply.is_generic
