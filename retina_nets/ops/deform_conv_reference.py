"""Deformable convolution without custom kernels.

`geometry` is (stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x). If `packed`,
`offset` also holds the mask logits.
"""

__lazy_modules__ = ["torchvision"]

from collections.abc import Sequence

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor


def split_offset_and_mask(offset_and_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Split a modulated predictor's output into the offsets and the mask."""
    offset_channels = offset_and_mask.shape[1] // 3 * 2
    return offset_and_mask[:, :offset_channels], offset_and_mask[:, offset_channels:].sigmoid()


def deform_conv2d_reference(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    geometry: Sequence[int],
    packed: bool,
    relu: bool,
) -> Tensor:
    """Sample the input at every kernel tap, then apply a 1x1 convolution."""
    samples = _sample_taps(x, offset, mask, weight.shape[2:], geometry, packed)
    groups = int(x.shape[1]) // int(weight.shape[1])
    output = F.conv2d(samples, weight.flatten(1)[:, :, None, None], bias, groups=groups)
    return output.relu() if relu else output


def deform_conv2d_linear(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    geometry: Sequence[int],
    packed: bool,
    relu: bool,
) -> Tensor:
    """Multiply the samples of all images by an ungrouped `weight` at once, without copying it."""
    samples = _sample_taps(x, offset, mask, weight.shape[2:], geometry, packed)
    patches = samples.movedim(1, 3).unflatten(3, weight.shape[1:])
    if not weight.is_contiguous():  # Channels-last
        patches, weight = patches.movedim(3, 5), weight.movedim(1, 3)
    output = F.linear(patches.flatten(3).contiguous(), weight.flatten(1), bias).movedim(3, 1)
    return output.relu() if relu else output


def _sample_taps(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    kernel_size: Sequence[int],
    geometry: Sequence[int],
    packed: bool,
) -> Tensor:
    """Return the modulated samples, as (B, C·kh·kw, out_H, out_W)."""
    if packed:
        offset, mask = split_offset_and_mask(offset)
    stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x = geometry
    kernel_height, kernel_width = map(int, kernel_size)
    tap_count = kernel_height * kernel_width
    offset_groups = int(offset.shape[1]) // (2 * tap_count)
    images = x.unflatten(1, (offset_groups, -1)).flatten(0, 1)
    shifts = _sanitize_offsets(offset).unflatten(1, (offset_groups, tap_count, 2)).flatten(0, 1)
    tap = torch.arange(tap_count, device=x.device)[:, None, None]
    rows = torch.arange(offset.shape[2], device=x.device)[:, None] * stride_y - padding_y
    columns = torch.arange(offset.shape[3], device=x.device) * stride_x - padding_x
    sample_y = rows + tap // kernel_width * dilation_y + shifts[:, :, 0]
    sample_x = columns + tap % kernel_width * dilation_x + shifts[:, :, 1]
    height, width = x.shape[2:]
    grid = torch.stack([(2 * sample_x + 1) / width - 1, (2 * sample_y + 1) / height - 1], dim=-1)
    samples: Tensor = F.grid_sample(images, grid.flatten(1, 2), align_corners=False)
    samples = samples.unflatten(2, (tap_count, -1)).unflatten(0, (x.shape[0], offset_groups))
    if mask is not None:
        samples = samples * mask.unflatten(1, (offset_groups, 1, tap_count))
    return samples.flatten(1, 3)


def deform_conv2d_torchvision(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    geometry: Sequence[int],
    packed: bool,
    relu: bool,
) -> Tensor:
    """Call torchvision's operator."""
    if packed:
        offset, mask = split_offset_and_mask(offset)
    output: Tensor = torchvision.ops.deform_conv2d(
        x, _sanitize_offsets(offset), weight, bias, geometry[:2], geometry[2:4], geometry[4:], mask
    )
    return output.relu() if relu else output


def _sanitize_offsets(offset: Tensor) -> Tensor:
    """Replace NaN and huge offsets by a value that is outside any image and fits in int32."""
    return torch.where(offset.abs() < 2.0**25, offset, -(2.0**25))
