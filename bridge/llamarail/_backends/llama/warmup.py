"""Has Numba compile the kernels before they are needed, by using each on a tiny vocabulary."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, cast

import numpy as np

from llamarail._decode.sequence import apply_mask
from llamarail._engine.closing import Closer
from llamarail._engine.matcher import Matcher, mask_of
from llamarail._engine.vocabulary import Vocabulary
from llamarail._errors import BackendError
from llamarail._frontends.text import from_regex
from llamarail_jit import compiler, dfa

_NOTICE = "llamarail: compiling the Numba kernels, which takes 10 to 20 seconds after an install"


def compile_all() -> str:
    """Compile every kernel into Numba's cache, and return its folder."""
    if compiler.NUMBA_ERROR:
        raise BackendError(f"Numba cannot be imported ({compiler.NUMBA_ERROR})")
    folder: str | None = cast(Any, dfa.advance).stats.cache_path
    if folder is None:
        raise BackendError("no folder for Numba's cache is writable: set NUMBA_CACHE_DIR")
    with _on_compiling(_announce):
        _use_common_kernels()
        _use_other_kernels()
    return folder


class Warmup:
    """A thread that compiles the kernels which every request needs, or loads them if cached."""

    def __init__(self) -> None:
        # Set as soon as Numba has missed its cache, or else when the thread ends.
        self._has_checked_cache = threading.Event()
        self._has_ended = False
        # Not a daemon: the process could crash if it exited while LLVM was at work.
        self._thread = threading.Thread(target=self._run, name="llamarail-warmup")
        self._thread.start()
        if hasattr(os, "register_at_fork"):  # A child would inherit Numba's lock, held for ever.
            os.register_at_fork(before=self._thread.join)

    def is_compiling(self) -> bool:
        self._has_checked_cache.wait()
        return not self._has_ended

    def wait(self) -> None:
        """The caller's thread gives the notice, since loading a model mutes standard error."""
        if self.is_compiling():
            _announce()
        self._thread.join()

    def _run(self) -> None:
        try:
            # Any error recurs in the first request, which can raise it to a caller.
            with suppress(Exception), _on_compiling(self._has_checked_cache.set):
                _use_common_kernels()
        finally:
            self._has_ended = True
            self._has_checked_cache.set()


@cache
def start_warmup() -> Warmup:
    """The one for this process."""
    return Warmup()


@cache
def _announce() -> None:
    """Once in a process, and only on a terminal."""
    if sys.stderr and sys.stderr.isatty():
        print(_NOTICE, file=sys.stderr, flush=True)


@contextmanager
def _on_compiling(notify: Callable[[], None]) -> Iterator[None]:
    """Notify whenever this thread starts to compile, and stop it if the program has ended."""
    from numba.core import event

    thread = threading.current_thread()

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            if threading.current_thread() is not thread:
                return
            if not threading.main_thread().is_alive():
                raise SystemExit
            notify()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


def _matcher(pattern: str) -> Matcher:
    return from_regex(pattern).matcher(Vocabulary([b"a", b"b", b""], [2]))


def _use_common_kernels() -> None:
    matcher = _matcher("ab")
    matcher.accept_token(0)
    matcher.allowed_tokens()


def _use_other_kernels() -> None:
    """Those for long counts, for closing, for the logits callback and for tables that grow."""
    matcher = _matcher("a{0,9999}b")
    Closer(matcher).mask(budget=1)
    logits = np.zeros(6, np.float32)
    for row in (logits, logits[::2]):  # Numba compiles one version for each layout.
        apply_mask(mask_of(matcher), row, vocabulary_size=3)
    for _ in range(9999):
        matcher.accept_token(0)
