"""Launch configuration of the Triton kernels for deformable convolution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from retina_nets.ops.cuda.deform_conv_kernels import (
    backward_input_kernel,
    backward_weight_kernel,
    forward_kernel,
)


@dataclass(frozen=True)
class LayerSpec:
    """Compile-time constants of one layer. Batch size and image size are runtime arguments."""

    stride_y: int
    stride_x: int
    padding_y: int
    padding_x: int
    dilation_y: int
    dilation_x: int
    kernel_width: int
    tap_count: int
    point_count: int
    offset_channels: int
    packed: bool  # The offset tensor also holds the mask logits.
    in_channels: int
    out_channels: int
    group_in_channels: int
    group_out_channels: int
    offset_group_channels: int
    segment_channels: int
    precision: str


@lru_cache(256)
def _build_spec(
    in_channels: int,
    offset_channels: int,
    weight_shape: torch.Size,
    geometry: tuple[int, ...],
    packed: bool,
    allow_tf32: bool,
) -> LayerSpec:
    out_channels, group_in_channels, kernel_height, kernel_width = weight_shape
    tap_count, point_count = kernel_height * kernel_width, offset_channels // (3 if packed else 2)
    offset_group_channels = in_channels * tap_count // point_count
    stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x = geometry
    return LayerSpec(
        stride_y,
        stride_x,
        padding_y,
        padding_x,
        dilation_y,
        dilation_x,
        kernel_width=kernel_width,
        tap_count=tap_count,
        point_count=point_count,
        offset_channels=offset_channels,
        packed=packed,
        in_channels=in_channels,
        out_channels=out_channels,
        group_in_channels=group_in_channels,
        group_out_channels=out_channels * group_in_channels // in_channels,
        offset_group_channels=offset_group_channels,
        segment_channels=math.gcd(group_in_channels, offset_group_channels),
        # Three TF32 products match float32 accuracy.
        precision="tf32" if allow_tf32 else "tf32x3",
    )


def _get_problem(
    input: Tensor, offset: Tensor, weight: Tensor, geometry: Sequence[int], packed: bool
) -> tuple[LayerSpec, tuple[int, ...]]:
    """Return the layer's constants and the kernels' runtime sizes."""
    _, in_channels, height, width = input.shape
    batch_size, offset_channels, out_height, out_width = offset.shape
    allow_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    spec = _build_spec(
        in_channels, offset_channels, weight.shape, tuple(geometry), packed, allow_tf32
    )
    return spec, (batch_size * out_height * out_width, height, width, out_height, out_width)


def _fit_block(size: int, maximum: int) -> int:
    return min(max(1 << (size - 1).bit_length(), 16), maximum)


# Pixels, input channels and output channels of a block, then warps and pipeline stages. Not tuned.
BLOCK_SETTINGS = {
    "forward": (64, 64, 128, 4, 1),
    "input": (64, 32, 64, 4, 1),
    "weight": (64, 64, 128, 4, 1),
}


def _choose_blocks(kernel: str, spec: LayerSpec) -> dict[str, int]:
    block_pixels, block_in, block_out, warps, stages = BLOCK_SETTINGS[kernel]
    return {
        "BLOCK_PIXELS": block_pixels,
        "BLOCK_IN": _fit_block(spec.segment_channels, block_in),
        "BLOCK_OUT": _fit_block(spec.group_out_channels, block_out),
        "num_warps": warps,
        "num_stages": stages,
        "enable_fp_fusion": True,
    }


def _to_channels_last(*tensors: Tensor | None) -> list[Any]:
    return [t if t is None else t.contiguous(memory_format=torch.channels_last) for t in tensors]


def forward(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    geometry: Sequence[int],
    packed: bool,
    relu: bool,
) -> Tensor:
    """`input` and `weight` share a dtype. The other tensors may have any floating-point dtype."""
    spec, sizes = _get_problem(input, offset, weight, geometry, packed)
    shape = input.shape[0], spec.out_channels, *sizes[3:]
    output = torch.empty(
        shape, dtype=input.dtype, device=input.device, memory_format=torch.channels_last
    )
    blocks = _choose_blocks("forward", spec)
    program_count = (
        -(-sizes[0] // blocks["BLOCK_PIXELS"])
        * (spec.in_channels // spec.group_in_channels)
        * -(-spec.group_out_channels // blocks["BLOCK_OUT"])
    )
    tensors = _to_channels_last(input, offset, mask, weight)
    bias = None if bias is None else bias.contiguous()
    with torch.cuda.device_of(input):
        forward_kernel[program_count,](output, *tensors, bias, *sizes, spec, relu, **blocks)
    return output


def backward(
    grad_output: Tensor,
    needs_input_grad: Sequence[bool],
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    geometry: Sequence[int],
    packed: bool,
    _relu: bool,
) -> list[Tensor | None]:
    """Return the gradients of `input`, `offset`, `weight`, `bias` and `mask`."""
    spec, sizes = _get_problem(input, offset, weight, geometry, packed)
    tensors = _to_channels_last(grad_output, input, offset, mask, weight)
    grad_output, input, offset, mask, weight = tensors
    grad_input = grad_offset = grad_weight = grad_bias = grad_mask = None
    with torch.cuda.device_of(input):
        if needs_input_grad[0] or needs_input_grad[1] or needs_input_grad[4]:
            grad_input = (
                torch.zeros_like(input, dtype=torch.float32) if needs_input_grad[0] else None
            )
            grad_offset = torch.empty_like(offset)
            grad_mask = None if mask is None else torch.empty_like(mask)
            blocks = _choose_blocks("input", spec)
            program_count = -(-sizes[0] // blocks["BLOCK_PIXELS"]) * spec.point_count
            backward_input_kernel[program_count,](
                grad_input, grad_offset, grad_mask, *tensors, *sizes, spec, **blocks
            )
            grad_input = None if grad_input is None else grad_input.to(input.dtype)
        if needs_input_grad[2]:
            grad_weight = torch.zeros_like(weight, dtype=torch.float32)
            blocks = _choose_blocks("weight", spec)
            block_count = (
                spec.in_channels // spec.segment_channels * spec.tap_count
                * -(-spec.segment_channels // blocks["BLOCK_IN"])
                * -(-spec.group_out_channels // blocks["BLOCK_OUT"])
            )  # fmt: skip
            split_count = min(-(-sizes[0] // blocks["BLOCK_PIXELS"]), -(-2048 // block_count))
            backward_weight_kernel[block_count, split_count](
                grad_weight, *tensors[:4], *sizes, spec, **blocks
            )
            grad_weight = grad_weight.to(weight.dtype)
    if bias is not None and needs_input_grad[3]:
        grad_bias = grad_output.sum((0, 2, 3), dtype=torch.float32).to(bias.dtype)
    return [grad_input, grad_offset, grad_weight, grad_bias, grad_mask]
