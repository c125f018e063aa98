"""Who may use a `Llama`. llama.cpp crashes on two callers at once, or on a freed model."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakKeyDictionary, WeakMethod, WeakSet

from llama_cpp import Llama

from llamarail._errors import BackendError


class Dependent(Protocol):
    def close(self) -> None: ...


class Access:
    """It holds no reference to its model, which can then be collected as usual."""

    def __init__(self) -> None:
        self.is_closed = False
        # What must be freed before the model is.
        self.dependents: WeakSet[Dependent] = WeakSet()
        self._users: Counter[int] = Counter()
        self._user_left = threading.Condition()
        self._exclusive_lock = threading.RLock()
        self._unfinished: WeakMethod[Callable[[], None]] | None = None

    def check_open(self) -> None:
        if self.is_closed:
            raise BackendError("the model has been closed")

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
    def exclusive(self, finish: Callable[[], None] | None = None) -> Iterator[None]:
        """Have the model's context to oneself.

        A stream keeps state in the `Llama` between its calls. It passes `finish`, which runs it to
        its end and is called before anyone else gets the context.
        """
        with self._exclusive_lock, self.using():
            unfinished, self._unfinished = self._unfinished and self._unfinished(), None
            if unfinished and unfinished != finish:
                unfinished()
            self._unfinished = WeakMethod(finish) if finish else None
            yield

    def shut(self) -> bool:
        """Let nobody else in, wait for the other threads to leave, and say if all have left.

        This thread is still inside if a signal handler or a logits processor closes the model.
        """
        thread = threading.get_ident()
        with self._user_left:
            self.is_closed = True
            self._user_left.wait_for(lambda: self._users.keys() <= {thread})
            return not self._users

    def close(self) -> None:
        self.shut()
        for dependent in list(self.dependents):
            dependent.close()


_by_model: WeakKeyDictionary[Llama, Access] = WeakKeyDictionary()
_lock = threading.Lock()


def access_to(llm: Llama) -> Access:
    with _lock:
        if llm not in _by_model:
            access = _by_model[llm] = Access()
            access.is_closed = llm.model is None
            # `Llama.close` unwinds this stack, so the wait comes before anything is freed.
            llm._stack.callback(access.close)
        return _by_model[llm]
