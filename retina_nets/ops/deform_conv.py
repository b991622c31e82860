"""Deformable convolution: the public function, argument checks and the choice of kernel."""

__lazy_modules__ = ["retina_nets.ops.cpu", "retina_nets.ops.cuda"]

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec

import torch
from torch import Tensor

from retina_nets.errors import RetinaNetsError
from retina_nets.ops.cpu import deform_conv as cpu_kernels
from retina_nets.ops.cuda import deform_conv as triton_kernels
from retina_nets.ops.deform_conv_reference import (
    deform_conv2d_linear,
    deform_conv2d_reference,
    deform_conv2d_torchvision,
)
from retina_nets.ops.dispatch import can_use_kernels, get_backend
from retina_nets.ops.layout import match_memory_format
from retina_nets.ops.registration import register_operator
from retina_nets.ops.tracing import register_fx_leaf
from retina_nets.utils.validation import parse_pair

type Pair = int | Sequence[int]

# The kernels clamp coordinates in float32, and index pixels in int32.
_MAX_SIDE_LENGTH = 2**24 - 4
_MAX_PIXEL_COUNT = 2**31 - 1
_HAS_TRITON = find_spec("triton") is not None
_IS_TRITON_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


@register_fx_leaf
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """Deformable convolution, with the signature and results of torchvision's `deform_conv2d`.

    `y(p) = Σ w_i · x(p + p_i + Δp_i) · m_i`, sampled bilinearly, and zero outside the image
    (Dai et al. 2017; Zhu et al. 2019).

    Args:
        input: (B, C, H, W).
        offset: (B, 2·offset_groups·kh·kw, out_H, out_W), interleaved as (Δy, Δx).
        weight: (out_channels, C / groups, kh, kw).
        bias: (out_channels,).
        stride: The distance between output positions.
        padding: The zero padding on each side.
        dilation: The distance between kernel taps.
        mask: (B, offset_groups·kh·kw, out_H, out_W).

    Returns:
        (B, out_channels, out_H, out_W), in the memory format and dtype of `input`. The Triton
        kernels return the autocast dtype under autocast.

    Raises:
        RetinaNetsError: The shapes, devices or dtypes are inconsistent.

    Example:
        >>> x, weight = torch.randn(1, 4, 8, 8), torch.randn(6, 4, 3, 3)
        >>> deform_conv2d(x, torch.zeros(1, 18, 8, 8), weight, padding=1).shape
        torch.Size([1, 6, 8, 8])
    """
    geometry = _parse_conv_parameters(stride, padding, dilation)
    return _run_deform_conv(input, offset, weight, bias, mask, geometry, packed=False, relu=False)


@register_fx_leaf
def packed_deform_conv2d(
    input: Tensor,
    offset_and_mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    *,
    modulated: bool,
    relu: bool = False,
) -> Tensor:
    """`deform_conv2d` on a predictor's output: the offsets, then mask logits if `modulated`."""
    geometry = _parse_conv_parameters(stride, padding, dilation)
    return _run_deform_conv(input, offset_and_mask, weight, bias, None, geometry, modulated, relu)


def _parse_conv_parameters(stride: Pair, padding: Pair, dilation: Pair) -> list[int]:
    return [
        *parse_pair("stride", stride, 1),
        *parse_pair("padding", padding, 0),
        *parse_pair("dilation", dilation, 1),
    ]


def _run_deform_conv(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    geometry: list[int],
    packed: bool,
    relu: bool,
) -> Tensor:
    _validate_inputs(x, offset, weight, bias, mask, geometry, packed)
    implementation = _select_implementation(x, weight)
    if implementation is _triton_kernel:
        is_autocast = torch.is_autocast_enabled(x.device.type)
        dtype = torch.get_autocast_dtype(x.device.type) if is_autocast else x.dtype
        arguments = x.to(dtype), offset, weight.to(dtype), bias, mask
        return match_memory_format(implementation(*arguments, geometry, packed, relu), x)
    dtype = torch.promote_types(x.dtype, torch.float32)
    tensors = [None if t is None else t.to(dtype) for t in (x, offset, weight, bias, mask)]
    return match_memory_format(implementation(*tensors, geometry, packed, relu).to(x.dtype), x)


