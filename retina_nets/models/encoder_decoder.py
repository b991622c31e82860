"""The U-shaped structure that the four networks share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from retina_nets.data.classes import find_class_sources, resolve_classes
from retina_nets.errors import RetinaNetsError
from retina_nets.layers.conv import create_conv3x3
from retina_nets.layers.conv_block import ConvBlock, ConvFactory
from retina_nets.models.base import SegmentationModel
from retina_nets.models.recomputation import call_with_recomputation
from retina_nets.models.timm_encoder import TimmEncoder
from retina_nets.ops.checks import check_nchw_shape
from retina_nets.ops.dispatch import is_tracing_for_export
from retina_nets.ops.layout import to_channels_last
from retina_nets.ops.resample import max_pool, upsample_to
from retina_nets.utils.validation import check_integer_sequence, check_positive, check_range

DEFAULT_WIDTHS = 16, 16, 32, 64, 64
DEFAULT_WINDOW = 64
_MAX_LEVEL_COUNT = 10
_MAX_WINDOW = 512


class FeatureInfo(NamedTuple):
    """The channel count of an encoder feature map, and its stride in image pixels."""

    channels: int
    stride: int


class FeatureInfoList(list[FeatureInfo]):
    """A list of `FeatureInfo`, with the accessors of timm's `feature_info`."""

    def channels(self) -> list[int]:
        """Return the channel count of each map."""
        return [info.channels for info in self]

    def reduction(self) -> list[int]:
        """Return the stride of each map."""
        return [info.stride for info in self]


@dataclass(frozen=True)
class Level:
    """One resolution of a network. Level 0 is the full size, and each further level halves it."""

    index: int
    in_channels: int  # Input of the encoder stage
    encoder_channels: int  # Output of the encoder stage
    lower_channels: int  # Input of the decoder block from the next level
    decoder_channels: int  # Output of the decoder block

    def scale_length(self, image_pixels: int) -> int:
        """Convert a length in image pixels to pixels of this level."""
        return max(1, image_pixels >> self.index)

    def scale_window(self, window: int | None) -> int | None:
        """Convert a window size, where None is the entire map."""
        return None if window is None else self.scale_length(window)


class Stage(nn.Sequential):
    """A sequence of modules whose first module takes several inputs."""

    def forward(self, *inputs: Tensor) -> Tensor:
        for block in self:
            inputs = (block(*inputs),)
        return inputs[0]


def create_double_conv(
    in_channels: int, out_channels: int, conv: ConvFactory = create_conv3x3
) -> Stage:
    """Return two consecutive `ConvBlock`s."""
    return Stage(
        ConvBlock(in_channels, out_channels, conv), ConvBlock(out_channels, out_channels, conv)
    )


class DecoderBlock(nn.Module):
    """Two `ConvBlock`s on `concat(skip, upsample(x))`."""

    def __init__(self, level: Level, conv: ConvFactory = create_conv3x3) -> None:
        super().__init__()
        in_channels = level.encoder_channels + level.lower_channels
        self.blocks = create_double_conv(in_channels, level.decoder_channels, conv)

    def forward(self, skip: Tensor, x: Tensor) -> Tensor:
        output: Tensor = self.blocks(skip, upsample_to(x, skip))
        return output


