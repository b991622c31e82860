"""DUNet: a U-Net with deformable blocks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from retina_nets.layers.conv import create_conv3x3
from retina_nets.layers.deform_conv import DeformConv
from retina_nets.models.encoder_decoder import (
    DEFAULT_WIDTHS,
    DecoderBlock,
    EncoderDecoder,
    create_double_conv,
)
from retina_nets.models.registry import register_model
from retina_nets.ops.layout import to_channels_last


class DUNetBase(EncoderDecoder):
    """A network with DUNet's head, which reads the image beside the last decoder output."""

    def _create_head(self) -> None:
        self.head = nn.Conv2d(self.in_channels + self.levels[0].decoder_channels, self.classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        features = self.forward_features(image)[0]
        logits: Tensor = self.head(torch.cat([to_channels_last(image), features], dim=1))
        return logits.contiguous()


@register_model("dunet")
class DUNet(DUNetBase):
    """DUNet (Jin et al., Knowledge-Based Systems 178, 2019). Its head also reads the image.

    Args:
        deformable_levels: The levels whose encoder and decoder blocks are deformable. Level 0 is
            full resolution, and None is levels 1 and 2.

    The other arguments and the shapes are those of `UNet`.

    Example:
        >>> DUNet(deformable_levels=[2, 3])(torch.randn(2, 3, 50, 70)).shape
        torch.Size([2, 1, 50, 70])
    """

    def __init__(
        self,
        in_channels: int = 3,
        classes: int = 1,
        *,
        widths: Sequence[int] = DEFAULT_WIDTHS,
        deformable_levels: Sequence[int] | None = None,
        encoder_name: str | None = None,
        encoder_weights: str | None = None,
    ) -> None:
        super().__init__(in_channels, classes, widths, encoder_name, encoder_weights)
        deformable_levels = self._resolve_levels("deformable_levels", deformable_levels, (1, 2))
        for level in self.levels:
            conv = DeformConv if level.index in deformable_levels else create_conv3x3
            self.encoder.append(create_double_conv(level.in_channels, level.encoder_channels, conv))
            if level is not self.levels[-1]:
                self.decoder.append(DecoderBlock(level, conv))
        self._create_head()
