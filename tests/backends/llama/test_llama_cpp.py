import gc
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest
from llama_cpp import Llama
from pydantic import BaseModel, Field, field_validator

import llamarail as lr
from llamarail._backends.llama.samplers import GrammarGuide, TokenSampler
from tests.support.backends import explain

ONE_THREAD = {"n_threads": 1, "n_threads_batch": 1}
WORDS = r"[a-z]{2,8}( [a-z]{2,8}){5}"


class Person(BaseModel):
    name: str = Field(max_length=20, description="the given name")
    age: int = Field(ge=0, le=120)


def context_of(llm):
    return llm.detokenize(llm.input_ids[: llm.n_tokens].tolist(), special=True).decode()


def test_it_returns_the_typed_value(model):
    completion = model.complete("Ada is 36 years old.", Person)
    assert completion.value == Person(name="Ada", age=36)
    assert Person.model_validate_json(completion.text) == completion.value
    assert (completion.finish_reason, completion.reasoning) == ("stop", None)
    assert completion.completion_tokens == len(model.llm.tokenize(completion.text.encode()))
    assert model.generate("Is the sky blue?", Literal["yes", "no"]) in ("yes", "no")


def test_the_prompt_is_the_one_that_llama_cpp_python_builds(model, llm):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Héllo 世界"}]
    count = llm.create_chat_completion(chat, max_tokens=1)["usage"]["prompt_tokens"]
    theirs = llm.input_ids[:count].tolist()
    llm.reset()
    assert model.complete(chat, lr.regex("[a-z]"), describe=False).prompt_tokens == count
    assert llm.input_ids[:count].tolist() == theirs


def test_the_shape_is_described_unless_told_not_to(model):
    chat = [{"role": "user", "content": "Ada is 36."}]
    model.generate(chat, Person)
    assert "the given name" in context_of(model.llm)
    assert chat == [{"role": "user", "content": "Ada is 36."}]
    model.generate(chat, Person, describe=False)
    assert "the given name" not in context_of(model.llm)


def test_a_shared_prefix_is_evaluated_once(model, batches):
    story = "The quick brown fox jumps over the lazy dog. " * 5
    digit = lr.regex(r"\d")
    model.generate(story + "How many foxes?", digit, describe=False)
    model.generate(story + "How many dogs?", digit, describe=False)
    assert len(batches[0]) > 50 > 15 > len(batches[-1])


def test_the_model_agrees_with_the_plain_callback(llm):
    words = lr.regex(WORDS)
    chat = [{"role": "user", "content": "Describe the sea."}]
    llm.reset()
    ours = lr.LlamaCpp(llm, jump_forward=False).generate(chat, words, describe=False)
    llm.reset()
    reply = llm.create_chat_completion(
        chat, logits_processor=words.logits_processor(llm), temperature=0
    )
    assert ours == reply["choices"][0]["message"]["content"]


def test_a_seed_repeats_and_seeds_differ(model):
    def write(seed):
        model.llm.reset()
        return model.generate("Hi", lr.regex(WORDS), temperature=1.2, seed=seed, describe=False)

    assert write(1) == write(1) != write(2)


def test_a_seed_of_minus_one_is_a_random_one(model):
    letters = lr.regex("[a-z]{20}")
    texts = {model.generate("Hi", letters, temperature=3, seed=-1) for _ in range(2)}
    assert len(texts) == 2


def test_max_tokens_counts_text_but_not_the_end(model):
    digits = lr.regex(r"\d{5}")
    assert len(model.generate("A number", digits, max_tokens=5)) == 5
    with pytest.raises(lr.TruncatedError, match="max_tokens=4") as caught:
        model.generate("A number", digits, max_tokens=4)
    assert re.fullmatch(r"\d{4}", caught.value.text)


def test_the_context_is_the_default_limit(model_path):
    with lr.LlamaCpp(model_path, n_ctx=256, **ONE_THREAD) as small:
        prompt = "word " * 215
        with pytest.raises(lr.TruncatedError, match="context") as caught:
            small.generate(prompt, lr.regex(r"\d{99}"), describe=False)
        assert 0 < len(caught.value.text) < 20
        assert small.llm.n_tokens == 256
        with pytest.warns(lr.LlamarailWarning):
            closed = small.complete(prompt, lr.regex(r"\d+x"), describe=False, on_limit="close")
        assert closed.prompt_tokens + closed.completion_tokens == 256
        with pytest.raises(lr.BackendError, match="n_ctx"):
            small.generate("word " * 300, bool)


def test_a_validators_refusal_holds_the_text(model):
    class Picky(Person):
        @field_validator("age")
        @classmethod
        def refuse(cls, age):
            raise ValueError("never")

    with pytest.raises(lr.OutputError, match="never") as caught:
        model.generate("Ada is 36.", Picky)
    assert Person.model_validate_json(caught.value.text)


def test_a_model_opened_by_path_is_roomy_and_closes_safely(model_path):
    with lr.LlamaCpp(model_path, **ONE_THREAD) as model:
        assert model.llm.n_ctx() == 8192
        stream = model.stream("A number", lr.regex(r"\d{9}"), describe=False)
        next(stream)
    for late_use in (lambda: next(stream), lambda: model.generate("Hi", bool)):
        with pytest.raises(lr.BackendError, match="closed"):
            late_use()


def test_a_borrowed_model_stays_open(llm):
    lr.LlamaCpp(llm).close()
    assert llm.tokenize(b"a")


def test_threads_each_get_their_own_answer(model):
    patterns = [rf"[a-z]{{{n}}}\d{{3}}" for n in range(1, 5)]
    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda p: model.generate(p, lr.regex(p), describe=False), patterns))
    assert all(map(re.fullmatch, patterns, texts))


