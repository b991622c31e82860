"""Multi-head attention between feature maps, with 2-D relative position encoding."""

from typing import Literal

import torch
from torch import Tensor, nn

from retina_nets.errors import RetinaNetsError
from retina_nets.layers.conv import Conv2d
from retina_nets.layers.parameters import (
    Device,
    FactoryArguments,
    ParameterSettings,
    reset_children,
)
from retina_nets.ops.attention import window_attention
from retina_nets.ops.checks import check_nchw_shape
from retina_nets.ops.layout import match_memory_format
from retina_nets.ops.resample import average_pool
from retina_nets.utils.validation import check_optional_positive, check_positive, validate_choice

type PositionLogit = Literal["sum", "product"]

_MAX_GLOBAL_DISTANCE = 15


class DualInputMHSA(nn.Module):
    """Attention from a high-resolution map to a low-resolution one (DT-Net, section 2.3)::

        y = Conv1x1(softmax((q·k + q·r) / sqrt(d)) · v),  r = R_h[Δrow] + R_w[Δcol]

    1x1 convolutions compute `q` from `high`, and `k` and `v` from `low`. Δ is the distance from
    the key cell that contains the query to the key. The layer adds no residual.

    Args:
        high_channels: Channels of `high`, and of `q`, `k` and `v`.
        low_channels: Channels of `low`.
        heads: A divisor of `high_channels`.
        pool: Average this many pixels of `low`, along each axis, into one key.
        window: Attend within squares of this many pixels of `low`, a multiple of `pool`. None
            attends to all keys, at most 4,096, in time proportional to queries times keys.
        out_channels: Channels of the output. The default is `high_channels`.
        position_logit: `product` uses `(q·k) · (q·r)`, as DT-Net prints it, and stores all logits.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Raises:
        RetinaNetsError: An argument is invalid.

    Shape:
        (B, high_channels, H, W) and (B, low_channels, h, w) to (B, out_channels, H, W).

    Example:
        >>> DualInputMHSA(8, 16)(torch.randn(1, 8, 12, 12), torch.randn(1, 16, 6, 6)).shape
        torch.Size([1, 8, 12, 12])
    """

    def __init__(
        self,
        high_channels: int,
        low_channels: int,
        heads: int = 4,
        *,
        pool: int = 1,
        window: int | None = None,
        out_channels: int | None = None,
        position_logit: PositionLogit = "sum",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive(high_channels=high_channels, low_channels=low_channels)
        check_positive(heads=heads, pool=pool)
        check_optional_positive(window=window, out_channels=out_channels)
        validate_choice("position_logit", position_logit, ("sum", "product"))
        if high_channels % heads:
            raise RetinaNetsError(f"heads={heads} must divide the {high_channels} channels")
        if window is not None and window % pool:
            raise RetinaNetsError(f"window={window} must be a multiple of pool={pool}")
        self.high_channels, self.low_channels = high_channels, low_channels
        self.heads, self.pool, self.window = heads, pool, window
        self.position_logit = position_logit
        factory = FactoryArguments(device=device, dtype=dtype)
        self.query = nn.Conv2d(high_channels, high_channels, 1, **factory)
        # The softmax cancels a key bias, and the output bias subsumes a value bias.
        self.key = nn.Conv2d(low_channels, high_channels, 1, bias=False, **factory)
        self.value = nn.Conv2d(low_channels, high_channels, 1, bias=False, **factory)
        self.output = Conv2d(high_channels, out_channels or high_channels, 1, **factory)
        max_distance = _MAX_GLOBAL_DISTANCE if window is None else window // pool - 1
        self.row_table = nn.Parameter(torch.empty(2 * max_distance + 1, high_channels, **factory))
        self.column_table = nn.Parameter(torch.empty(self.row_table.shape, **factory))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize the projections and the position tables."""
        reset_children(self)
        nn.init.uniform_(self.row_table, -0.2, 0.2)
        nn.init.uniform_(self.column_table, -0.2, 0.2)

    def get_parameter_settings(self) -> dict[nn.Parameter, ParameterSettings]:
        """Exclude the position tables from weight decay."""
        tables = self.row_table, self.column_table
        return dict.fromkeys(tables, ParameterSettings(weight_decay=False))

    def forward(self, high: Tensor, low: Tensor) -> Tensor:
        check_nchw_shape("high", high, self.high_channels)
        check_nchw_shape("low", low, self.low_channels)
        pooled = average_pool(low, self.pool)
        attended = window_attention(
            self.query(high),
            self.key(pooled),
            self.value(pooled),
            (self.row_table, self.column_table),
            heads=self.heads,
            source_size=low.shape[2:],
            pool=self.pool,
            window=self.window,
            multiply_position=self.position_logit == "product",
        )
        return match_memory_format(self.output(attended), high)

    def extra_repr(self) -> str:
        return f"heads={self.heads}, pool={self.pool}, window={self.window}"


class MHSA(DualInputMHSA):
    """Multi-head self-attention: `DualInputMHSA` with `low = high`, and the same arguments.

    `act_layer` is ignored. timm passes it to an `se_layer`.

    Shape:
        (B, channels, H, W), in and out.

    Example:
        >>> MHSA(8, heads=2, pool=2, window=8)(torch.randn(1, 8, 20, 20)).shape
        torch.Size([1, 8, 20, 20])
    """

    def __init__(
        self,
        channels: int,
        heads: int = 4,
        *,
        pool: int = 1,
        window: int | None = None,
        position_logit: PositionLogit = "sum",
        act_layer: object = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            channels,
            channels,
            heads,
            pool=pool,
            window=window,
            position_logit=position_logit,
            device=device,
            dtype=dtype,
        )

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        check_nchw_shape("input", x, self.high_channels)
        return super().forward(x, x)
