import pytest
from llama_cpp import Llama

import llamarail as lr
from tests.support.tiny_models import tiny_model


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("tiny") / "llama.gguf")


@pytest.fixture(scope="session")
def render(tiny_path):
    """The prompt for a chat under a template, with no description added."""
    llm = Llama(str(tiny_path), verbose=False)

    def render(template, chat, **options):
        model = lr.LlamaCpp(llm, chat_template=template)
        return model.render(chat, bool, describe=False, **options)

    return render
