"""Compilation of kernels, with a disk cache whose failures only cause recompilation."""

import hashlib
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.extending import register_jitable

# Kernels do not allocate, so reference counting and its atomic operations are disabled.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Numba invalidates a kernel only when its own file changes, but kernels inline other files.
_SOURCE_HASH = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()


class _ChecksummedCacheFile(IndexDataCacheFile):
    """Stores machine code with zlib's checksum. LLVM aborts the process on corrupt code."""

    def _save_data(self, name: str, data: object) -> None:
        with self._open_for_write(self._data_path(name)) as file:
            file.write(zlib.compress(self._dump(data), level=1))

    def _load_data(self, name: str) -> Any:
        return pickle.loads(zlib.decompress(Path(self._data_path(name)).read_bytes()))


class _FaultTolerantCache(FunctionCache):
    """Treats an unreadable entry as a miss, and ignores a failed write."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedCacheFile(
            self.cache_path, self._impl.filename_base, _SOURCE_HASH
        )

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # The base class imports all of Numba's compiler here, which cached code does not require.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(signature, target_context)
        except Exception:  # A corrupt index can raise any exception type.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, data)


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # Numba found no writable cache directory.
        dispatcher._cache = _FaultTolerantCache(function)
    return cast("F", dispatcher)


def jit_subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call, without specializing on constant arguments."""
    return cast("F", register_jitable(no_cpython_wrapper=True, **_OPTIONS)(function))


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a function into each of its callers."""
    register = register_jitable(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
    return cast("F", register(function))
