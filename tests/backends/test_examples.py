import json
import os
import re
import runpy
import subprocess
import sys
from functools import partialmethod
from importlib.util import find_spec
from pathlib import Path

import pytest
from llama_cpp import Llama

from tests.support.backends import slow
from tests.support.servers import program

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(model_path, tmp_path):
    def run(name, *words, **variables):
        environment = {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"}
        environment |= {"MODEL": str(model_path), **variables}
        command = [sys.executable, EXAMPLES / name, *map(str, words)]
        done = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


def assert_every_review_is_rated(output):
    records = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert [record["id"] for record in records] == ["kettle", "lamp", "chair", "radio"]
    assert all(1 <= record["value"]["stars"] <= 5 for record in records)


def test_llama_cpp_program(run_example):
    program("llama-completion")
    output = run_example("llama_cpp_program.py", LLAMA_ARG_THREADS="1").stdout
    assert re.fullmatch(r"Review\(sentiment='\w+', stars=[1-5]\)", output.splitlines()[-1])


def test_ollama_server(run_example, ollama_host):
    output = run_example("ollama_server.py", "smollm2", OLLAMA_HOST=ollama_host).stdout
    assert re.fullmatch(r"City\(name=.*\)\n\d{4}-\d\d-\d\d\n", output)


@pytest.mark.parametrize("fixture", ["model_path", *slow("llama_server", "ollama_host")])
def test_agent(fixture, request, monkeypatch, capsys):
    where = str(request.getfixturevalue(fixture))
    if fixture == "ollama_host":
        monkeypatch.setenv("OLLAMA_HOST", where)
        where = "smollm2"
    monkeypatch.setattr(sys, "argv", ["agent.py", where])
    one_thread = partialmethod(Llama.__init__, n_threads=1, n_threads_batch=1)
    monkeypatch.setattr(Llama, "__init__", one_thread)
    names = runpy.run_path(EXAMPLES / "agent.py")
    names["model"].close()
    results = [it["content"] for it in names["chat"] if it["role"] == "tool"]
    assert (results[0], results[-1]) == ("It is snowing in Oslo.", "It is snowing in Rome.")
    assert capsys.readouterr().out.endswith(f"{names['chat'][-1]['content']}\n")


def test_batch_job(run_example, model_path):
    done = run_example("batch_job.py", "--model", model_path, "--threads", 1)
    assert_every_review_is_rated(done.stdout)
    assert "(4 from earlier runs), 0 failed" in done.stderr


@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed: pip install ray")
def test_ray_batch(run_example):
    assert_every_review_is_rated(run_example("ray_batch.py").stdout)
