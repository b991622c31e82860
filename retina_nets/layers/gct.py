"""Gated channel transformation."""

import torch
from torch import Tensor, nn

from retina_nets.layers.parameters import Device, ParameterSettings
from retina_nets.ops.checks import check_nchw_shape
from retina_nets.ops.gating import window_scale, window_sum_of_squares
from retina_nets.ops.layout import match_memory_format
from retina_nets.utils.validation import check_optional_positive, check_positive, check_range


class GCT(nn.Module):
    """Gated channel transformation (Yang et al. 2020; MA-DUNet, eq. 2)::

        s = α·sqrt(Σ_hw x² + ε);  ŝ = s / sqrt(mean_c s² + ε);  y = x·(1 + tanh(γŝ + β))

    A new layer is the identity.

    Args:
        channels: Channels of the input and output.
        window: Gate each square of this size separately. None sums over the entire map.
        eps: ε.
        act_layer: Ignored. timm passes it to an `se_layer`.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Raises:
        RetinaNetsError: An argument is invalid.

    Shape:
        (B, channels, H, W), in and out.

    Example:
        >>> GCT(8, window=4)(torch.randn(1, 8, 10, 10)).shape
        torch.Size([1, 8, 10, 10])
    """

    def __init__(
        self,
        channels: int,
        window: int | None = None,
        eps: float = 1e-5,
        *,
        act_layer: object = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive(channels=channels)
        check_optional_positive(window=window)
        check_range("eps", eps, 0)
        self.channels, self.window, self.eps = channels, window, eps
        self.alpha, self.gamma, self.beta = (
            nn.Parameter(torch.empty(channels, 1, 1, device=device, dtype=dtype)) for _ in range(3)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize the layer to the identity."""
        nn.init.ones_(self.alpha)
        nn.init.zeros_(self.gamma)
        nn.init.zeros_(self.beta)

    def get_parameter_settings(self) -> dict[nn.Parameter, ParameterSettings]:
        """Exclude the per-channel parameters from weight decay."""
        return dict.fromkeys(self.parameters(), ParameterSettings(weight_decay=False))

    def forward(self, x: Tensor) -> Tensor:
        check_nchw_shape("input", x, self.channels)
        embedding = self.alpha * (window_sum_of_squares(x, self.window) + self.eps).sqrt()
        normalized = embedding * (embedding.square().mean(1, keepdim=True) + self.eps).rsqrt()
        gates = 1 + torch.tanh(self.gamma * normalized + self.beta)
        return match_memory_format(window_scale(x, gates, self.window), x)

    def extra_repr(self) -> str:
        return f"{self.channels}, window={self.window}"