class EncoderDecoder(SegmentationModel):
    """Encoder stages with 2x2 max pooling between them, a decoder block per skip, and a head.

    Attributes:
        backbone: The timm encoder, or None.
        encoder: One stage per level, from full resolution down.
        decoder: One block per level but the last, in the same order.
        head: The convolution that computes the logits.
    """

    head: nn.Module

    def __init__(
        self,
        in_channels: int,
        classes: int,
        widths: Sequence[int],
        encoder_name: str | None,
        encoder_weights: str | None,
    ) -> None:
        super().__init__(in_channels, classes)
        check_integer_sequence("widths", widths, minimum=1)
        check_range("the number of widths", len(widths), 1, _MAX_LEVEL_COUNT)
        if encoder_weights is not None and encoder_name is None:
            raise RetinaNetsError(f"encoder_weights={encoder_weights!r} requires an encoder_name")
        self.backbone = None
        if encoder_name is not None:
            self.backbone = TimmEncoder(encoder_name, encoder_weights, in_channels, widths)
        side_channels = self.backbone.channels if self.backbone else [0] * len(widths)
        self.levels = [
            Level(
                index,
                in_channels=(in_channels, *widths)[index] + side_channels[index],
                encoder_channels=width,
                lower_channels=widths[-1] if index == len(widths) - 2 else width,
                decoder_channels=widths[max(index - 1, 0)],
            )
            for index, width in enumerate(widths)
        ]
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        self._is_encoder_frozen = self.grad_checkpointing = False

    @property
    def feature_info(self) -> FeatureInfoList:
        """The channels and stride of each output of `forward_encoder`."""
        return FeatureInfoList(
            FeatureInfo(level.encoder_channels, 2**level.index) for level in self.levels
        )

    def forward_encoder(self, image: Tensor) -> list[Tensor]:
        """Return the output of each encoder stage, from full resolution down."""
        check_nchw_shape("input", image, self.in_channels)
        image = to_channels_last(image)
        features: list[Tensor] = []
        for stage, side_inputs in zip(self.encoder, self._get_side_inputs(image), strict=False):
            x = max_pool(features[-1]) if features else image
            features.append(self._call_block(stage, x, *side_inputs))
        return features

    def forward_features(self, image: Tensor) -> list[Tensor]:
        """Return the output of each decoder block, from full resolution down."""
        skips = self.forward_encoder(image)
        x = skips.pop()
        features: list[Tensor] = []
        for block in list(self.decoder)[::-1]:
            x = self._call_block(block, skips.pop(), x)
            features.insert(0, x)
        return features or [x]

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        """Recompute each level's activations in the backward pass, instead of storing them."""
        self.grad_checkpointing = enable

    def reset_head(
        self, classes: int | Sequence[str] = 1, parents: Mapping[str, str] | None = None
    ) -> None:
        """Replace the head by a randomly initialized one.

        Args:
            classes: The number of classes, or their names.
            parents: As in `set_classes`.
        """
        self.assign_classes(classes, parents)
        self.arguments["classes"] = self.classes
        parameter = next(self.parameters())
        self._create_head()
        for module in self._get_head_modules():
            module.to(parameter.device, parameter.dtype).train(self.training)

    def select_classes(self, names: Sequence[str]) -> None:
        """Replace the head by one for `names`, in which each current class keeps its output.

        A new class gets random weights, and so does a class whose parent is not in `names`. If the
        number of classes stays the same, a new name in the position of a removed one renames it.
        """
        names, default_parents = resolve_classes(names)
        sources = find_class_sources(names, self.class_names, self.class_parents)
        parents = {c: p for c, p in self.class_parents.items() if c in names and p in names}
        if any(name not in self.class_names for name in default_parents.keys() - parents.keys()):
            parents = default_parents | parents
        if len(names) == self.classes and sources == {index: index for index in range(len(names))}:
            self.assign_classes(names, parents)
            return
        previous_head = self._get_head_modules()
        self.reset_head(names, parents)
        if sources:
            with torch.no_grad():
                self._copy_head(previous_head, list(sources), list(sources.values()))

    def prune_to_encoder(self, level_count: int) -> None:
        """Delete the decoder, the head, and all but the first `level_count` encoder stages."""
        removed = {self.decoder, *self._get_head_modules()}
        for name, child in list(self.named_children()):
            if child in removed:
                delattr(self, name)
        del self.encoder[level_count:]

    def freeze_encoder(self) -> None:
        """Freeze the parameters and BatchNorm statistics of the encoder and the timm backbone."""
        self._set_encoder_frozen(True)

    def unfreeze_encoder(self) -> None:
        """Undo `freeze_encoder`."""
        self._set_encoder_frozen(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._get_encoder_modules() if self._is_encoder_frozen else ():
            module.eval()
        return self

    def _set_encoder_frozen(self, is_frozen: bool) -> None:
        self._is_encoder_frozen = is_frozen
        for module in self._get_encoder_modules():
            module.requires_grad_(not is_frozen).train(self.training and not is_frozen)

    def _create_head(self) -> None:
        """Assign the modules that depend on `classes`."""
        raise NotImplementedError

    def _get_head_modules(self) -> list[nn.Module]:
        """Return the children that depend on `classes`."""
        return [self.head]

    def _copy_head(self, previous: list[nn.Module], targets: list[int], sources: list[int]) -> None:
        """Give each channel in `targets` the output of the `previous` head's channel `sources`."""
        for new, old in zip(self.head.parameters(), previous[0].parameters(), strict=True):
            new[targets] = old[sources]

    def _call_block(self, block: nn.Module, *inputs: Tensor) -> Any:
        if self.grad_checkpointing and torch.is_grad_enabled() and not is_tracing_for_export():
            return call_with_recomputation(block, *inputs)
        return block(*inputs)

    def _get_side_inputs(self, image: Tensor) -> list[list[Tensor]]:
        """Return each stage's inputs other than the output of the previous stage."""
        if self.backbone is None:
            return [[] for _ in self.levels]
        side_inputs: list[list[Tensor]] = self._call_block(self.backbone, image)
        return side_inputs

    def _get_encoder_modules(self) -> list[nn.Module]:
        return [self.encoder, self.backbone] if self.backbone else [self.encoder]

    def _get_own_modules(self) -> list[nn.Module]:
        backbone_modules = set(self.backbone.modules() if self.backbone else ())
        return [module for module in self.modules() if module not in backbone_modules]

    def _resolve_levels(
        self, name: str, levels: Sequence[int] | None, default: Sequence[int]
    ) -> Sequence[int]:
        """Validate a list of level indices. The `default` may name levels that do not exist."""
        if levels is None:
            return default
        check_integer_sequence(name, levels, minimum=0)
        for level in levels:
            check_range(name, level, 0, len(self.levels) - 1)
        return levels

    def _validate_window(self, window: int | None) -> None:
        if window is None:
            return
        check_positive(window=window)
        check_range("window", window, 1, _MAX_WINDOW)
        multiple = min(2 ** (len(self.levels) - 1), DEFAULT_WINDOW)
        if window % multiple:
            raise RetinaNetsError(f"window={window} must be a multiple of {multiple}")
