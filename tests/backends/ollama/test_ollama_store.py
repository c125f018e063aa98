import filecmp
import json
from pathlib import Path

import pytest

import llamarail as lr
from llamarail._backends.ollama.store import find_model
from llamarail._chat.jinja import CHATML
from tests.support.tiny_models import tiny_adapter, tiny_model

WEIGHTS = "application/vnd.ollama.image.model"


def install(store, path, digest="a" * 64, media_type=WEIGHTS):
    manifest = store / "manifests" / path
    manifest.parent.mkdir(parents=True, exist_ok=True)
    layers = [{"mediaType": "other", "digest": "x"}]
    layers.append({"mediaType": media_type, "digest": f"sha256:{digest}"})
    manifest.write_text(json.dumps({"layers": layers}))
    (store / "blobs").mkdir(exist_ok=True)
    blob = store / "blobs" / f"sha256-{digest.replace('/', '')}"
    blob.touch()
    return manifest, blob


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    return tmp_path


def test_the_blob_of_a_real_import_is_the_model(ollama_models, model_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(ollama_models))
    assert filecmp.cmp(find_model("smollm2").weights, model_path, shallow=False)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("llama3.2", "registry.ollama.ai/library/llama3.2/latest"),
        ("Llama3.2:1B", "registry.ollama.ai/library/llama3.2/1b"),
        ("ann/tiny:q4_0", "registry.ollama.ai/ann/tiny/q4_0"),
        ("models.example/ann/Tiny-GGUF:Q8_0", "models.example/ann/Tiny-GGUF/Q8_0"),
    ],
)
def test_names(store, name, path):
    install(store, "registry.ollama.ai/library/llama3.2/3b", "b" * 64)
    _, blob = install(store, path)
    assert find_model(name).weights == blob


def test_the_default_store_is_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    _, blob = install(tmp_path / ".ollama" / "models", "registry.ollama.ai/library/tiny/latest")
    assert find_model("tiny").weights == blob


def test_an_absent_model_lists_the_installed_ones(store):
    install(store, "registry.ollama.ai/library/tiny/1b")
    install(store, "registry.ollama.ai/ann/tiny/2b")
    with pytest.raises(lr.BackendError, match=r"installed: ann/tiny:2b, tiny:1b\).*OLLAMA_MODELS"):
        find_model("tiny")


@pytest.mark.parametrize("name", ["", "../tiny", "a/b/c/d", "tiny:", "two words", "a:b:c"])
def test_bad_names(store, name):
    with pytest.raises(ValueError, match="not the name of an Ollama model"):
        find_model(name)


def test_damaged_stores(store):
    path = "registry.ollama.ai/library/tiny/latest"
    manifest, blob = install(store, path)
    blob.unlink()
    with pytest.raises(lr.BackendError, match="missing"):
        find_model("tiny")
    manifest.write_text("{")
    with pytest.raises(lr.BackendError, match="damaged"):
        find_model("tiny")
    for fault in ({"media_type": "other"}, {"digest": "../../elsewhere"}):
        install(store, path, **fault)
        with pytest.raises(lr.BackendError, match="no GGUF weights"):
            find_model("tiny")


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        ({}, "has no chat template"),
        ({"template": CHATML, "rope.global.freq_base": 1}, "needs Ollama's own patches"),
    ],
)
def test_weights_that_differ_from_what_ollama_runs_are_refused(store, made, cause):
    _, blob = install(store, "registry.ollama.ai/library/tiny/latest")
    tiny_model(blob, "gemma3", **made)
    with pytest.raises(lr.BackendError, match=rf"'tiny' {cause}.*Ollama\('tiny'\)"):
        lr.LlamaCpp.from_ollama("tiny", n_ctx=256)


def test_weights_that_only_ollama_loads_are_told_from_a_broken_download(store):
    manifest, blob = install(store, "registry.ollama.ai/library/tiny/latest")
    tiny_model(blob, "gptoss")
    with pytest.raises(lr.BackendError, match="needs Ollama's own patches"):
        lr.LlamaCpp.from_ollama("tiny")
    layers = json.loads(manifest.read_text())["layers"]
    manifest.write_text(json.dumps({"layers": [it | {"size": 10**9} for it in layers]}))
    with pytest.raises(lr.BackendError, match="cut short, so pull it again"):
        lr.LlamaCpp.from_ollama("tiny")


@pytest.mark.filterwarnings("error")
def test_an_adapter_is_applied(ollama, tmp_path, monkeypatch):
    base = tiny_model(tmp_path / "base.gguf", template=CHATML)
    ollama.create("tuned", f"{base}\nADAPTER {tiny_adapter(tmp_path / 'lora.gguf')}")
    monkeypatch.setenv("OLLAMA_MODELS", str(ollama.models))
    applied = Path(lr.LlamaCpp.from_ollama("tuned", n_ctx=256).llm.lora_path)
    assert applied.read_bytes() == (tmp_path / "lora.gguf").read_bytes()


def test_an_adapter_that_cannot_be_loaded_is_an_error_and_no_crash(tmp_path):
    (tmp_path / "lora.gguf").write_text("Cut short.")
    with pytest.raises(lr.BackendError, match="cannot load"):
        lr.LlamaCpp(tiny_model(tmp_path / "base.gguf"), lora_path=str(tmp_path / "lora.gguf"))
