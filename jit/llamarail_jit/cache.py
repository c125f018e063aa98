"""Numba's cache on disk, made safe to lose: whatever goes wrong with it costs only a recompile."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps

from llamarail_jit.instructions import INSTRUCTIONS


class CheckedCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba freezes the table of instructions into the kernels, and watches only their own file.
        stamp = self._impl.locator.get_source_stamp(), repr(INSTRUCTIONS)
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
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
