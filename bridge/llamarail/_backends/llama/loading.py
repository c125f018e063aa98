"""Opens a model, and refuses one that cannot write text."""

import inspect
import os
from pathlib import Path
from typing import Any

import llama_cpp
from llama_cpp import Llama

from llamarail._backends.llama.access import access_to
from llamarail._errors import BackendError

_DEFAULTS: dict[str, Any] = {
    # llama-cpp-python's 512 is too small for a schema and a document, and a model's full context
    # can take many gigabytes.
    "n_ctx": 8192,
    # As in llama-server. Without it each token pays for the cache of every other sequence too.
    "flash_attn": True,
    "verbose": False,
}


class UnloadableError(BackendError):
    """A model's file is there, and llama.cpp refuses it."""


def llama_for(model: str | os.PathLike[str] | Llama, options: dict[str, Any]) -> Llama:
    if options.keys() & {"chat_format", "chat_handler"}:
        raise TypeError("LlamaCpp uses the model's own template: pass chat_template to replace it")
    if isinstance(model, Llama):
        if options:
            raise TypeError(f"{', '.join(options)} cannot be set on a Llama that is already open")
    elif isinstance(model, (str, os.PathLike)):
        model = _open(Path(model).expanduser(), options)
    else:
        raise TypeError(f"expected a path or a llama_cpp.Llama, not {type(model).__name__}")
    check_decoder_only(model)
    if model.model_params.vocab_only:
        raise BackendError("a model opened with vocab_only=True has no weights to generate with")
    return model


def _open(path: Path, options: dict[str, Any]) -> Llama:
    # Llama itself ignores a misspelt option.
    if unknown := sorted(options.keys() - inspect.signature(Llama).parameters.keys()):
        raise TypeError(f"llama_cpp.Llama has no option {unknown[0]!r}")
    if not path.is_file():
        raise BackendError(f"there is no model file at {path}")
    try:
        return Llama(str(path), **_DEFAULTS | options)
    except (ValueError, RuntimeError) as error:
        message = f"llama.cpp cannot load {path}: {_load_fault(path, error)}"
        raise UnloadableError(message) from error


def _load_fault(path: Path, error: Exception) -> str:
    """llama.cpp gives its reason only in its log."""
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                return "it is not a GGUF file"
    except OSError as unreadable:
        return str(unreadable.strerror)
    return (
        "it may be cut short, too large for the memory, or too new for this llama-cpp-python "
        f"({error}). In Python, verbose=True shows llama.cpp's log"
    )


def check_decoder_only(llm: Llama) -> None:
    """llama.cpp would abort the process on a decoder that waits for an encoder's output."""
    access_to(llm).check_open()
    if llama_cpp.llama_model_has_encoder(llm.model):
        kind = llm.metadata.get("general.architecture", "this model")
        raise BackendError(f"{kind} is an encoder-decoder model, and only decoders are supported")