def test_ollamas_weights_open_in_place(ollama_host, ollama_models, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(ollama_models))
    with lr.LlamaCpp.from_ollama("smollm2", n_ctx=256, **ONE_THREAD) as model:
        assert re.fullmatch(r"\d{3}", model.generate("A number", lr.regex(r"\d{3}")))


class TestGbnfEngine:
    def test_it_writes_what_the_masks_write(self, llm):
        texts = []
        for engine in ("masks", "gbnf"):
            llm.reset()
            model = lr.LlamaCpp(llm, engine=engine, jump_forward=False)
            texts.append(model.complete("Ada is 36 years old.", Person).text)
        assert texts[0] == texts[1]

    def test_control_tokens_do_not_match_as_their_spelling(self, llm):
        model = lr.LlamaCpp(llm, engine="gbnf")
        steps = explain(model, "Hi", lr.choice(["<|im_start|>"]), describe=False)
        masked = lr.choice(["<|im_start|>"]).matcher(lr.Vocabulary.from_llama(llm))
        assert next(steps).allowed == len(masked.allowed_tokens())

    def test_a_bad_grammar_is_an_error(self, llm):
        with pytest.raises(lr.BackendError, match="GBNF"):
            GrammarGuide(llm, "root ::= missing", None)

    def test_a_dead_end_is_an_error(self, llm):
        with pytest.raises(lr.BackendError, match="no token"):
            lr.LlamaCpp(llm, engine="gbnf").generate("Hi", lr.regex("a\x04"), describe=False)

    def test_it_says_that_it_cannot_close(self, llm):
        with pytest.raises(lr.BackendError, match="cannot steer"):
            lr.LlamaCpp(llm, engine="gbnf").generate("Hi", bool, on_limit="close")

    def test_it_is_the_fallback_without_numba(self, model_path):
        script = (
            "import sys; sys.modules['numba'] = None\n"
            "import llamarail as lr\n"
            "model = lr.LlamaCpp(sys.argv[1], n_ctx=256, n_threads=1, n_threads_batch=1)\n"
            "print(model.engine, model.generate('A number', lr.regex('[0-9]{3}')))"
        )
        run = subprocess.run(
            [sys.executable, "-c", script, model_path], capture_output=True, text=True
        )
        assert re.fullmatch(r"gbnf \d{3}\n", run.stdout), run.stderr
        assert "Numba cannot be imported" in run.stderr


@pytest.mark.parametrize(
    ("prompt", "constraint", "options", "error", "words"),
    [
        (b"Hi", bool, {}, TypeError, "prompt"),
        ([], bool, {}, ValueError, "empty"),
        (["Hi"], bool, {}, TypeError, r"messages\[0\]"),
        ([{"role": "user"}], bool, {}, TypeError, "content"),
        (
            [{"role": "user", "content": [{"type": "input_audio"}]}],
            bool,
            {},
            ValueError,
            "not text",
        ),
        ("\ud800", bool, {}, ValueError, "surrogate"),
        ("Hi", "[a-z]+", {}, TypeError, "regex"),
        ("Hi", {"type": "integer"}, {}, TypeError, "json_schema"),
        ("Hi", bool, {"max_token": 5}, TypeError, "max_token"),
        ("Hi", bool, {"max_tokens": 0}, ValueError, "max_tokens"),
        ("Hi", bool, {"max_tokens": 2.5}, TypeError, "max_tokens"),
        ("Hi", bool, {"temperature": float("nan")}, ValueError, "temperature"),
        ("Hi", bool, {"seed": -2}, ValueError, "seed"),
        ("Hi", bool, {"on_limit": "cut"}, ValueError, "on_limit"),
        ("Hi", bool, {"thinking": False, "thinking_budget": 5}, ValueError, "thinking"),
    ],
)
def test_wrong_arguments_are_named_at_once(model, prompt, constraint, options, error, words):
    with pytest.raises(error, match=words):
        model.stream(prompt, constraint, **options)


def test_wrong_models_are_named(llm, model_path, tmp_path):
    (tmp_path / "junk.gguf").write_text("junk")
    with model_path.open("rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(3_000_000))
    vocab_only = Llama(str(model_path), vocab_only=True, verbose=False)
    for model, options, error, words in [
        (tmp_path / "none.gguf", {}, lr.BackendError, "no model file"),
        (tmp_path / "junk.gguf", {}, lr.BackendError, "not a GGUF file"),
        (tmp_path / "cut.gguf", {}, lr.BackendError, "cut short"),
        (vocab_only, {}, lr.BackendError, "vocab_only"),
        (model_path, {"nctx": 5}, TypeError, "nctx"),
        (model_path, {"chat_format": "chatml"}, TypeError, "chat_template"),
        (llm, {"n_ctx": 5}, TypeError, "already open"),
        (llm, {"parallel": 0}, ValueError, "parallel"),
        (llm, {"engine": "fast"}, ValueError, "engine"),
        (None, {}, TypeError, "path"),
    ]:
        with pytest.raises(error, match=words):
            lr.LlamaCpp(model, **options)
    with pytest.raises(lr.BackendError, match="chat template failed: no"):
        lr.LlamaCpp(llm, chat_template="{{ raise_exception('no') }}").generate("Hi", bool)


def test_a_generation_leaves_nothing_for_the_cycle_collector(model):
    digits = lr.regex(r"\d{2}")
    model.generate("Hi", digits)
    gc.collect()
    gc.disable()
    try:
        model.generate("Hi", digits, temperature=1)
        assert not any(type(thing) is TokenSampler for thing in gc.get_objects())
    finally:
        gc.enable()
