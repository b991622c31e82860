"""Multi-modal attention fusion block."""

import torch
from torch import Tensor, nn

from retina_nets.layers.conv_block import ConvBlock
from retina_nets.layers.gct import GCT
from retina_nets.layers.parameters import Device, FactoryArguments, reset_children
from retina_nets.ops.checks import check_concat_shapes, check_nchw_shape
from retina_nets.ops.layout import match_memory_format
from retina_nets.utils.validation import check_boolean, check_optional_positive, check_positive


class MAFB(nn.Module):
    """Multi-modal attention fusion of an encoder map D and a decoder map U (MA-DUNet, eq. 3)::

        y = ConvBNReLU(ConvBNReLU(concat(GCT₁(D + U), GCT₂(D·U), GCT₃(max(D, U)))))

    Args:
        channels: Channels of the encoder map and of the output.
        decoder_channels: If they differ from `channels`, a 1x1 convolution projects them.
        gated: False omits the three GCTs, which gives the paper's MFB.
        window: The window of the GCTs.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Raises:
        RetinaNetsError: An argument is invalid.

    Shape:
        (B, channels, H, W) and (B, decoder_channels, H, W) to (B, channels, H, W).

    Example:
        >>> MAFB(8, 4)(torch.randn(2, 8, 6, 6), torch.randn(2, 4, 6, 6)).shape
        torch.Size([2, 8, 6, 6])
    """

    def __init__(
        self,
        channels: int,
        decoder_channels: int | None = None,
        *,
        gated: bool = True,
        window: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive(channels=channels)
        check_optional_positive(decoder_channels=decoder_channels, window=window)
        check_boolean(gated=gated)
        self.channels, self.decoder_channels = channels, decoder_channels or channels
        factory = FactoryArguments(device=device, dtype=dtype)
        self.project: nn.Module = nn.Identity()
        if self.decoder_channels != channels:
            self.project = nn.Conv2d(self.decoder_channels, channels, 1, **factory)
        self.gcts = nn.ModuleList(GCT(channels, window, **factory) for _ in range(3 * gated))
        self.fuse = nn.Sequential(
            ConvBlock(3 * channels, channels, **factory), ConvBlock(channels, channels, **factory)
        )

    def reset_parameters(self) -> None:
        """Initialize all parameters and statistics."""
        reset_children(self)

    def forward(self, encoder: Tensor, decoder: Tensor) -> Tensor:
        check_nchw_shape("encoder", encoder, self.channels)
        check_concat_shapes(encoder, decoder, channels=self.channels + self.decoder_channels)
        projected = self.project(decoder)
        terms = [encoder + projected, encoder * projected, torch.maximum(encoder, projected)]
        if len(self.gcts) > 0:
            terms = [gct(term) for gct, term in zip(self.gcts, terms, strict=True)]
        return match_memory_format(self.fuse(torch.cat(terms, dim=1)), encoder)
