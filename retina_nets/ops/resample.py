"""Downsampling and upsampling of feature maps of any size."""

__lazy_modules__ = ["retina_nets.ops.cpu"]

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from retina_nets.ops.cpu import pooling, upsample
from retina_nets.ops.dispatch import can_use_float32_kernel, is_tracing_for_export
from retina_nets.ops.layout import is_large_channels_last
from retina_nets.ops.registration import register_operator
from retina_nets.ops.tracing import register_fx_leaf
from retina_nets.ops.windows import divide_ceil

_MIN_KERNEL_CHANNELS = 8


@register_fx_leaf
def max_pool(x: Tensor) -> Tensor:
    """Apply 2x2 max pooling. An odd last row or column is kept."""
    return _pool_cells(x, 2, is_max=True)


@register_fx_leaf
def average_pool(x: Tensor, size: int) -> Tensor:
    """Return the mean of each `size` x `size` cell. Partial cells exclude the padding."""
    return x if size == 1 else _pool_cells(x, size, is_max=False)


def _pool_cells(x: Tensor, size: int, is_max: bool) -> Tensor:
    # With a backward pass, torch's operator is faster: it stores the indices of the maxima.
    use_kernel = not x.requires_grad and can_use_float32_kernel(x) and is_large_channels_last(x)
    return (_pooling_kernel if use_kernel else _pooling_reference)(x, size, is_max)


def _pooling_reference(x: Tensor, size: int, is_max: bool) -> Tensor:
    if is_max:
        return F.max_pool2d(x, size, ceil_mode=True)
    return F.avg_pool2d(x, size, ceil_mode=True, count_include_pad=False)


@register_fx_leaf
def upsample_to(x: Tensor, reference: Tensor, factor: int = 2) -> Tensor:
    """Upsample `x` bilinearly by `factor`, and crop it to the size of `reference`.

    Cropping, unlike resizing, keeps each pixel aligned with the cell that it was pooled from.
    """
    # The kernel is vectorized over the channels, so it requires several.
    if factor == 2 and can_use_float32_kernel(x) and x.shape[1] >= _MIN_KERNEL_CHANNELS:
        return _upsample_kernel(x, [min(reference.shape[i], 2 * x.shape[i]) for i in (2, 3)])
    return _upsample_and_crop(x, reference.shape[2:], factor)


def _upsample_and_crop(x: Tensor, size: Sequence[int], factor: int) -> Tensor:
    upsampled = F.interpolate(x, scale_factor=factor, mode="bilinear")
    if is_tracing_for_export():
        return crop_or_pad(upsampled, size[0], size[1])
    return upsampled[:, :, : size[0], : size[1]]


def _upsample_reference(x: Tensor, size: Sequence[int]) -> Tensor:
    return _upsample_and_crop(x, size, 2)


def crop_or_pad(x: Tensor, height: int, width: int) -> Tensor:
    """Crop or zero-pad the bottom and right. Unlike a slice, this adds no guard in export."""
    if not is_tracing_for_export() and x.shape[2:] == (height, width):
        return x
    return F.pad(x, (0, width - x.shape[3], 0, height - x.shape[2]))


_pooling_kernel = register_operator(
    "pooling",
    _pooling_reference,
    lambda x, size, _: (*x.shape[:2], *(divide_ceil(length, size) for length in x.shape[2:])),
    lambda: pooling.forward,
    get_backward=None,
)
_upsample_kernel = register_operator(
    "upsample",
    _upsample_reference,
    lambda x, size: (*x.shape[:2], *size),
    lambda: upsample.forward,
    lambda: upsample.backward,
)
