"""The decorators that compile kernels, with or without a cache, and with or without Numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

NUMBA_ERROR: Exception | None = None
try:
    import numba

    from llamarail_jit.cache import CheckedCache
except Exception as error:  # A broken install raises more than ImportError.
    NUMBA_ERROR = error

# Kernels allocate nothing, so they can do without Numba's reference counts, which would otherwise
# be raised and lowered for every table on every inner call.
_OPTIONS = {"nogil": True, "_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    if NUMBA_ERROR or numba.config.DISABLE_JIT:
        return function
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # No folder is writable, or the source is in an archive.
        dispatcher._cache = CheckedCache(function)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """Compile a function that only kernels in the same file call."""
    return _compile_helper(function)


def inlined(function: Function) -> Function:
    """A helper that is always inlined, as passing it every table would cost more than its work."""
    return _compile_helper(function, forceinline=True)


def single_caller(function: Function) -> Function:
    """A helper that Numba compiles only inside its one caller, which saves compile time."""
    return _compile_helper(function, inline="always")


def _compile_helper(function: Function, **inlining: Any) -> Function:
    if NUMBA_ERROR or numba.config.DISABLE_JIT:
        return function
    dispatcher = numba.njit(no_cpython_wrapper=True, **inlining, **_OPTIONS)(function)
    resolve = dispatcher.get_call_template

    # Left alone, Numba compiles a copy for each mix of literals, int32 and int64 that callers pass.
    def resolve_as_int64(arguments: Any, keywords: Any) -> Any:
        integer = numba.types.Integer
        return resolve([numba.int64 if isinstance(t, integer) else t for t in arguments], keywords)

    dispatcher.get_call_template = resolve_as_int64
    return cast(Function, dispatcher)


class Direct(Generic[Result]):
    """Calls a kernel's machine code directly, for callers that always pass the same types.

    Numba's dispatcher works out the type of every table on every call, which takes longer than a
    typical mask. `call` does it the first time only, and nothing checks the types after that.
    """

    call: Callable[..., Result]

    def __init__(self, function: Callable[..., Result]) -> None:
        def first_call(*arguments: Any) -> Result:
            entry = cast(Any, function).compile(tuple(map(numba.typeof, arguments)))
            self.call = cast(Callable[..., Result], entry)
            return self.call(*arguments)

        self.call = first_call if hasattr(function, "overloads") else function
