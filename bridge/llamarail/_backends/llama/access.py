"""Who may use a `Llama`. llama.cpp crashes on two callers at once, or on a freed model."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakKeyDictionary, WeakSet

from llama_cpp import Llama

from llamarail._backends.llama import native
from llamarail._errors import BackendError

CLOSED = "the model has been closed"
_FORKED = (
    "this process was forked while another thread used the model, which is unusable here: "
    'start processes with multiprocessing\'s "spawn" method, or fork while the model is idle'
)


class Dependent(Protocol):
    def close(self) -> None:
        """Free whatever must be freed before the model is."""

    def forget_threads(self) -> bool:
        """Start afresh in a forked child, and say whether a thread of the parent was at work."""


class Access:
    """It holds no reference to its model, which can then be collected as usual."""

    def __init__(self) -> None:
        # Why the model cannot be used, if it cannot.
        self.refusal: str | None = None
        self.dependents: WeakSet[Dependent] = WeakSet()
        self._users: Counter[int] = Counter()
        self._user_left = threading.Condition()
        self._exclusive_lock = threading.RLock()

    def check_open(self) -> None:
        if self.refusal:
            raise BackendError(self.refusal)

    @contextmanager
    def using(self) -> Iterator[None]:
        """Keep the model from being freed. Any number of threads may do so at once."""
        thread = threading.get_ident()
        with self._user_left:
            self.check_open()
            self._users[thread] += 1
        try:
            yield
        finally:
            with self._user_left:
                self._users -= Counter([thread])
                self._user_left.notify_all()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Have the model's context to oneself."""
        with self._exclusive_lock, self.using():
            yield

    def shut(self) -> bool:
        """Let nobody else in, wait for the other threads to leave, and say if all have left.

        This thread is still inside if a signal handler or a logits processor closes the model.
        """
        thread = threading.get_ident()
        with self._user_left:
            self.refusal = CLOSED
            self._user_left.wait_for(lambda: self._users.keys() <= {thread})
            return not self._users

    def close(self) -> None:
        self.shut()
        for dependent in list(self.dependents):
            dependent.close()

    def forget_threads(self) -> None:
        """A forked child has only the thread that forked. The others' work is left half done."""
        were_at_work = [dependent.forget_threads() for dependent in self.dependents]
        others = self._users.keys() - {threading.get_ident()}
        for thread in others:
            del self._users[thread]
        self._user_left, self._exclusive_lock = threading.Condition(), threading.RLock()
        if others or any(were_at_work):
            self.refusal = self.refusal or _FORKED


_by_model: WeakKeyDictionary[Llama, Access] = WeakKeyDictionary()
_lock = threading.Lock()


def access_to(llm: Llama) -> Access:
    with _lock:
        if llm not in _by_model:
            access = _by_model[llm] = Access()
            access.refusal = CLOSED if native.is_closed(llm) else None
            native.before_closing(llm, access.close)
        return _by_model[llm]


def _forget_threads() -> None:
    _lock.release()
    for access in _by_model.values():
        access.forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_threads
    )
