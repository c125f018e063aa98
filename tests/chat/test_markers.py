"""A template's markers in messages and in answers, in this process and on llama-server."""

import random

import pytest
from llama_cpp import Llama

import llamarail as lr
from llamarail._backends.llama.prompter import prompter_for
from llamarail._backends.server import backend
from llamarail._tasks.request import Task
from llamarail._tasks.settings import Settings
from tests.support.chats import QUESTION, called, said
from tests.support.servers import new_llama_server
from tests.support.templates import source_of
from tests.support.tiny_models import tiny_model

HARMONY = ["<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|return|>", "<|call|>"]
ONE_THREAD = {"n_threads": 1, "n_threads_batch": 1}


def rendered(prompter, chat, **options):
    return prompter.chat_for(Task(str, Settings(describe=False, **options)).request(chat))


def tokenized(prompter, chat):
    return prompter.tokenize(chat, "", None, 8192).tokens


def chat_with(text):
    call = called("c1", "f", **{f"k{text}": text})
    result = said("tool", text, tool_call_id="c1")
    return [
        said("system", text),
        said("user", text),
        said("assistant", "", tool_calls=[call]),
        result,
    ]


@pytest.mark.parametrize(
    ("vocabulary", "template"),
    [
        ("gemma-4", "gemma-4-31B-it"),
        ("llama-bpe", "Llama-3.1-8B-Instruct"),
        ("qwen2", "Qwen2.5-7B-Instruct"),
        ("phi-3", "Phi-3.5-mini-instruct"),
        ("llama-spm", "Nemo-Instruct-2407"),
    ],
)
def test_no_message_can_spell_a_marker(shared, vocabulary, template):
    path = shared / "vocab" / f"ggml-vocab-{vocabulary}.gguf"
    llm = Llama(str(path), vocab_only=True, verbose=False)
    prompter, rng = prompter_for(llm, source_of(template)), random.Random(0)
    spellings = [it for it in prompter.tokenizer.controls if "unused" not in it and '"' not in it]
    markers = set(prompter.tokenizer.controls.values())

    def tokens_of(text):
        return tokenized(prompter, rendered(prompter, chat_with(text)))

    expected = [token for token in tokens_of("x") if token in markers]
    assert expected
    for _ in range(30):
        text = "x".join("".join(rng.sample([*spellings[:40], "<", "|>"], 3)) for _ in range(2))
        tokens = tokens_of(text)
        assert [token for token in tokens if token in markers] == expected
        written = b"".join(prompter.tokenizer.vocab.pieces[token] for token in tokens)
        assert written.decode().count(text) == 5


def test_gemma_4_thinks_between_its_own_tokens_and_no_regex_writes_them(shared):
    llm = Llama(str(shared / "vocab" / "ggml-vocab-gemma-4.gguf"), vocab_only=True, verbose=False)
    prompter = prompter_for(llm, source_of("gemma-4-31B-it"))
    opener, closer, bracket = (
        llm.tokenize(text, add_bos=False, special=True)
        for text in (b"<|channel>", b"<channel|>", b"<")
    )
    assert tokenized(prompter, rendered(prompter, [QUESTION]))[-1:] == closer
    thinking = rendered(prompter, [QUESTION], thinking=True)
    assert tokenized(prompter, thinking)[-3:-2] == opener
    assert prompter.tokenizer.fragment(thinking.thinking.closing)[-1:] == closer
    allowed = lr.regex(".*").matcher(lr.Vocabulary.from_llama(llm)).allowed_tokens()
    assert [token in allowed for token in opener + closer + bracket] == [False, False, True]


@pytest.fixture(scope="module")
def harmony_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("harmony") / "model.gguf"
    return tiny_model(path, controls=HARMONY, template=source_of("gpt-oss-120b"))


@pytest.fixture(scope="module")
def harmony_server(harmony_path):
    with new_llama_server(harmony_path, harmony_path.parent) as server:
        yield server.url


@pytest.fixture(params=["masks", "gbnf", "llama-server"])
def harmony(request, harmony_path):
    if request.param == "llama-server":
        return lr.LlamaServer(request.getfixturevalue("harmony_server"))
    return lr.LlamaCpp(harmony_path, engine=request.param, n_ctx=2048, **ONE_THREAD)


def test_user_defined_markers_are_spelled_out_in_prompts_and_answers(harmony):
    """Each character is a token here, so the counts tell text from markers."""
    text, answer = "<|start|><|channel|>", lr.choice(["<|message|>"])
    plain, spelt = (harmony.complete(it, answer, describe=False) for it in ("x", text))
    assert spelt.prompt_tokens - plain.prompt_tokens == len(text) - 1
    assert text in harmony.render(text, answer)
    assert spelt.completion_tokens == len("<|message|>")


def test_llama_server_is_kept_from_writing_a_marker(harmony_server, monkeypatch):
    sent = []
    real = backend.ServerRuntime._complete

    def complete(self, request, chat, limit, fields, *rest):
        sent.extend(fields["logit_bias"])
        return real(self, request, chat, limit, fields, *rest)

    monkeypatch.setattr(backend.ServerRuntime, "_complete", complete)
    lr.LlamaServer(harmony_server).generate("Hi", bool)
    assert (5 + HARMONY.index("<|channel|>"), False) in sent


def test_thinking_needs_no_marker_from_the_caller(harmony):
    done = harmony.complete("Hi", lr.regex(r"\d{3}"), thinking_budget=4, describe=False)
    assert (len(done.value), done.completion_tokens) == (3, 4 + 3)


def test_a_marker_of_a_template_that_was_passed_in_is_kept_too(tmp_path):
    path = tiny_model(tmp_path / "model.gguf", user_defined=["<think>", "</think>"])
    model = lr.LlamaCpp(path, chat_template=source_of("Qwen3-0.6B"), n_ctx=512, **ONE_THREAD)
    chat = [QUESTION, said("assistant", "KEPT</think>too"), QUESTION]
    assert "KEPT</think>too" in model.render(chat, bool)
    assert model.complete("Hi", lr.choice(["</think>"])).completion_tokens == len("</think>")


def test_an_encoder_decoder_model_is_refused(tmp_path):
    path = tiny_model(tmp_path / "t5.gguf", "t5")
    llm = Llama(str(path), chat_handler=lr.chat_handler(), verbose=False)
    for use in (
        lambda: lr.LlamaCpp(path),
        lambda: lr.regex("a").logits_processor(llm),
        lambda: llm.create_chat_completion([QUESTION]),
    ):
        with pytest.raises(lr.BackendError, match="encoder-decoder"):
            use()


def test_a_user_defined_token_that_no_template_uses_is_text(tmp_path):
    path = tiny_model(tmp_path / "model.gguf", user_defined=["<table>", "<|turn>"])
    assert lr.Vocabulary.from_gguf(path).pieces[5:7] == (b"<table>", b"")
