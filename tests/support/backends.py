"""Opens the test model on any back end."""

import pytest

import llamarail as lr


def open_backend(request, name):
    """`name` is a server's, or that of one of `LlamaCpp`'s engines. Only what it needs starts."""
    if name == "llama-server":
        return lr.LlamaServer(request.getfixturevalue("llama_server"))
    if name == "ollama":
        return lr.Ollama("smollm2", host=request.getfixturevalue("ollama_host"))
    return lr.LlamaCpp(request.getfixturevalue("llm"), engine=name)


def explain(model, prompt, constraint, **options):
    runtime = model._runtime
    return runtime.explain(runtime.task(constraint, options).request(prompt))


def slow(*values):
    """Parameters for which `make test-slow` runs a test."""
    return [pytest.param(it, marks=pytest.mark.slow) for it in values]
