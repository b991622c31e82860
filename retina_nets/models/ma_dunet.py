"""MA-DUNet: DUNet with multi-scale convolution, a channel gate, and fusion of the skips."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from retina_nets.layers import GCT, MAFB, AMSConv, DeformConv
from retina_nets.layers.conv import create_conv3x3
from retina_nets.layers.conv_block import ConvFactory
from retina_nets.models.dunet import DUNetBase
from retina_nets.models.encoder_decoder import (
    DEFAULT_WIDTHS,
    DEFAULT_WINDOW,
    DecoderBlock,
    Level,
    create_double_conv,
)
from retina_nets.models.registry import register_model
from retina_nets.utils.validation import check_boolean, validate_choice

AMS_DILATIONS = 1, 1, 3, 5


class FusionDecoderBlock(DecoderBlock):
    """A decoder block whose output is fused with the skip by a `MAFB`."""

    def __init__(self, level: Level, conv: ConvFactory, gated: bool, window: int | None) -> None:
        super().__init__(level, conv)
        # MAFB is symmetric in its inputs, so it can run at the decoder's smaller width.
        self.fusion = MAFB(
            level.decoder_channels,
            level.encoder_channels,
            gated=gated,
            window=level.scale_window(window),
        )

    def forward(self, skip: Tensor, x: Tensor) -> Tensor:
        output: Tensor = self.fusion(super().forward(skip, x), skip)
        return output


@register_model("ma_dunet")
class MADUNet(DUNetBase):
    """MA-DUNet (Deng et al., doi:10.21037/qims-24-2267). Its switches give the ablations.

    Args:
        ams: Add an `AMSConv` before each pooling.
        ams_add_local: The `add_local` argument of `AMSConv`. False is the printed equation.
        gct: Add a `GCT` between the encoder and the decoder.
        fusion: Fuse each decoder output with its skip in a `MAFB`. `mfb` omits the gates.
        fusion_levels: The levels that are fused. None is levels 1 to 3.
        window: The gates act on squares of this many image pixels. None, as printed, is the
            entire input.

    The other arguments and the shapes are those of `DUNet`.

    Example:
        >>> MADUNet(fusion="mfb")(torch.randn(2, 3, 50, 70)).shape
        torch.Size([2, 1, 50, 70])
    """

    def __init__(
        self,
        in_channels: int = 3,
        classes: int = 1,
        *,
        widths: Sequence[int] = DEFAULT_WIDTHS,
        deformable_levels: Sequence[int] | None = None,
        ams: bool = True,
        ams_add_local: bool = True,
        gct: bool = True,
        fusion: Literal["mfb", "mafb"] | None = "mafb",
        fusion_levels: Sequence[int] | None = None,
        window: int | None = DEFAULT_WINDOW,
        encoder_name: str | None = None,
        encoder_weights: str | None = None,
    ) -> None:
        super().__init__(in_channels, classes, widths, encoder_name, encoder_weights)
        check_boolean(ams=ams, ams_add_local=ams_add_local, gct=gct)
        self._validate_window(window)
        deformable_levels = self._resolve_levels("deformable_levels", deformable_levels, (1, 2))
        if fusion is None:
            fusion_levels = ()
        else:
            validate_choice("fusion", fusion, ("mfb", "mafb"))
            fusion_levels = self._resolve_levels("fusion_levels", fusion_levels, (1, 2, 3))
        for level in self.levels:
            conv = DeformConv if level.index in deformable_levels else create_conv3x3
            stage = create_double_conv(level.in_channels, level.encoder_channels, conv)
            self.encoder.append(stage)
            if level is self.levels[-1]:
                if gct:
                    stage.append(GCT(level.encoder_channels, level.scale_window(window)))
                break
            if ams:
                dilation = AMS_DILATIONS[min(level.index, len(AMS_DILATIONS) - 1)]
                stage.append(AMSConv(level.encoder_channels, dilation, add_local=ams_add_local))
            if level.index in fusion_levels:
                self.decoder.append(FusionDecoderBlock(level, conv, fusion == "mafb", window))
            else:
                self.decoder.append(DecoderBlock(level, conv))
        self._create_head()
