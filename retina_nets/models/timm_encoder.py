"""A timm network as an encoder."""

__lazy_modules__ = ["timm"]

from collections.abc import Sequence
from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from retina_nets.errors import RetinaNetsError
from retina_nets.layers.parameters import ParameterSettings
from retina_nets.ops.dispatch import is_tracing_for_export
from retina_nets.ops.layout import to_channels_last
from retina_nets.ops.resample import crop_or_pad
from retina_nets.ops.windows import divide_ceil
from retina_nets.utils.extras import require_extra
from retina_nets.utils.validation import validate_choice


class TimmEncoder(nn.Module):
    """Projects each timm feature map to the width of the level that has its stride.

    The network's own stages remain, with the papers' blocks and the full-resolution detail.
    Feature maps that are coarser than the last level are upsampled to it.
    """

    def __init__(
        self, name: str, weights: str | None, in_channels: int, widths: Sequence[int]
    ) -> None:
        super().__init__()
        self.features = _create_feature_extractor(name, weights, in_channels)
        feature_info: Any = self.features.feature_info
        self.strides: list[int] = feature_info.reduction()
        if any(stride.bit_count() != 1 for stride in self.strides):
            raise RetinaNetsError(
                f"encoder_name={name!r} has strides {self.strides}, which are not powers of 2"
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
        # On channels-last input, oneDNN crashes in the backward pass of some strided 1x1 stems.
        padded = crop_or_pad(image, height, width).clone(memory_format=torch.contiguous_format)
        outputs: list[list[Tensor]] = [[] for _ in self.channels]
        for feature, projection, stride, level in zip(
            self.features(padded), self.projections, self.strides, self.levels, strict=True
        ):
            x = projection(feature.permute(0, 3, 1, 2) if self.is_nhwc else feature)
            x = _replicate_border(x, height // stride, width // stride)
            if stride > 2**level:
                x = F.interpolate(x, scale_factor=stride >> level, mode="bilinear")
            level_size = (divide_ceil(size, 2**level) for size in image.shape[2:])
            outputs[level].append(to_channels_last(crop_or_pad(x, *level_size)))
        return outputs


def _create_feature_extractor(name: str, weights: str | None, in_channels: int) -> nn.Module:
    require_extra("encoders")
    # timm would download or read whatever a name with a prefix such as `hf-hub:` points to.
    validate_choice("timm encoder", str(name).partition(".")[0], timm.list_models())
    tagged_name = name if weights in (None, "imagenet") else f"{name}.{weights}"
    if ":" in tagged_name:
        raise RetinaNetsError(f"encoder_name must be a plain timm name, not {tagged_name!r}")
    try:
        return timm.create_model(
            tagged_name, pretrained=weights is not None, features_only=True, in_chans=in_channels
        )
    except (RuntimeError, AssertionError, AttributeError, TypeError) as error:
        raise RetinaNetsError(
            f"Cannot use encoder_name={name!r} with encoder_weights={weights!r}: {error}"
        ) from error


def _replicate_border(x: Tensor, height: int, width: int) -> Tensor:
    """Restore the border that unpadded convolutions remove equally from all sides."""
    if not is_tracing_for_export() and x.shape[2:] == (height, width):
        return x
    rows, columns = height - x.shape[2], width - x.shape[3]
    padding = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
    return F.pad(x, padding, mode="replicate")
