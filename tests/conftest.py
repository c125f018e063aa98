import os
from pathlib import Path

import pytest

from examples import demo_model
from tests.support.needs import missing

pytest_plugins = ["tests.support.servers"]

# Test files run side by side, and llama.cpp's threads spin while they wait for a busy core.
os.environ.setdefault("OMP_THREAD_LIMIT", "1")


@pytest.fixture(scope="session")
def model_path():
    """SmolLM2-135M. MODEL does not replace it, since tests rely on its vocabulary."""
    return demo_model.converted(demo_model.TEST_MODEL)


@pytest.fixture(scope="session")
def llm(model_path):
    from llama_cpp import Llama

    llm = Llama(str(model_path), n_ctx=2048, n_threads=1, n_threads_batch=1, verbose=False)
    yield llm
    llm.close()


@pytest.fixture(scope="session")
def shared():
    """The folder of outside corpora and vocabularies."""
    folder = os.environ.get("LLAMARAIL_SHARED")
    if folder == "none":
        pytest.skip("LLAMARAIL_SHARED says that this machine has no corpora")
    if not folder:
        missing("set LLAMARAIL_SHARED to the folder that holds corpus/ and vocab/")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def judge(model_path):
    from tests.support.native import NativeJudge

    return NativeJudge(model_path)
