"""Conversion of an output to the memory format of the caller's input."""

__lazy_modules__ = ["retina_nets.ops.cpu"]

import torch
from torch import Tensor

from retina_nets.ops.cpu import transpose
from retina_nets.ops.dispatch import (
    can_use_float32_kernel,
    is_tracing_for_export,
    is_transform_active,
)
from retina_nets.ops.registration import register_operator
from retina_nets.ops.tracing import register_fx_leaf

# Below this size, the overhead of calling a kernel exceeds the time of torch's operator.
_MIN_ELEMENT_COUNT = 2**15


@register_fx_leaf
def match_memory_format(output: Tensor, reference: Tensor) -> Tensor:
    """Return `output` as a contiguous tensor if `reference` is contiguous, as `conv2d` does."""
    if is_tracing_for_export() or not reference.is_contiguous() or output.is_contiguous():
        return output
    use_kernel = can_use_float32_kernel(output) and not torch.compiler.is_compiling()
    if not use_kernel or output.numel() < _MIN_ELEMENT_COUNT:
        return output.contiguous()
    # View (B, C, H, W) as (B, H*W, C, 1); its channels_last copy has the strides of a contiguous
    # NCHW tensor.
    transposed: Tensor = _transpose_kernel(output.flatten(2).mT[..., None])
    return transposed.squeeze(3).mT.view(output.shape)


@register_fx_leaf
def to_channels_last(x: Tensor) -> Tensor:
    """Return `x` in the channels-last memory format, which the kernels compute in."""
    if is_tracing_for_export() or is_transform_active():  # vmap cannot query memory formats.
        return x
    return x.contiguous(memory_format=torch.channels_last)


def is_large_channels_last(x: Tensor) -> bool:
    """Return whether a kernel of one pass over `x` needs no copy, and outweighs its overhead."""
    return (
        x.dim() == 4
        and x.numel() >= _MIN_ELEMENT_COUNT
        and x.is_contiguous(memory_format=torch.channels_last)
        and not x.is_contiguous()
    )


def _copy_channels_last(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.channels_last)


_transpose_kernel = register_operator(
    "transpose",
    _copy_channels_last,
    lambda x: x.shape,
    lambda: transpose.forward,
    lambda: transpose.backward,
)
