"""Convolution, batch normalization and ReLU."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from retina_nets.layers.conv import create_conv3x3
from retina_nets.layers.parameters import Device, reset_children
from retina_nets.ops.conv import concatenate_channels
from retina_nets.ops.layout import match_memory_format
from retina_nets.utils.validation import check_positive

type ConvFactory = Callable[..., nn.Module]


class ConvBlock(nn.Module):
    """A 3x3 convolution, BatchNorm and ReLU. Several inputs are concatenated.

    Args:
        in_channels: The total channel count of the inputs.
        out_channels: Channels of the output.
        conv: `DeformConv` or `ModulatedDeformConv` for a deformable block.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        (B, in_channels, H, W) to (B, out_channels, H, W).

    Example:
        >>> ConvBlock(3, 16)(torch.randn(2, 3, 8, 8)).shape
        torch.Size([2, 16, 8, 8])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        conv: ConvFactory = create_conv3x3,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels)
        self.conv = conv(in_channels, out_channels, bias=False, device=device, dtype=dtype)
        self.norm = nn.BatchNorm2d(out_channels, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        """Initialize all parameters and statistics."""
        reset_children(self)

    def forward(self, *inputs: Tensor) -> Tensor:
        x = concatenate_channels(inputs)
        return match_memory_format(F.relu(self.norm(self.conv(x))), x)
