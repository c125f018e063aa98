import pytest

from tests.support.native import NativeJudge


@pytest.fixture(scope="session")
def judge(model_path):
    return NativeJudge(model_path)
