"""Defaults for a user's machine, and bindings other than those that are installed."""

import ast
import ctypes
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import llama_cpp
import numpy as np
import pytest
from llama_cpp import Llama

import llamarail as lr
from llamarail._backends.llama import native
from tests.support.tiny_models import tiny_model

ONE_THREAD = {"n_threads": 1}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("tiny") / "llama.gguf")


def test_only_one_file_calls_the_bindings():
    package = Path(lr.__file__).parent
    public = {"Llama", "LogitsProcessor", "LogitsProcessorList"}
    for file in set(package.rglob("*.py")) - {Path(native.__file__)}:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                assert not any(it.name.startswith("llama_cpp") for it in node.names), file
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("llama_cpp"):
                assert {it.name for it in node.names} <= public, file


@pytest.mark.parametrize("name", ["llama_sampler_init_penalties", "llama_token_to_piece"])
@pytest.mark.parametrize("binding", [None, SimpleNamespace(argtypes=[ctypes.c_float])])
def test_unknown_bindings_are_named_and_leave_the_callback_working(
    model_path, monkeypatch, name, binding
):
    llm = Llama(str(model_path), n_threads=1, n_threads_batch=1, verbose=False)
    signature, real = native._signature, getattr(llama_cpp.llama_cpp, name)
    # llama-cpp-python itself still needs the real one.
    monkeypatch.setattr(native, "_signature", lambda it: signature(binding if it is real else it))
    with pytest.raises(
        lr.BackendError, match=rf"{llama_cpp.__version__} lacks {name}.*0\.3\.17 to"
    ):
        lr.LlamaCpp(llm)
    digits = lr.regex(r"é \d{3}")
    done = llm.create_completion("A number:", logits_processor=digits.logits_processor(llm))
    assert digits.matches(done["choices"][0]["text"])


@pytest.fixture
def gpu(monkeypatch):
    """A GPU that holds `gpu.room` layers. `gpu.tried` lists how many were asked for."""
    state, open_model = SimpleNamespace(room=99, tried=[]), native.open_model

    def open_if_it_fits(path, options):
        state.tried.append(layers := options.get("n_gpu_layers"))
        if (30 if layers == -1 else layers or 0) > state.room:
            raise ValueError("Failed to load model from file")
        return open_model(path, options)

    monkeypatch.setattr(native, "has_gpu", lambda: True)
    monkeypatch.setattr(native, "open_model", open_if_it_fits)
    return state


@pytest.mark.filterwarnings("error")
def test_a_gpu_gets_every_layer_unless_told_otherwise(gpu, path):
    lr.LlamaCpp(path)
    lr.LlamaCpp(path, n_gpu_layers=0)
    gpu.room = 0
    with pytest.raises(lr.BackendError, match="too large for the memory"):
        lr.LlamaCpp(path, n_gpu_layers=2)
    assert gpu.tried == [-1, 0, 2]


@pytest.mark.parametrize(
    ("room", "tried", "notice"),
    [(20, [-1, 22, 15], "only 15 of its 30 layers"), (0, [-1, 22, 15, 7, 0], "runs on the CPU")],
)
def test_a_model_that_does_not_fit_falls_back_with_a_notice(gpu, model_path, room, tried, notice):
    gpu.room = room
    with pytest.warns(lr.LlamarailWarning, match=notice):
        assert lr.LlamaCpp(model_path, **ONE_THREAD).generate("Hi", bool) in (True, False)
    assert gpu.tried == tried


def test_a_damaged_file_is_not_blamed_on_the_gpu(gpu, tmp_path):
    (tmp_path / "notes.gguf").write_text("notes")
    with pytest.raises(lr.BackendError, match="not a GGUF file"):
        lr.LlamaCpp(tmp_path / "notes.gguf")
    assert gpu.tried == [-1]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_threads_keep_within_the_affinity_for_prompts_too(path):
    code = (
        "import os, sys, llamarail as lr; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "it = lr.LlamaCpp(sys.argv[1], engine='gbnf').llm; print(it.n_threads, it.n_threads_batch)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "1 1\n"
    assert lr.LlamaCpp(path, n_threads=3).llm.n_threads_batch == 3


def test_attention_and_rope_are_left_to_llama_cpp_unless_chosen(path):
    def parameters(given):
        names = ("flash_attn_type", "yarn_attn_factor", "yarn_beta_fast", "yarn_beta_slow")
        return [getattr(given, name) for name in names]

    theirs = parameters(llama_cpp.llama_context_default_params())
    assert parameters(lr.LlamaCpp(path).llm.context_params) == theirs
    chosen = lr.LlamaCpp(path, flash_attn=False, yarn_beta_fast=8).llm.context_params
    assert parameters(chosen) == [0, theirs[1], 8, theirs[3]]


def test_a_small_window_cache_does_not_spoil_the_llamas_own_calls(tmp_path):
    path = tiny_model(tmp_path / "gemma.gguf", "gemma3")
    llm = lr.LlamaCpp(path, n_batch=32, **ONE_THREAD).llm
    assert not llm.context_params.swa_full

    def logits(tokens):
        seen = []
        llm.create_completion(
            tokens, max_tokens=1, logits_processor=[lambda _, it: seen.append(it.copy()) or it]
        )
        return seen[0]

    long = np.random.default_rng(0).integers(40, 120, 900).tolist()
    fresh = logits(long[:100])
    logits(long)
    assert np.allclose(logits(long[:100]), fresh, atol=0.02)


def test_a_full_cache_prints_nothing(path, capfd, monkeypatch):
    statuses, decode = [], llama_cpp.llama_decode
    monkeypatch.setattr(
        llama_cpp, "llama_decode", lambda *it: statuses.append(decode(*it)) or statuses[-1]
    )
    model = lr.LlamaCpp(path, n_ctx=512, **ONE_THREAD)
    assert len(list(model.batch(["abcdef"] * 6, lr.regex("[a-d]{200}"), describe=False))) == 6
    assert 1 in statuses and "memory slot" not in capfd.readouterr().err
