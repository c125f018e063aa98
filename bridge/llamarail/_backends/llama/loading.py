"""Opens a model with defaults as good as llama-server's, and refuses one that cannot write text."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llama_cpp import Llama

from llamarail._backends.llama import native
from llamarail._backends.llama.access import access_to
from llamarail._errors import BackendError, warn
from llamarail._model_files import model_file
from llamarail._packages import naming_missing_packages

_DEFAULTS: dict[str, Any] = {
    # llama-cpp-python's 512 is too small for a schema and a document, and a model's full context
    # can take many gigabytes.
    "n_ctx": 8192,
    # Layers with a sliding window need only that much of a cache.
    "swa_full": False,
    "verbose": False,
}
_ALL_LAYERS = -1


class UnloadableError(BackendError):
    """A model's file is there, and llama.cpp refuses it."""


def llama_for(model: str | os.PathLike[str] | Llama, options: dict[str, Any]) -> Llama:
    if options.keys() & {"chat_format", "chat_handler"}:
        raise TypeError("LlamaCpp uses the model's own template: pass chat_template to replace it")
    if isinstance(model, Llama):
        if options:
            raise TypeError(f"{', '.join(options)} cannot be set on a Llama that is already open")
    elif isinstance(model, (str, os.PathLike)):
        # Llama itself ignores a misspelt option.
        if unknown := sorted(options.keys() - native.model_options().keys()):
            raise TypeError(f"llama_cpp.Llama has no option {unknown[0]!r}")
        model = _open(model_file(model), _with_defaults(options))
    else:
        raise TypeError(f"expected a path or a llama_cpp.Llama, not {type(model).__name__}")
    check_decoder_only(model)
    if not native.has_weights(model):
        raise BackendError("a model opened with vocab_only=True has no weights to generate with")
    return model


def _with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    threads = options.get("n_threads") or usable_cores()
    batch_threads = options.get("n_threads_batch") or threads
    return _DEFAULTS | options | {"n_threads": threads, "n_threads_batch": batch_threads}


def usable_cores() -> int:
    """The physical cores, within the process's affinity and its container's quota.

    llama.cpp's threads spin while they wait for each other, so one too many is far slower.
    """
    with naming_missing_packages():
        from joblib import cpu_count

    return int(cpu_count(only_physical_cores=True))


def _open(path: Path, options: dict[str, Any]) -> Llama:
    for placement, notice in _placements(path, options):
        try:
            llm = native.open_model(str(path), placement | options)
        except (ValueError, RuntimeError) as error:
            failure = error
        else:
            if notice:
                warn(f"{path.name} does not fit the GPU, so {notice}; n_gpu_layers sets this")
            return llm
    raise UnloadableError(
        f"llama.cpp cannot load {path}: {_load_fault(path, failure)}"
    ) from failure


def _placements(path: Path, options: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """The ways to try, from all on the GPU to none, each with what to tell the user."""
    # A fork's own default may already choose for itself.
    if "n_gpu_layers" in options or native.model_options()["n_gpu_layers"] or not native.has_gpu():
        yield {}, ""
        return
    yield {"n_gpu_layers": _ALL_LAYERS}, ""
    try:
        with native.without_weights(str(path)) as llm:
            architecture = llm.metadata.get("general.architecture")
            layers = int(llm.metadata.get(f"{architecture}.block_count", 0))
    except BackendError:  # Then the fault is the file's.
        return
    for count in filter(None, dict.fromkeys(layers * quarters // 4 for quarters in (3, 2, 1))):
        yield {"n_gpu_layers": count}, f"only {count} of its {layers} layers run there"
    yield {"n_gpu_layers": 0, "op_offload": False}, "it runs on the CPU"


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
    if native.has_encoder(llm):
        kind = llm.metadata.get("general.architecture", "this model")
        raise BackendError(f"{kind} is an encoder-decoder model, and only decoders are supported")
