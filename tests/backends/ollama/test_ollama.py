"""What is particular to Ollama, on the real one."""

import re
import time
import warnings
from collections import Counter
from datetime import UTC, datetime, timedelta

import httpx
import pytest

import llamarail as lr
from tests.support.corpus import REPORTED_FAULTS, read_cases
from tests.support.warned import ours


@pytest.fixture
def smollm2(ollama_host):
    with lr.Ollama("smollm2", host=ollama_host) as model:
        yield model


def test_the_host_comes_from_the_environment(ollama_host, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", ollama_host.removeprefix("http://"))
    assert lr.Ollama("smollm2").generate("Hi", lr.choice(["a", "b"])) in "ab"


def test_an_unknown_model_gives_the_servers_message(ollama_host):
    with pytest.raises(lr.BackendError, match="model 'absent' not found"):
        lr.Ollama("absent", host=ollama_host).generate("Hi", bool)


def test_giving_up_on_a_repeated_token_is_a_truncation(smollm2):
    with pytest.raises(lr.TruncatedError, match="30 times in a row") as caught:
        smollm2.generate("Sevens.", lr.regex("7{50}"))
    assert re.fullmatch("7{25,49}", caught.value.text)


def test_a_full_context_is_a_truncation(ollama_host):
    model = lr.Ollama("smollm2", host=ollama_host, options={"num_ctx": 32})
    with pytest.raises(lr.TruncatedError, match="enlarge the context"):
        model.generate("Count.", lr.regex("(12){100}"), describe=False)


def test_stop_strings_in_the_modelfile_do_not_cut_the_answer(ollama):
    ollama.create("stopper", "smollm2\nPARAMETER stop 2")
    assert lr.Ollama("stopper", host=ollama.url).generate("Hi", lr.regex("123")) == "123"


def test_what_is_not_enforced_is_warned_of_once_and_checked_afterwards(smollm2):
    multiple = lr.json_schema({"type": "integer", "multipleOf": 97, "minimum": 1, "maximum": 10**9})
    outcomes = []
    with pytest.warns(lr.LlamarailWarning, match="Ollama will not enforce") as warned:
        for seed in range(3):
            try:
                outcomes.append(smollm2.generate("A number.", multiple, temperature=1, seed=seed))
            except lr.OutputError:
                outcomes.append(None)
    assert len(ours(warned)) == 1
    assert None in outcomes
    assert all(value % 97 == 0 for value in outcomes if value is not None)


@pytest.mark.slow
def test_ollama_survives_the_reported_faults(smollm2, ollama):
    outcomes = Counter()
    for case in read_cases(REPORTED_FAULTS):
        constraint = getattr(lr, case["kind"])(case["constraint"])
        with warnings.catch_warnings(record=True, action="always") as warned:
            constraint.to_ollama_format()
        try:
            smollm2.generate("An example.", constraint, max_tokens=40, describe=False)
            outcomes["valid"] += 1
        except lr.TruncatedError:
            outcomes["truncated"] += 1
        except lr.OutputError as error:
            assert ours(warned), f"{case['id']} broke a rule that Ollama should enforce: {error}"
            outcomes["warned of"] += 1
    print(outcomes)
    assert outcomes["valid"] >= 20
    assert ollama.process.poll() is None
    assert smollm2.generate("Still there?", lr.choice(["yes", "no"])) in ("yes", "no")


@pytest.fixture
def no_alias_loaded(ollama):
    """Ollama lists loaded weights under the name that first asked for them."""
    with httpx.Client(base_url=ollama.url, trust_env=False, timeout=60) as client:
        for _ in range(100):
            names = {it["name"] for it in client.get("/api/ps").json()["models"]}
            if not (others := names - {"smollm2:latest"}):
                return
            client.post("/api/generate", json={"model": others.pop(), "keep_alive": 0})
            time.sleep(0.1)


def test_a_full_name_is_the_same_model_as_its_short_one(smollm2, ollama, no_alias_loaded):
    smollm2.generate("Hi", bool)
    full = lr.Ollama("registry.ollama.ai/library/smollm2:latest", host=ollama.url)
    sizes = [it._runtime._result_of(it._runtime._model.context_size()) for it in (smollm2, full)]
    assert sizes[0] and sizes[0] == sizes[1]


def test_it_asks_for_nothing_that_would_reload_a_model_which_others_use(
    smollm2, ollama, monkeypatch, no_alias_loaded
):
    def other_client():
        body = {"model": "smollm2", "prompt": "Hi", "stream": False, "options": {"num_predict": 1}}
        httpx.post(f"{ollama.url}/api/generate", json=body, trust_env=False, timeout=60)

    def loads():
        return ollama.log.read_text(errors="replace").count("runner started")

    bodies, build = [], httpx.Client.build_request
    other_client()
    before = loads()
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(
                httpx.Client,
                "build_request",
                lambda *it, json: bodies.append(json) or build(*it, json=json),
            )
            smollm2.generate("Hi", bool)
        other_client()
    # From 0.30 on, a `shift` of its own restarts the model.
    assert loads() == before > 0 and not any("shift" in body for body in filter(None, bodies))


def test_keep_alive_is_honoured(ollama):
    def hours_left():
        loaded = httpx.get(f"{ollama.url}/api/ps", trust_env=False).json()["models"]
        ends = [datetime.fromisoformat(it["expires_at"]) for it in loaded]
        return (max(ends) - datetime.now(UTC)) / timedelta(hours=1)

    lr.Ollama("smollm2", host=ollama.url, options={"keep_alive": "5h"}).generate("Hi", bool)
    assert 4.9 < hours_left() <= 5
