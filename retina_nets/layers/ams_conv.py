"""Atrous multi-scale convolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from retina_nets.layers.conv import Conv2d
from retina_nets.layers.parameters import (
    Device,
    FactoryArguments,
    ParameterSettings,
    reset_children,
)
from retina_nets.ops.conv import depthwise_conv2d
from retina_nets.ops.layout import match_memory_format
from retina_nets.utils.validation import check_boolean, check_positive

STRIP_KERNEL_SIZES = 5, 7, 11


class AMSConv(nn.Module):
    """Atrous multi-scale convolution (MA-DUNet, eq. 1), where DW is depthwise::

        a = DW3x3(x);  b = DW3x3_dilated(a);  s_k = DWkx1(DW1xk(b)) for k in 5, 7, 11
        y = x * Conv1x1(a + b + s_5 + s_7 + s_11)

    A new layer is the identity.

    Args:
        channels: Channels of the input and output.
        dilation: The dilation of the second convolution.
        add_local: Include `a` in the sum, as AMSUnet does. False is MA-DUNet's printed equation.
        act_layer: Ignored. timm passes it to an `se_layer`.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Raises:
        RetinaNetsError: An argument is invalid.

    Shape:
        (B, channels, H, W), in and out.

    Example:
        >>> x = torch.randn(1, 8, 16, 16)
        >>> torch.equal(AMSConv(8, dilation=3)(x), x)
        True
    """

    def __init__(
        self,
        channels: int,
        dilation: int = 1,
        *,
        add_local: bool = True,
        act_layer: object = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive(channels=channels, dilation=dilation)
        check_boolean(add_local=add_local)
        self.channels, self.dilation, self.add_local = channels, dilation, add_local
        factory = FactoryArguments(device=device, dtype=dtype)

        def create_weight(height: int, width: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(channels, 1, height, width, **factory))

        self.local = create_weight(3, 3)
        self.atrous = create_weight(3, 3)
        self.horizontal = nn.ParameterList(create_weight(1, size) for size in STRIP_KERNEL_SIZES)
        self.vertical = nn.ParameterList(create_weight(size, 1) for size in STRIP_KERNEL_SIZES)
        self.mix = Conv2d(channels, channels, 1, **factory).init_constant_(bias=1)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize the depthwise weights randomly, and `mix` to the constant 1."""
        for weight in (self.local, self.atrous, *self.horizontal, *self.vertical):
            bound = weight[0].numel() ** -0.5
            nn.init.uniform_(weight, -bound, bound)
        reset_children(self)

    def get_parameter_settings(self) -> dict[nn.Parameter, ParameterSettings]:
        """Return a low learning rate, since the output is a product of five weights.

        At that rate, weight decay would exceed the gradient update and drive them to zero.
        """
        return dict.fromkeys(self.parameters(), ParameterSettings(0.05, weight_decay=False))

    def forward(self, x: Tensor) -> Tensor:
        a = depthwise_conv2d(x, self.local)
        b = depthwise_conv2d(a, self.atrous, self.dilation)
        branch_sum = depthwise_conv2d(b, self._merge_strip_kernels())
        if self.add_local:
            branch_sum = branch_sum.add_(a)
        return match_memory_format(self.mix(branch_sum) * x, x)

    def _merge_strip_kernels(self) -> Tensor:
        """Return the single kernel that maps `b` to `b + s_5 + s_7 + s_11`."""
        radius = max(STRIP_KERNEL_SIZES) // 2
        merged = F.pad(torch.ones_like(self.local[..., :1, :1]), [radius] * 4)
        for index, size in enumerate(STRIP_KERNEL_SIZES):
            kernel = self.vertical[index] * self.horizontal[index]
            merged = merged + F.pad(kernel, [radius - size // 2] * 4)
        return merged

    def extra_repr(self) -> str:
        return f"{self.channels}, dilation={self.dilation}, add_local={self.add_local}"
