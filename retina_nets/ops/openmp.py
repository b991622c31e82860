"""Access to the OpenMP runtime that torch uses."""

import ctypes
import os
from collections.abc import Callable

import torch

_CALLBACK_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_OMP_PAUSE_SOFT = 1
# Symbol lookup in torch's extension module also searches the libraries that it links.
_library = ctypes.CDLL(torch._C.__file__)

HAS_GOMP_INTERFACE = hasattr(_library, "GOMP_parallel_start")


def run_on_openmp_threads(function: Callable[..., None], thread_count: int) -> None:
    """Call `function` on this thread and on up to `thread_count - 1` of torch's, and wait."""
    callback = _CALLBACK_TYPE(function)
    outer_level = _library.omp_get_level()
    try:
        _library.GOMP_parallel_start(callback, None, thread_count)
        function()  # Not through ctypes, so that a KeyboardInterrupt propagates.
        _library.GOMP_parallel_end()
    finally:
        # A KeyboardInterrupt in an audit hook cancels a foreign call, including either one above.
        if _library.omp_get_level() > outer_level:
            _library.GOMP_parallel_end()


def register_fork_handler() -> None:
    """Stop the idle threads before each fork. A child would wait forever for its parent's."""
    if hasattr(os, "register_at_fork") and hasattr(_library, "omp_pause_resource_all"):
        os.register_at_fork(before=lambda: _library.omp_pause_resource_all(_OMP_PAUSE_SOFT))
