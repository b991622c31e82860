"""The network that locates the fovea in an entire photo, at a low resolution."""

from torch import Tensor
from torch.nn import functional as F

from retina_nets.models.unet import UNet

INPUT_SIZE = 96  # The diameter of the field of view, in pixels


class FoveaNetwork(UNet):
    """A U-Net whose output is a distribution over the pixels, and over one more class: outside.

    It locates the optic disc too, as an auxiliary task of its training.

    Shape:
        (B, 4, S, S) from `compute_fovea_input` to log-probabilities (B, 2, S·S + 1).
    """

    def __init__(self) -> None:
        super().__init__(in_channels=4, classes=2, widths=(8, 16, 32, 48, 64))

    def forward(self, image: Tensor) -> Tensor:
        # The offset gives "outside" about the same initial probability as all pixels together.
        logits = 4 * super().forward(image).flatten(2).float() - 9
        return F.pad(logits, (0, 1)).log_softmax(2)
