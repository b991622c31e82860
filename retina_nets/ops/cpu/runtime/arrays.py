"""Conversion between tensors and the NHWC arrays that kernels operate on."""

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from retina_nets.ops.cpu.runtime.buffer_pool import Array, allocate_empty
from retina_nets.ops.cpu.runtime.simd import LANES
from retina_nets.ops.cpu.runtime.threads import parallel_for
from retina_nets.ops.cpu.runtime.transpose import copy_transposed


def round_up(count: int, multiple: int = LANES) -> int:
    """Round `count` up to a multiple, by default of the vector length."""
    return -(-count // multiple) * multiple


def to_array(tensor: Tensor) -> Array:
    """Return `tensor` as a C-contiguous array."""
    return np.ascontiguousarray(tensor.numpy(force=True))


def to_nhwc_array(tensor: Tensor) -> Array:
    """Return (B, C, H, W) as a contiguous (B, H, W, C) array. Channels-last is not copied."""
    array = tensor.numpy(force=True).transpose(0, 2, 3, 1)
    if array.flags.c_contiguous:
        return array
    target = allocate_empty(*array.shape, dtype=array.dtype)
    copy_to_nhwc(target, tensor)
    return target


def copy_to_nhwc(target: Array, tensor: Tensor) -> None:
    """Copy a (B, C, H, W) tensor into a (B, H, W, C) array whose last axis is contiguous."""
    array = tensor.numpy(force=True)
    if array[0].flags.c_contiguous and array.shape[1] > 1:
        copy_transposed(target, array.reshape(*array.shape[:2], -1))
        return

    def copy_rows(start: int, stop: int) -> None:
        target[:, start:stop] = array[:, :, start:stop].transpose(0, 2, 3, 1)

    parallel_for(copy_rows, array.shape[2], 16 * array.size)


def to_nchw_tensor(array: Array) -> Tensor:
    """Return a (B, H, W, C) array as a channels-last (B, C, H, W) tensor, without a copy."""
    return torch.from_numpy(array.transpose(0, 3, 1, 2))


def flatten_pixels(array: Array) -> Array:
    """View (B, H, W, C) as (pixels, C)."""
    return array.reshape(-1, array.shape[-1])


def pad_bias(bias: Tensor | None, channels: int, dtype: DTypeLike = np.float32) -> Array:
    """Return the bias, or zeros, padded so that a full vector can be loaded at any channel."""
    values = np.zeros(channels + LANES, dtype)
    if bias is not None:
        values[:channels] = bias.numpy(force=True)
    return values
