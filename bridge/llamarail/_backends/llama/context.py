"""Opening a model, and asking it for the next token's logits."""

import inspect
import threading
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import llama_cpp
import numpy as np
from llama_cpp import Llama
from numpy.typing import NDArray

from llamarail._errors import BackendError

# llama-cpp-python's default of 512 is too small for a schema and a document, and a model's full
# context can take many gigabytes.
DEFAULT_CONTEXT = 8192

_locks: WeakKeyDictionary[Llama, threading.RLock] = WeakKeyDictionary()


class UnloadableError(BackendError):
    """A model's file is there, and llama.cpp refuses it."""


def open_model(path: Path, options: dict[str, Any]) -> Llama:
    # Llama itself ignores a misspelt option.
    if unknown := sorted(options.keys() - inspect.signature(Llama).parameters.keys()):
        raise TypeError(f"llama_cpp.Llama has no option {unknown[0]!r}")
    if not path.is_file():
        raise BackendError(f"there is no model file at {path}")
    try:
        return Llama(str(path), **{"n_ctx": DEFAULT_CONTEXT, "verbose": False, **options})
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


def lock_for(llm: Llama) -> threading.RLock:
    """The lock that guards a model's one context."""
    return _locks.setdefault(llm, threading.RLock())


def check_open(llm: Llama) -> None:
    """llama.cpp would crash on a model that has been freed."""
    if llm.model is None:
        raise BackendError("the model has been closed")


def check_decoder_only(llm: Llama) -> None:
    """llama.cpp would abort the process on a decoder that waits for an encoder's output."""
    check_open(llm)
    if llama_cpp.llama_model_has_encoder(llm.model):
        kind = llm.metadata.get("general.architecture", "this model")
        raise BackendError(f"{kind} is an encoder-decoder model, and only decoders are supported")


class Context:
    """One generation's tokens. They are evaluated, in one batch, only when logits are wanted."""

    def __init__(self, llm: Llama, prompt: list[int]) -> None:
        self._llm = llm
        self._lock = lock_for(llm)
        self._tokens = np.empty(llm.n_ctx(), np.intc)
        self._tokens[: len(prompt)] = prompt
        self._length = len(prompt)

    def append(self, token: int) -> None:
        self._tokens[self._length] = token
        self._length += 1

    def logits(self) -> NDArray[np.single]:
        llm = self._llm
        with self._lock:
            check_open(llm)
            self._rewind()
            try:
                llm.eval(self._tokens[llm.n_tokens : self._length].tolist())
            except RuntimeError as error:
                raise BackendError(f"llama.cpp failed: {error}") from error
            row = llama_cpp.llama_get_logits_ith(llm.ctx, -1)
            if not row:
                raise BackendError("this model gives no logits, so it cannot write text")
            return np.ctypeslib.as_array(row, (llm.n_vocab(),)).copy()

    def _rewind(self) -> None:
        """Keep what the model's cache shares with these tokens, short of the last one.

        Doing so at every step also keeps a stream right if the model is used while it is paused.
        """
        llm = self._llm
        shared = min(llm.n_tokens, self._length - 1)
        differences = np.flatnonzero(llm.input_ids[:shared] != self._tokens[:shared])
        if differences.size:
            shared = int(differences[0])
        if shared == llm.n_tokens:
            return
        if llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(llm.ctx), 0, shared, -1):
            llm.n_tokens = shared
        else:  # A recurrent model cannot forget part of its input.
            llm.reset()  # type: ignore[no-untyped-call]
