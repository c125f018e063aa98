"""Opens the test model on any back end."""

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
