"""Numba's cache on disk, made safe to lose: whatever goes wrong with it costs only a recompile."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps

from llamarail_jit.instructions import INSTRUCTIONS

# The folder that has what was compiled when the wheel was built. See `hatch_build.py`.
BUILT = "built"


class CheckedCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba freezes the table of instructions into the kernels, and watches only their own file.
        # It goes by that file's date, which an install changes.
        source = Path(function.__code__.co_filename)
        stamp = sha256(source.read_bytes()).digest(), repr(INSTRUCTIONS)
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)
        self._built = _CheckedFiles(str(source.with_name(BUILT)), self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # It is damaged, so the cache must serve.
            context.refresh()
            if built := self._built.load(self._index_key(signature, context.codegen())):
                return self._impl.rebuild(context, built)
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()  # Saving reads the index first, so it needs a sound one.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # The folder is full, or read-only and perhaps damaged too.
            super().save_overload(signature, compiled)


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Stores a checksum with the machine code, since running damaged code crashes the process.

    It also stores what the code was compiled for. Numba writes the index before the data, so after
    a failed save the index can name a file left by other source or another signature.
    """

    def save(self, key: Any, data: Any) -> None:
        payload = dumps((self._origin(key), data))
        super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: Any) -> Any:
        if (stored := super().load(key)) is None:
            return None
        checksum, payload = stored
        if zlib.crc32(payload) != checksum:
            return None
        origin, data = pickle.loads(payload)
        return data if origin == self._origin(key) else None

    def _origin(self, key: Any) -> tuple[Any, ...]:
        return self._version, self._source_stamp, key
