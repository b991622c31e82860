"""U-Net, the baseline of both papers."""

from collections.abc import Sequence

from torch import Tensor, nn

from retina_nets.models.encoder_decoder import (
    DEFAULT_WIDTHS,
    DecoderBlock,
    EncoderDecoder,
    create_double_conv,
)
from retina_nets.models.registry import register_model


@register_model("unet")
class UNet(EncoderDecoder):
    """U-Net (Ronneberger et al., MICCAI 2015).

    Args:
        in_channels: Channels of the image.
        classes: Channels of the logits.
        widths: Channels of each level, from full resolution down.
        encoder_name: A timm network whose feature maps are additional inputs of the levels.
        encoder_weights: `imagenet`, a timm tag such as `a1_in1k`, or None for random weights.

    Raises:
        RetinaNetsError: An argument is invalid.

    Shape:
        (B, in_channels, H, W) to logits (B, classes, H, W).

    Example:
        >>> UNet(classes=2)(torch.randn(2, 3, 50, 70)).shape
        torch.Size([2, 2, 50, 70])
    """

    def __init__(
        self,
        in_channels: int = 3,
        classes: int = 1,
        *,
        widths: Sequence[int] = DEFAULT_WIDTHS,
        encoder_name: str | None = None,
        encoder_weights: str | None = None,
    ) -> None:
        super().__init__(in_channels, classes, widths, encoder_name, encoder_weights)
        for level in self.levels:
            self.encoder.append(create_double_conv(level.in_channels, level.encoder_channels))
        self.decoder.extend(DecoderBlock(level) for level in self.levels[:-1])
        self._create_head()

    def _create_head(self) -> None:
        self.head = nn.Conv2d(self.levels[0].decoder_channels, self.classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.head(self.forward_features(image)[0])
        return logits.contiguous()
