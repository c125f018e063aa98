import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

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


def test_batch_job(run_example, model_path):
    done = run_example("batch_job.py", "--model", model_path, "--threads", 1)
    assert_every_review_is_rated(done.stdout)
    assert "(4 from earlier runs), 0 failed" in done.stderr


@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed: pip install ray")
def test_ray_batch(run_example):
    assert_every_review_is_rated(run_example("ray_batch.py").stdout)