def _select_implementation(x: Tensor, weight: Tensor) -> Callable[..., Tensor]:
    if not can_use_kernels() or x.numel() == 0 or x.is_meta:
        return deform_conv2d_reference
    batch_size, channels, height, width = x.shape
    padded_pixel_count = batch_size * (height + 4) * (width + 4)
    if max(height, width) > _MAX_SIDE_LENGTH or padded_pixel_count > _MAX_PIXEL_COUNT:
        raise RetinaNetsError(f"input {tuple(x.shape)} exceeds 2^24 pixels a side or 2^31 in total")
    if get_backend() == "triton":
        if obstacle := _get_triton_obstacle(x):
            raise RetinaNetsError(f"The backend 'triton' cannot run: {obstacle}")
        return _triton_kernel
    if x.is_cuda:
        return deform_conv2d_torchvision
    if not x.is_cpu:
        return deform_conv2d_reference
    # On a map of a few pixels, packing large weights for the kernel takes longer than using them.
    is_weight_bound = weight.numel() > 2**19 and batch_size * height * width <= 36
    if is_weight_bound and weight.shape[1] == channels and not torch.is_autocast_enabled("cpu"):
        return deform_conv2d_linear
    return _cpu_kernel


def _get_triton_obstacle(x: Tensor) -> str | None:
    if not _HAS_TRITON:
        return "triton is not installed"
    if not (x.is_cuda or _IS_TRITON_INTERPRETED):
        return f"input is on {x.device}, and not on a CUDA device"
    return "it does not support float64" if x.dtype == torch.float64 else None


def _validate_inputs(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    geometry: Sequence[int],
    packed: bool,
) -> None:
    for name, tensor in (("input", x), ("offset", offset), ("weight", weight)):
        if tensor.dim() != 4 or 0 in tensor.shape[name != "weight" :]:
            raise RetinaNetsError(
                f"{name} must have 4 non-empty dimensions, not {tuple(tensor.shape)}"
            )
    if not x.is_floating_point():
        raise RetinaNetsError(f"input must be a floating-point tensor, not {x.dtype}")
    batch_size, channels = x.shape[:2]
    out_channels, group_in_channels = weight.shape[:2]
    if channels % group_in_channels or out_channels % (channels // group_in_channels):
        raise RetinaNetsError(
            f"weight {tuple(weight.shape)} does not divide input {tuple(x.shape)} into groups"
        )
    out_size = [
        (length + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1
        for length, kernel_size, stride, padding, dilation in zip(
            x.shape[2:], weight.shape[2:], geometry[:2], geometry[2:4], geometry[4:], strict=True
        )
    ]
    if out_size[0] < 1 or out_size[1] < 1:
        raise RetinaNetsError(
            f"input {tuple(x.shape)} is smaller than weight {tuple(weight.shape)}"
        )
    tap_count = weight.shape[2] * weight.shape[3]
    channels_per_group = (3 if packed else 2) * tap_count
    offset_groups = offset.shape[1] // channels_per_group
    if offset.shape[1] % channels_per_group or channels % offset_groups:
        raise RetinaNetsError(
            f"offset {tuple(offset.shape)} must have {channels_per_group} channels per offset "
            f"group, and the number of groups must divide the input's {channels} channels"
        )
    for name, operand, expected_shape in (
        ("offset", offset, (batch_size, offset.shape[1], *out_size)),
        ("mask", mask, (batch_size, offset_groups * tap_count, *out_size)),
        ("weight", weight, tuple(weight.shape)),
        ("bias", bias, (out_channels,)),
    ):
        if operand is None:
            continue
        if tuple(operand.shape) != expected_shape:
            raise RetinaNetsError(
                f"{name} must have shape {expected_shape}, not {tuple(operand.shape)}"
            )
        if operand.device != x.device:
            raise RetinaNetsError(f"{name} is on {operand.device}, but input is on {x.device}")
        if (operand.dtype == torch.float64) != (x.dtype == torch.float64):
            raise RetinaNetsError(f"{name} is {operand.dtype}, but input is {x.dtype}")


def _get_output_shape(x: Tensor, offset: Tensor, weight: Tensor, *_: object) -> Sequence[int]:
    return x.shape[0], weight.shape[0], *offset.shape[2:]


_cpu_kernel = register_operator(
    "deform_conv",
    deform_conv2d_reference,
    _get_output_shape,
    lambda: cpu_kernels.forward,
    lambda: cpu_kernels.backward,
    has_fused_relu=True,
)
_triton_kernel = register_operator(
    "deform_conv_triton",
    deform_conv2d_reference,
    _get_output_shape,
    lambda: triton_kernels.forward,
    lambda: triton_kernels.backward,
    device_types=("cuda", "cpu"),  # Triton's interpreter runs on CPU tensors.
    has_fused_relu=True,
)
