import llama_cpp
import pytest

import llamarail as lr


@pytest.fixture
def model(llm):
    with lr.LlamaCpp(llm) as model:
        yield model


@pytest.fixture(scope="session")
def vocab(llm):
    return lr.Vocabulary.from_llama(llm)


@pytest.fixture
def batches(monkeypatch):
    """For each step, the tokens that llama.cpp is asked to evaluate."""
    seen, decode = [], llama_cpp.llama_decode

    def record(context, batch):
        status = decode(context, batch)
        if status == 0:
            seen.append(batch.token[: batch.n_tokens])
        return status

    monkeypatch.setattr(llama_cpp, "llama_decode", record)
    return seen
