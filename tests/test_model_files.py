"""Models by name, through the real `huggingface_hub` and a stand-in hub, and split files."""

import subprocess
import sys

import httpx
import pytest

import llamarail as lr
from llamarail._model_files import _choose, model_file
from tests.support.hub import fake_hub
from tests.support.pictures import picture
from tests.support.servers import free_port, new_llamarail_server, program
from tests.support.tiny_models import tiny_model, tiny_projector

ASK = ["generate", "Hi", "--choice", "a", "--choice", "b", "--no-describe", "--engine", "gbnf"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture(scope="module")
def parts(tiny):
    command = [
        program("llama-gguf-split"),
        "--split-max-tensors",
        "12",
        tiny,
        tiny.with_name("cut"),
    ]
    subprocess.run(command, check=True, capture_output=True)
    return sorted(tiny.parent.glob("cut-*.gguf"))


@pytest.fixture
def hub(tiny, tmp_path):
    names = ["README.md", "m-BF16.gguf", "m-Q8_0.gguf", "m-UD-Q2_K_XL.gguf", "mmproj-Q4_K_M.gguf"]
    repositories = {"ann/m-GGUF": dict.fromkeys(names, tiny), "ann/m": {"m.safetensors": tiny}}
    with fake_hub(repositories, tmp_path / "home") as hub:
        yield hub


def ask(hub, name, *words, **variables):
    command = [sys.executable, "-m", "llamarail", *ASK, "--model", name, *words]
    return subprocess.run(command, env=hub.environment | variables, capture_output=True, text=True)


def test_a_model_is_downloaded_once_and_then_works_offline(hub):
    for name in ("hf:ann/m-GGUF", "hf.co/ann/m-GGUF:q8_0"):
        assert ask(hub, name).stdout in ("a\n", "b\n")
    assert hub.sent == [("m-Q8_0.gguf", 0), ("mmproj-Q4_K_M.gguf", 0)]
    requests = hub.requests
    assert ask(hub, "hf:ann/m-GGUF", HF_HUB_OFFLINE="1").returncode == 0
    refusal = ask(hub, "hf:ann/m-GGUF:BF16", HF_HUB_OFFLINE="1").stderr
    assert "the cache has no BF16; it has Q8_0" in refusal and hub.requests == requests


def test_a_name_brings_its_projector_also_offline(tmp_path):
    files = {
        "m-Q8_0.gguf": tiny_model(tmp_path / "a", "gemma3"),
        "mmproj-m-BF16.gguf": tmp_path / "a",
        "mmproj-m-F16.gguf": tiny_projector(tmp_path / "b", "gemma3"),
    }
    (tmp_path / "red.png").write_bytes(picture("red"))
    with fake_hub({"ann/eyes": files}, tmp_path / "home") as hub:
        assert ask(hub, "hf:ann/eyes").returncode == 0
        seen = ask(hub, "hf:ann/eyes", "--image", tmp_path / "red.png", HF_HUB_OFFLINE="1")
    assert seen.stdout in ("a\n", "b\n")


def test_with_the_hub_away_a_file_of_an_earlier_revision_opens(hub):
    ask(hub, "hf:ann/m-GGUF:Q8_0")
    hub.commit = "d" * 40
    ask(hub, "hf:ann/m-GGUF:BF16")
    done = ask(hub, "hf:ann/m-GGUF:Q8_0", HF_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    assert done.returncode == 0 and "Retrying" not in done.stderr


def test_a_wrong_flag_is_refused_before_the_download(hub, tmp_path):
    (rows := tmp_path / "rows.txt").write_text("Hi\n")
    words = ["batch", rows, "--regex", "a", "--model", "hf:ann/m-GGUF", "--timeout", "5"]
    command = [sys.executable, "-m", "llamarail", *words]
    done = subprocess.run(command, env=hub.environment, capture_output=True, text=True)
    assert "--timeout does not apply" in done.stderr and hub.requests == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hf:ann/m-GGUF:F16", "has no F16; it has BF16, Q8_0, UD-Q2_K_XL"),
        ("hf:ann/m", "has no GGUF model"),
        ("hf:ann/absent", "no repository ann/absent"),
    ],
)
def test_what_the_hub_lacks_is_named(hub, name, cause):
    done = ask(hub, name)
    assert (done.returncode, hub.sent) == (2, []) and cause in done.stderr


@pytest.mark.parametrize("name", ["ann/m-GGUF", "hf.co/ann/m.gguf", "hf:m-GGUF", "hf:a/b/c"])
def test_a_mistyped_path_asks_the_hub_nothing(hub, name):
    assert (ask(hub, name).returncode, hub.requests) == (2, 0)


def test_a_private_split_model_comes_whole(parts, tmp_path):
    files = {f"Q4_K_M/{part.name}": part for part in parts}
    with fake_hub({"ann/big": files}, tmp_path, token="hf_secret") as hub:
        assert "set HF_TOKEN" in ask(hub, "hf:ann/big").stderr
        assert ask(hub, "hf:ann/big", HF_TOKEN="hf_secret").returncode == 0
    assert len(parts) > 1 and [name for name, _ in hub.sent] == list(files)


def test_a_client_of_serve_cannot_start_a_download(hub, tmp_path):
    flags = ("--model", "hf:ann/m-GGUF:Q8_0", "--threads", 1)
    variables = {name: it for name, it in hub.environment.items() if name.startswith("HF_")}
    with new_llamarail_server(tmp_path, *flags, **variables) as server:
        requests = hub.requests
        body = {"model": "hf:ann/m-GGUF:BF16", "input": "Hi", "max_output_tokens": 1}
        reply = httpx.post(f"{server.url}/v1/responses", json=body, trust_env=False, timeout=60)
    assert (reply.json()["model"], hub.requests) == ("ann/m-GGUF:Q8_0", requests)


@pytest.mark.parametrize(
    ("tag", "chosen"),
    [
        (None, "m.Q4_K_M.gguf"),
        ("f16", "m-F16.gguf"),
        ("Q4_K", None),
        ("m-BF16.gguf", "m-BF16.gguf"),
        ("Q.*", None),
        ("Q6_K", "m_Q6_K.gguf"),
    ],
)
def test_the_file_is_chosen_as_llama_cpp_does(tag, chosen):
    files = ["m-BF16.gguf", "m-F16.gguf", "m-Q8_0.gguf", "m.Q4_K_M.gguf", "m_Q6_K.gguf"]
    assert _choose(files, tag) == chosen


def test_any_part_of_a_split_file_opens_it_unless_one_is_missing(parts, tmp_path):
    assert model_file(parts[-1]) == parts[0]
    assert len(lr.Vocabulary.from_gguf(parts[-1])) > 100
    (tmp_path / parts[0].name).symlink_to(parts[0])
    with pytest.raises(lr.BackendError, match=f"{parts[1].name} is missing"):
        lr.LlamaCpp(tmp_path / parts[0].name)
