"""The plain convolution that the other layers are built from."""

from typing import Any, Self

from torch import Tensor, nn

from retina_nets.ops.conv import conv3x3


class Conv2d(nn.Conv2d):
    """`nn.Conv2d`, with a Winograd kernel for the 3x3 case and optional constant initialization."""

    _initial_values: tuple[float, float] | None = None

    def init_constant_(self, weight: float = 0, bias: float = 0) -> Self:
        """Fill the weight and bias with constants, now and in every `reset_parameters`."""
        self._initial_values = weight, bias
        self.reset_parameters()
        return self

    def reset_parameters(self) -> None:
        if self._initial_values is None:
            super().reset_parameters()
            return
        for parameter, value in zip((self.weight, self.bias), self._initial_values, strict=True):
            if parameter is not None:
                nn.init.constant_(parameter, value)

    @property
    def is_default_geometry(self) -> bool:
        """Whether this is a dense, size-preserving 3x3 convolution with zero padding."""
        return (
            self.kernel_size == (3, 3)
            and self.stride == self.padding == self.dilation == (1, 1)
            and self.groups == 1
            and self.padding_mode == "zeros"
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.is_default_geometry:
            return conv3x3([input], weight, bias)
        output: Tensor = super()._conv_forward(input, weight, bias)
        return output


def create_conv3x3(in_channels: int, out_channels: int, **arguments: Any) -> Conv2d:
    """Return a size-preserving 3x3 convolution."""
    return Conv2d(in_channels, out_channels, 3, padding=1, **arguments)
