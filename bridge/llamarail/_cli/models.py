"""The model that a command line names, and the options to generate with."""

import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from llamarail._backends.base import Backend, runtime_of
from llamarail._chat.messages import Message, Prompt, read_messages
from llamarail._cli.console import UsageError, checking_arguments
from llamarail._model_files import fingerprint, hub_name, model_file
from llamarail._tasks.settings import Options, Settings

if TYPE_CHECKING:
    from llamarail._backends.llama.backend import LlamaCpp
    from llamarail._backends.remote import RemoteBackend

_IN_PROCESS = "a model that runs in this process"
# For each way of running a model: the flags that it takes, and the keyword that each one sets.
_LLAMA_CPP = {
    "context": "n_ctx",
    "threads": "n_threads",
    "gpu_layers": "n_gpu_layers",
    "engine": "engine",
    "mmproj": "mmproj",
}
_LLAMA_SERVER = {"api_key": "api_key", "timeout": "timeout"}
_OLLAMA = {
    "context": "num_ctx",
    "threads": "num_thread",
    "gpu_layers": "num_gpu",
    "timeout": "timeout",
}


def generation_options(arguments: Namespace) -> Options:
    """The options that were given, checked now so that a mistake does not wait for the model."""
    names = Options.__annotations__.keys() & vars(arguments).keys()
    # These flags share a name with an option, but mean something else.
    names -= {"context", "retries", "examples", "learned"}
    given = {name: vars(arguments)[name] for name in names}
    options = cast(Options, {name: value for name, value in given.items() if value is not None})
    with checking_arguments():
        Settings(**options)
    return options


def with_system(prompt: Prompt, system: str | None) -> list[Message]:
    """The chat for a prompt. A system message of its own wins over the one given."""
    messages = read_messages(prompt)
    if system is None or messages[0]["role"] == "system":
        return messages
    return [{"role": "system", "content": system}, *messages]


def open_model(arguments: Namespace) -> Backend:
    if arguments.model is not None:
        return open_in_process(arguments)
    return _connect(arguments)


def identify_model(arguments: Namespace) -> list[str]:
    """What tells the model from others, wherever it is kept or served. Nothing is loaded."""
    if arguments.model is not None:
        return [fingerprint(_model_file(arguments))]
    with _connect(arguments) as server:
        return runtime_of(server).identity()


def _connect(arguments: Namespace) -> "RemoteBackend":
    if arguments.on_limit == "close":
        raise UsageError("--on-limit close needs --model: a server cannot steer to an ending")
    with checking_arguments():
        if arguments.server is not None:
            from llamarail._backends.server.backend import LlamaServer

            keywords = _keywords(arguments, _LLAMA_SERVER, "--server")
            keywords.setdefault("api_key", os.environ.get("LLAMA_API_KEY"))
            return LlamaServer(arguments.server, **keywords)
        from llamarail._backends.ollama.backend import Ollama

        options = _keywords(arguments, _OLLAMA, "--ollama")
        keywords = {"timeout": options.pop("timeout")} if "timeout" in options else {}
        return Ollama(arguments.ollama, options=options, **keywords)


def open_in_process(arguments: Namespace) -> "LlamaCpp":
    """Load the weights of --model, or of --ollama, into this process."""
    keywords = _keywords(arguments, _LLAMA_CPP, _IN_PROCESS)
    if arguments.model is not None and not hub_name(arguments.model):
        model_file(arguments.model)  # A wrong path is refused before the slow imports.
    if parallel := vars(arguments).get("parallel"):
        keywords["parallel"] = parallel
    from llamarail._backends.llama.backend import LlamaCpp

    with checking_arguments():
        if arguments.model is not None:
            return LlamaCpp(arguments.model, **keywords)
        return LlamaCpp.from_ollama(arguments.ollama, **keywords)


def _model_file(arguments: Namespace) -> Path:
    """A download is long, so whatever would fail after it fails first."""
    if hub_name(arguments.model):
        _keywords(arguments, _LLAMA_CPP, _IN_PROCESS)
        import llamarail._backends.llama.backend  # noqa: F401
    return model_file(arguments.model)


def _keywords(arguments: Namespace, accepted: dict[str, str], route: str) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    for flag in _LLAMA_CPP | _LLAMA_SERVER | _OLLAMA:
        if (value := vars(arguments)[flag]) is not None:
            if flag not in accepted:
                raise UsageError(f"--{flag.replace('_', '-')} does not apply to {route}")
            keywords[accepted[flag]] = value
    return keywords
