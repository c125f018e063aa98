import filecmp
import json

import pytest

import llamarail as lr
from llamarail._backends.ollama.store import model_blob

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
    assert filecmp.cmp(model_blob("smollm2"), model_path, shallow=False)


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
    assert model_blob(name) == blob


def test_the_default_store_is_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    _, blob = install(tmp_path / ".ollama" / "models", "registry.ollama.ai/library/tiny/latest")
    assert model_blob("tiny") == blob


def test_an_absent_model_lists_the_installed_ones(store):
    install(store, "registry.ollama.ai/library/tiny/1b")
    install(store, "registry.ollama.ai/ann/tiny/2b")
    with pytest.raises(lr.BackendError, match=r"installed: ann/tiny:2b, tiny:1b\).*OLLAMA_MODELS"):
        model_blob("tiny")


@pytest.mark.parametrize("name", ["", "../tiny", "a/b/c/d", "tiny:", "two words", "a:b:c"])
def test_bad_names(store, name):
    with pytest.raises(ValueError, match="not the name of an Ollama model"):
        model_blob(name)


def test_damaged_stores(store):
    path = "registry.ollama.ai/library/tiny/latest"
    manifest, blob = install(store, path)
    blob.unlink()
    with pytest.raises(lr.BackendError, match="missing"):
        model_blob("tiny")
    manifest.write_text("{")
    with pytest.raises(lr.BackendError, match="damaged"):
        model_blob("tiny")
    for fault in ({"media_type": "other"}, {"digest": "../../elsewhere"}):
        install(store, path, **fault)
        with pytest.raises(lr.BackendError, match="no GGUF weights"):
            model_blob("tiny")
