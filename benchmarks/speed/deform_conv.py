"""`deform_conv2d` against torchvision's, and against a plain convolution."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from benchmarks.speed.timing import (
    Call,
    compute_geometric_means,
    create_call,
    time_interleaved,
    to_channels_last,
)
from benchmarks.storage import Rows
from retina_nets.ops import deform_conv2d

DIRECTIONS = {"forward": False, "forward and backward": True}
# Batch size, input channels, output channels, height, width
SHAPES = [
    (8, 16, 16, 64, 64),
    (8, 32, 32, 64, 64),
    (8, 64, 64, 32, 32),
    (8, 128, 128, 16, 16),
    (1, 32, 32, 384, 384),
    (3, 24, 40, 57, 83),
    (1, 48, 96, 101, 67),
    (2, 256, 256, 19, 23),
    (1, 160, 72, 45, 45),
    (5, 17, 130, 31, 50),
]
EDGE_CASES: dict[str, tuple[tuple[int, ...], dict[str, int]]] = {
    "one channel": ((1, 1, 1, 96, 96), {}),
    "3 channels, 7x7, stride 2": ((1, 3, 32, 96, 96), {"kernel_size": 7, "stride": 2}),
    "depthwise": ((1, 32, 32, 48, 48), {"groups": 32}),
    "an offset group per channel": ((1, 16, 16, 48, 48), {"offset_groups": 16}),
    "1x1": ((1, 64, 64, 48, 48), {"kernel_size": 1}),
    "8x8 pixels": ((1, 16, 16, 8, 8), {}),
    "7x7 pixels, 512 channels": ((1, 512, 512, 7, 7), {}),
    "4x4 pixels, 256 channels": ((1, 256, 256, 4, 4), {}),
    "2x2 pixels, 512 channels": ((1, 512, 512, 2, 2), {}),
    "4 images of 2x2 pixels, 512 channels": ((4, 512, 512, 2, 2), {}),
    "3x3 pixels, 8 channels": ((1, 8, 8, 3, 3), {}),
}


def create_calls(
    shape: Sequence[int],
    backward: bool,
    kernel_size: int = 3,
    stride: int = 1,
    groups: int = 1,
    offset_groups: int = 1,
) -> dict[str, Call]:
    """Return the operator, `conv2d` and torchvision's operator on the same random tensors."""
    batch_size, channels, out_channels, height, width = shape
    point_count = offset_groups * kernel_size**2
    out_size = -(-height // stride), -(-width // stride)
    contiguous = [
        torch.randn(batch_size, channels, height, width),
        torch.randn(out_channels, channels // groups, kernel_size, kernel_size),
        torch.randn(out_channels),
        torch.randn(batch_size, 2 * point_count, *out_size),
        torch.rand(batch_size, point_count, *out_size),
    ]
    geometry: dict[str, Any] = {"stride": stride, "padding": kernel_size // 2}

    def apply_operator(operator: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        x, weight, bias, offset, mask = tensors
        return operator(x, offset, weight, bias, mask=mask, **geometry)

    reference = partial(apply_operator, torchvision.ops.deform_conv2d)
    calls = {"torchvision": create_call(reference, contiguous, backward)}
    layouts = {"contiguous": contiguous, "channels-last": list(map(to_channels_last, contiguous))}
    for layout, tensors in layouts.items():
        calls[layout] = create_call(partial(apply_operator, deform_conv2d), tensors, backward)
        conv = partial(F.conv2d, groups=groups, **geometry)
        calls[f"conv2d, {layout}"] = create_call(conv, tensors[:3], backward)
    return calls


def compute_ratios(times: dict[str, float]) -> dict[str, float]:
    """Return the speedup over torchvision, and the cost relative to `conv2d`, in both layouts."""
    ratios = {"ms": times["contiguous"]}
    for layout in ("contiguous", "channels-last"):
        ratios[f"speedup, {layout}"] = times["torchvision"] / times[layout]
        ratios[f"cost, {layout}"] = times[layout] / times[f"conv2d, {layout}"]
    return ratios


def measure_operator() -> Rows:
    """Time ordinary shapes and edge cases."""
    rows = {}
    for direction, backward in DIRECTIONS.items():
        ordinary = {
            f"{direction}, {shape}": compute_ratios(
                time_interleaved(create_calls(shape, backward), 3)
            )
            for shape in SHAPES
        }
        rows |= ordinary | {direction: compute_geometric_means(ordinary.values())}
        for name, (shape, settings) in EDGE_CASES.items():
            times = time_interleaved(create_calls(shape, backward, **settings), 3)
            rows[f"{direction}, {name}"] = compute_ratios(times)
    return rows
