import pytest

import llamarail as lr
from tests.support.backends import open_backend
from tests.support.servers import CHATML, new_llama_server

API_KEY = "sesame"
THINKING_JINJA = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)
# Ollama takes a model to be one that thinks if its template shows .Thinking between markers.
THINKING_GO = (
    CHATML.replace(
        "{{ .Content }}", "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}"
    )
    + "<think>\n"
)


@pytest.fixture(scope="session")
def awkward_llama_server(model_path, tmp_path_factory):
    """It wants a key, opens a thinking block, and has every flag that could spoil an answer."""
    folder = tmp_path_factory.mktemp("awkward")
    (folder / "chat.jinja").write_text(THINKING_JINJA)
    options = ["--jinja", "--chat-template-file", folder / "chat.jinja", "--api-key", API_KEY]
    options += ["--ignore-eos", "--special", "--reverse-prompt", "e"]
    with new_llama_server(model_path, folder, *options) as server:
        yield server.url


@pytest.fixture(scope="session")
def thinking_ollama(ollama):
    ollama.create("thinker", "smollm2", THINKING_GO)
    return ollama.url


@pytest.fixture(params=["llama-server", "ollama"])
def model(request):
    """Each HTTP back end, on its real server."""
    with open_backend(request, request.param) as backend:
        yield backend


@pytest.fixture(params=["llama-server", "ollama"])
def thinker(request):
    """As `model`, with a template that always opens a thinking block."""
    if request.param == "ollama":
        backend = lr.Ollama("thinker", host=request.getfixturevalue("thinking_ollama"))
    else:
        backend = lr.LlamaServer(request.getfixturevalue("awkward_llama_server"), api_key=API_KEY)
    with backend:
        yield backend


@pytest.fixture(params=["auto", "llama-server", "ollama"])
def backend(request):
    with open_backend(request, request.param) as backend:
        assert isinstance(backend, lr.Backend)
        yield backend
