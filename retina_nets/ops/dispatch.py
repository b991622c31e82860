"""The choice between an operator's kernels and its reference implementation."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from retina_nets.utils.validation import validate_choice

BACKENDS = "auto", "reference", "triton"

_backend = os.environ.get("RETINA_NETS_BACKEND") or "auto"


def get_backend() -> str:
    """Return the backend in use: that of `use_backend`, of `RETINA_NETS_BACKEND`, or `auto`."""
    if _backend not in BACKENDS:
        validate_choice("RETINA_NETS_BACKEND", _backend, BACKENDS)
    return _backend


@contextmanager
def use_backend(backend: str) -> Iterator[None]:
    """Select the implementation of all operators, in every thread of the process.

    Args:
        backend: `auto` selects the fastest supported kernel. `reference` runs plain torch
            operators only. `triton` requires the Triton kernels for deformable convolution.

    Raises:
        RetinaNetsError: `backend` is unknown.

    Example:
        >>> with use_backend("reference"):
        ...     get_backend()
        'reference'
    """
    global _backend
    validate_choice("backend", backend, BACKENDS)
    previous_backend, _backend = _backend, backend
    try:
        yield
    finally:
        _backend = previous_backend


def is_transform_active() -> bool:
    """Return whether a `torch.func` transform or forward-mode differentiation is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_tracing_for_export() -> bool:
    """Return whether a graph is being recorded that must be valid for other input sizes."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def can_use_kernels() -> bool:
    """Return whether custom operators may replace the reference implementations.

    Exporters, `torch.func` transforms and dispatch modes such as `FlopCounterMode` have rules for
    torch's own operators only, so they always get the reference implementations.
    """
    if get_backend() == "reference" or is_tracing_for_export() or is_transform_active():
        return False
    return torch.compiler.is_compiling() or not is_in_torch_dispatch_mode()


def can_use_float32_kernel(*tensors: Tensor | None) -> bool:
    """Return whether a CPU kernel that supports only float32 may process `tensors`."""
    for tensor in tensors:
        if tensor is not None and not (
            tensor.dtype == torch.float32 and tensor.is_cpu and tensor.numel() > 0
        ):
            return False
    return not torch.is_autocast_enabled("cpu") and can_use_kernels()
