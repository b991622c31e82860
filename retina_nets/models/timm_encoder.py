"""A timm network as an encoder."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from retina_nets.errors import RetinaNetsError
from retina_nets.layers.parameters import ParameterSettings
from retina_nets.models.timm_loading import create_timm_features
from retina_nets.ops.dispatch import is_tracing_for_export
from retina_nets.ops.layout import to_channels_last
from retina_nets.ops.resample import crop_or_pad
from retina_nets.ops.windows import divide_ceil


class TimmEncoder(nn.Module):
    """Projects each timm feature map to the width of the level that has its stride.

    The network's own stages remain, with the papers' blocks and the full-resolution detail.
    Feature maps that are coarser than the last level are upsampled to it.

    For strides that are not powers of 2, as with 14-pixel patches, the image is resized so that
    they become the next ones. A network that accepts only one input size runs on tiles of it.
    """

    def __init__(
        self, name: str, weights: str | None, in_channels: int, widths: Sequence[int]
    ) -> None:
        super().__init__()
        self.features, self.tile_size = create_timm_features(name, weights, in_channels)
        feature_info: Any = self.features.feature_info
        self.reductions: list[int] = feature_info.reduction()
        self.strides = [2 ** math.ceil(math.log2(reduction)) for reduction in self.reductions]
        if len({a / b for a, b in zip(self.reductions, self.strides, strict=True)}) > 1:
            raise RetinaNetsError(
                f"encoder_name={name!r} has strides {self.reductions}, whose ratios are not "
                "powers of 2"
            )
        self.is_nhwc = getattr(self.features, "output_fmt", "NCHW") == "NHWC"
        self.levels = [min(stride.bit_length(), len(widths)) - 1 for stride in self.strides]
        self.projections = nn.ModuleList(
            nn.Conv2d(channels, widths[level], 1)
            for channels, level in zip(feature_info.channels(), self.levels, strict=True)
        )
        self.channels = [width * self.levels.count(level) for level, width in enumerate(widths)]

    def get_parameter_settings(self) -> dict[nn.Parameter, ParameterSettings]:
        """Return a fine-tuning rate for the timm network, at which decay would dominate."""
        settings = ParameterSettings(0.01, weight_decay=False)
        return dict.fromkeys(self.features.parameters(), settings)

    def _apply(self, *arguments: Any, **keywords: Any) -> Self:
        """Undo channels-last strides on 1x1 weights, which select the faulty oneDNN kernel too."""
        super()._apply(*arguments, **keywords)  # type: ignore[no-untyped-call]
        for weight in self.features.parameters():
            if weight.shape[2:] == (1, 1):
                weight.data = weight.data.flatten().view(weight.shape)
        return self

    def forward(self, image: Tensor) -> list[list[Tensor]]:
        """Return the feature maps for each level."""
        max_stride = max(self.strides)
        height, width = (divide_ceil(size, max_stride) * max_stride for size in image.shape[2:])
        outputs: list[list[Tensor]] = [[] for _ in self.channels]
        features = self._extract_features(crop_or_pad(image, height, width))
        for feature, projection, stride, level in zip(
            features, self.projections, self.strides, self.levels, strict=True
        ):
            x = _replicate_border(projection(feature), height // stride, width // stride)
            if stride > 2**level:
                x = F.interpolate(x, scale_factor=stride >> level, mode="bilinear")
            level_size = (divide_ceil(size, 2**level) for size in image.shape[2:])
            outputs[level].append(to_channels_last(crop_or_pad(x, *level_size)))
        return outputs

    def _extract_features(self, image: Tensor) -> list[Tensor]:
        """Return the NCHW feature maps of an image whose size is a multiple of every stride."""
        if self.reductions != self.strides:
            size = [length // self.strides[0] * self.reductions[0] for length in image.shape[2:]]
            image = F.interpolate(image, size, mode="bilinear")
        if self.tile_size is None:
            return self._run_network(image)
        height, width = image.shape[2:]
        rows, columns = map(divide_ceil, (height, width), self.tile_size, strict=True)
        padded = crop_or_pad(image, rows * self.tile_size[0], columns * self.tile_size[1])
        tiles = rearrange(padded, "b c (y h) (x w) -> (b y x) c h w", y=rows, x=columns)
        return [
            rearrange(feature, "(b y x) c h w -> b c (y h) (x w)", y=rows, x=columns)[
                ..., : height // reduction, : width // reduction
            ]
            for feature, reduction in zip(self._run_network(tiles), self.reductions, strict=True)
        ]

    def _run_network(self, image: Tensor) -> list[Tensor]:
        # On channels-last input, oneDNN crashes in the backward pass of some strided 1x1 stems.
        features = self.features(image.clone(memory_format=torch.contiguous_format))
        return [feature.permute(0, 3, 1, 2) if self.is_nhwc else feature for feature in features]


def _replicate_border(x: Tensor, height: int, width: int) -> Tensor:
    """Restore the border that unpadded convolutions remove equally from all sides."""
    if not is_tracing_for_export() and x.shape[2:] == (height, width):
        return x
    rows, columns = height - x.shape[2], width - x.shape[3]
    padding = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
    return F.pad(x, padding, mode="replicate")
