"""DT-Net: deformable convolution and attention, with multi-scale inputs and outputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from retina_nets.layers import MHSA, ConvBlock, DualInputMHSA, ModulatedDeformConv
from retina_nets.layers.attention import PositionLogit
from retina_nets.models.encoder_decoder import (
    DEFAULT_WIDTHS,
    DEFAULT_WINDOW,
    DecoderBlock,
    EncoderDecoder,
    Level,
    create_double_conv,
)
from retina_nets.models.fovea import FoveaNetwork
from retina_nets.models.registry import register_model
from retina_nets.ops.resample import average_pool, upsample_to
from retina_nets.utils.validation import check_boolean, check_positive, validate_choice

KEY_SPACING = 16  # Image pixels per key, along each axis
FUSED_LOSS_WEIGHT = 0.6


class HybridStage(nn.Module):
    """`z = ModulatedBlock(ConvBNReLU(x))`, then `z + MHSA(BN(z))`."""

    def __init__(
        self,
        level: Level,
        in_channels: int,
        heads: int,
        window: int | None,
        position_logit: PositionLogit,
    ) -> None:
        super().__init__()
        channels = level.encoder_channels
        self.plain = ConvBlock(in_channels, channels)
        self.deformable = ConvBlock(channels, channels, ModulatedDeformConv)
        self.norm = nn.BatchNorm2d(channels)
        self.attention = MHSA(
            channels,
            heads,
            pool=level.scale_length(KEY_SPACING),
            window=level.scale_window(window),
            position_logit=position_logit,
        )
        self.attention.output.init_constant_()

    def forward(self, *inputs: Tensor) -> Tensor:
        z: Tensor = self.deformable(self.plain(*inputs))
        attended: Tensor = self.attention(self.norm(z))
        return z + attended


class AttentionDecoderBlock(nn.Module):
    """`t = upsample(x) + DualInputMHSA(skip, x)`, then a residual block on `concat(skip, t)`."""

    def __init__(
        self, level: Level, heads: int, window: int | None, position_logit: PositionLogit
    ) -> None:
        super().__init__()
        self.attention = DualInputMHSA(
            level.encoder_channels,
            level.lower_channels,
            heads,
            pool=level.scale_length(KEY_SPACING // 2),
            window=level.scale_window(window and window // 2),
            out_channels=level.lower_channels,
            position_logit=position_logit,
        )
        self.attention.output.init_constant_()
        in_channels = level.encoder_channels + level.lower_channels
        self.blocks = create_double_conv(in_channels, level.decoder_channels)
        self.shortcut = nn.Conv2d(in_channels, level.decoder_channels, 1, bias=False)

    def forward(self, skip: Tensor, x: Tensor) -> Tensor:
        merged = torch.cat([skip, self.attention(skip, x) + upsample_to(x, skip)], dim=1)
        output: Tensor = self.shortcut(merged) + self.blocks(merged)
        return output


class SideFusion(nn.Conv2d):
    """A 1x1 convolution of the side outputs, initialized to their mean for each class."""

    def __init__(self, side_count: int, classes: int) -> None:
        super().__init__(side_count * classes, classes, 1)

    def reset_parameters(self) -> None:
        side_count = self.in_channels // self.out_channels
        weight = nn.init.zeros_(self.weight).view(self.out_channels, side_count, self.out_channels)
        nn.init.constant_(weight.diagonal(dim1=0, dim2=2), 1 / side_count)
        nn.init.zeros_(self.get_parameter("bias"))


@register_model("dt_net")
class DTNet(EncoderDecoder):
    """DT-Net (Jia et al., doi:10.32604/cmc.2023.040091). Its switches give the rows M0 to M4.

    Args:
        multiscale: Feed the pooled image to every lower level, and fuse the logits of all
            decoder levels.
        hybrid_encoder: Use modulated deformable convolution and `MHSA` in the encoder.
        attention_decoder: Use `DualInputMHSA` and a residual block in the decoder.
        attention_levels: The levels that have those blocks. Level 0 is full resolution, and None
            is levels 1 to 4.
        heads: The number of attention heads: a divisor of those levels' widths.
        window: Attention acts on squares of this many image pixels. None, as printed, is the
            entire input, up to 1024x1024 pixels.
        position_logit: As in `DualInputMHSA`. `product` is the printed form.
        fovea_network: Include a frozen `FoveaNetwork`, which `predict` uses and `forward` does not.

    The other arguments and the shapes are those of `UNet`.

    Example:
        >>> len(DTNet().supervised_outputs(torch.randn(2, 3, 50, 70)))
        5
    """

    def __init__(
        self,
        in_channels: int = 3,
        classes: int = 1,
        *,
        widths: Sequence[int] = DEFAULT_WIDTHS,
        multiscale: bool = True,
        hybrid_encoder: bool = True,
        attention_decoder: bool = True,
        attention_levels: Sequence[int] | None = None,
        heads: int = 2,
        window: int | None = DEFAULT_WINDOW,
        position_logit: PositionLogit = "sum",
        encoder_name: str | None = None,
        encoder_weights: str | None = None,
        fovea_network: bool = False,
    ) -> None:
        super().__init__(in_channels, classes, widths, encoder_name, encoder_weights)
        check_boolean(multiscale=multiscale, hybrid_encoder=hybrid_encoder)
        check_boolean(attention_decoder=attention_decoder, fovea_network=fovea_network)
        check_positive(heads=heads)
        validate_choice("position_logit", position_logit, ("sum", "product"))
        self._validate_window(window)
        attention_levels = self._resolve_levels("attention_levels", attention_levels, (1, 2, 3, 4))
        self.inlets = nn.ModuleList()  # The blocks of the multi-scale inputs
        for level in self.levels:
            stage_channels = level.in_channels
            if multiscale and level.index > 0:
                self.inlets.append(ConvBlock(in_channels, widths[0]))
                stage_channels += widths[0]
            self.encoder.append(
                HybridStage(level, stage_channels, heads, window, position_logit)
                if hybrid_encoder and level.index in attention_levels
                else create_double_conv(stage_channels, level.encoder_channels)
            )
        self.decoder.extend(
            AttentionDecoderBlock(level, heads, window, position_logit)
            if attention_decoder and level.index in attention_levels
            else DecoderBlock(level)
            for level in self.levels[:-1]
        )
        self._create_head()
        self.fovea_network = FoveaNetwork().requires_grad_(False) if fovea_network else None

    @property
    def head(self) -> nn.Module:  # type: ignore[override]
        """The convolution that computes the logits: `fuse`, or the only one of `heads`."""
        return self.heads[0] if self.fuse is None else self.fuse

    def _create_head(self) -> None:
        side_levels = self.levels[: len(self.inlets) or 1]
        self.heads = nn.ModuleList(
            nn.Conv2d(level.decoder_channels, self.classes, 1) for level in side_levels
        )
        self.fuse = SideFusion(len(self.heads), self.classes) if len(self.heads) > 1 else None

    def _get_head_modules(self) -> list[nn.Module]:
        return [self.heads] if self.fuse is None else [self.heads, self.fuse]

    def _copy_head(self, previous: list[Any], targets: list[int], sources: list[int]) -> None:
        old_heads = previous[0]
        if self.fuse is None:
            super()._copy_head([old_heads[0]], targets, sources)
            return
        old_fuse, side_count = previous[1], len(old_heads)
        # Axes: fused class, side, the side's class
        old_fusion = old_fuse.weight.reshape(old_fuse.out_channels, side_count, -1)[sources]
        fusion = self.fuse.weight.view(self.classes, side_count, self.classes)
        self.fuse.get_parameter("bias")[targets] = old_fuse.bias[sources]
        identity = torch.eye(old_fuse.out_channels).to(old_fusion)
        for side, (head, old_head) in enumerate(zip(self.heads, old_heads, strict=True)):
            mixing, block = identity[sources], old_fusion[:, side, sources]
            if len(sources) < old_fuse.out_channels:
                # The fusion reads removed classes. Both layers are linear, so the head absorbs it.
                norms = old_fusion[:, side].abs().sum(1).clamp(min=1e-4)
                mixing, block = old_fusion[:, side] / norms[:, None], norms.diag()
            fusion[torch.tensor(targets)[:, None], side, targets] = block
            for new, old in zip(head.parameters(), old_head.parameters(), strict=True):
                new[targets] = torch.tensordot(mixing, old, dims=1)

    def prune_to_encoder(self, level_count: int) -> None:
        super().prune_to_encoder(level_count)
        del self.inlets[level_count - 1 :]

    def _get_side_inputs(self, image: Tensor) -> list[list[Tensor]]:
        side_inputs = super()._get_side_inputs(image)
        for level, block in enumerate(self.inlets, start=1):
            image = average_pool(image, 2)
            side_inputs[level].append(block(image))
        return side_inputs

    def _get_encoder_modules(self) -> list[nn.Module]:
        return [*super()._get_encoder_modules(), self.inlets]

    def forward(self, image: Tensor) -> Tensor:
        features = self.forward_features(image)
        side_logits = self._compute_side_logits(features)
        return self._fuse_logits(side_logits).contiguous()

    def supervised_outputs(self, image: Tensor) -> list[tuple[float, Tensor]]:
        """Return the fused logits, then each decoder level's, all at full resolution."""
        side_logits = self._compute_side_logits(self.forward_features(image))
        fused = self._fuse_logits(side_logits)
        if self.fuse is None:
            return [(1.0, fused)]
        side_weight = (1 - FUSED_LOSS_WEIGHT) / len(side_logits)
        return [(FUSED_LOSS_WEIGHT, fused), *((side_weight, side) for side in side_logits)]

    def _compute_side_logits(self, features: list[Tensor]) -> list[Tensor]:
        """Apply each decoder level's head, and upsample its logits to full resolution."""
        first, *others = (head(features[level]) for level, head in enumerate(self.heads))
        return [first, *(upsample_to(side, first, 2 << index) for index, side in enumerate(others))]

    def _fuse_logits(self, side_logits: list[Tensor]) -> Tensor:
        return side_logits[0] if self.fuse is None else self.fuse(torch.cat(side_logits, dim=1))
