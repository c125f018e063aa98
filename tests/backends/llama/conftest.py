import pytest

import llamarail as lr


@pytest.fixture(scope="session")
def model(llm):
    return lr.LlamaCpp(llm)


@pytest.fixture(scope="session")
def vocab(llm):
    return lr.Vocabulary.from_llama(llm)


@pytest.fixture
def batches(llm, monkeypatch):
    """The lists of tokens that the model is asked to evaluate."""
    seen, evaluate = [], llm.eval
    monkeypatch.setattr(llm, "eval", lambda tokens: (seen.append(list(tokens)), evaluate(tokens)))
    return seen
