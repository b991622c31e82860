"""Deformable convolutions that predict their own offsets."""

__lazy_modules__ = ["timm.layers.conv2d_same"]

import math
from typing import Any, ClassVar, Literal, Self

import torch
from timm.layers.conv2d_same import Conv2dSame
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from retina_nets.errors import RetinaNetsError
from retina_nets.layers.conv import Conv2d
from retina_nets.layers.hooks import has_forward_hooks
from retina_nets.layers.padding import pad_tf_same, resolve_padding
from retina_nets.layers.parameters import (
    Device,
    FactoryArguments,
    ParameterSettings,
    reset_children,
)
from retina_nets.ops.checks import check_nchw_shape
from retina_nets.ops.deform_conv import packed_deform_conv2d
from retina_nets.ops.deform_conv_reference import split_offset_and_mask
from retina_nets.utils.validation import check_positive, parse_pair, validate_choice

type Size = int | tuple[int, int]


class DeformConv(nn.Module):
    """Deformable convolution (Dai et al. 2017): `y(p) = Σ w_i · x(p + p_i + Δp_i)`.

    Sampling is bilinear, and zero outside the image. The convolution `predictor`, of the same
    geometry, computes the offsets. It is initialized to zero, so a new layer equals `conv2d`.

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output. The default is `in_channels`.
        kernel_size: As in `nn.Conv2d`, like `stride`, `dilation`, `groups` and `bias`.
        padding: Integers, `valid`, `same` for half of the kernel on each side, or `tf_same` for
            TensorFlow's padding, which depends on the input size.
        padding_mode: Only `zeros`.
        device: The device of the parameters.
        dtype: The dtype of the parameters.
        offset_groups: The number of input channel groups that have their own offsets.
        act_layer: Ignored. timm passes it to an `se_layer`.

    Raises:
        RetinaNetsError: An argument is invalid.

    Shape:
        (B, in_channels, H, W) to (B, out_channels, out_H, out_W).

    Example:
        >>> DeformConv(3, 16, stride=2)(torch.randn(1, 3, 32, 32)).shape
        torch.Size([1, 16, 16, 16])
    """

    modulated: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Size | Literal["same", "tf_same", "valid"] = "same",
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Literal["zeros"] = "zeros",
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        offset_groups: int = 1,
        act_layer: object = None,
    ) -> None:
        super().__init__()
        out_channels = in_channels if out_channels is None else out_channels
        check_positive(in_channels=in_channels, out_channels=out_channels)
        check_positive(groups=groups, offset_groups=offset_groups)
        if in_channels % offset_groups or in_channels % groups or out_channels % groups:
            raise RetinaNetsError(
                f"groups={groups} must divide in_channels={in_channels} and out_channels="
                f"{out_channels}, and offset_groups={offset_groups} must divide in_channels"
            )
        validate_choice("padding_mode", padding_mode, ["zeros"])
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = parse_pair("kernel_size", kernel_size, 1)
        self.stride = parse_pair("stride", stride, 1)
        self.dilation = parse_pair("dilation", dilation, 1)
        self.padding = resolve_padding(padding, self.kernel_size, self.dilation)
        self.has_tf_padding = padding == "tf_same"
        factory = FactoryArguments(device=device, dtype=dtype)
        weight_shape = out_channels, in_channels // groups, *self.kernel_size
        self.weight = nn.Parameter(torch.empty(weight_shape, **factory))
        self.bias = nn.Parameter(torch.empty(out_channels, **factory)) if bias else None
        point_count = offset_groups * math.prod(self.kernel_size)
        predictor_channels = (3 if self.modulated else 2) * point_count
        geometry = self.kernel_size, self.stride, self.padding, self.dilation
        self.predictor = Conv2d(in_channels, predictor_channels, *geometry, **factory)
        self.predictor.init_constant_()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize `weight` and `bias` as `nn.Conv2d` does, and `predictor` to zero."""
        bound = self.weight[0].numel() ** -0.5
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)
        reset_children(self)

    def get_parameter_settings(self) -> dict[nn.Parameter, ParameterSettings]:
        """Return a learning rate for `predictor` that is inversely proportional to its fan-in.

        No normalization follows it, and an offset that leaves the image has zero gradient.
        """
        fan_in = self.in_channels * math.prod(self.kernel_size)
        return dict.fromkeys(self.predictor.parameters(), ParameterSettings(min(6 / fan_in, 0.5)))

    @classmethod
    def from_conv(cls, conv: nn.Conv2d, offset_groups: int = 1) -> Self:
        """Return a layer with the output, mode and `requires_grad` flags of `conv`.

        Raises:
            RetinaNetsError: `conv` has hooks or parametrizations, or computes something else than
                `nn.Conv2d` or timm's `Conv2dSame`.
        """
        padding = _get_equivalent_padding(conv)
        names = "in_channels", "out_channels", "kernel_size", "stride", "dilation", "groups"
        arguments: dict[str, Any] = {name: getattr(conv, name) for name in names}
        arguments |= {"padding": padding, "padding_mode": conv.padding_mode}
        factory = FactoryArguments(device=conv.weight.device, dtype=conv.weight.dtype)
        layer = cls(**arguments, bias=conv.bias is not None, offset_groups=offset_groups, **factory)
        layer.requires_grad_(conv.weight.requires_grad)
        with torch.no_grad():
            layer.weight.copy_(conv.weight * (2 if cls.modulated else 1))
            if layer.bias is not None and conv.bias is not None:
                layer.bias.copy_(conv.bias).requires_grad_(conv.bias.requires_grad)
        return layer.train(conv.training)

    def forward(self, x: Tensor) -> Tensor:
        return self.apply_weights(x, self.weight, self.bias)

    def apply_weights(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool = False
    ) -> Tensor:
        """Compute the layer with `weight` and `bias` instead of its own, then an optional ReLU."""
        x = self._pad_input(x)
        geometry = self.stride, self.padding, self.dilation
        return packed_deform_conv2d(
            x, self.predictor(x), weight, bias, *geometry, modulated=self.modulated, relu=relu
        )

    def offsets(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the `offset` and `mask` arguments of `deform_conv2d` that `x` gives."""
        prediction = self.predictor(self._pad_input(x))
        return split_offset_and_mask(prediction) if self.modulated else (prediction, None)

    def _pad_input(self, x: Tensor) -> Tensor:
        check_nchw_shape("input", x, self.in_channels)
        if self.has_tf_padding:
            return pad_tf_same(x, self.kernel_size, self.stride, self.dilation)
        return x

    def extra_repr(self) -> str:
        padding = "tf_same" if self.has_tf_padding else self.padding
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={padding}, dilation={self.dilation}, "
            f"groups={self.groups}, bias={self.bias is not None}"
        )


class ModulatedDeformConv(DeformConv):
    """Modulated deformable convolution (Zhu et al. 2019): `y(p) = Σ w_i · x(p + p_i + Δp_i) · m_i`.

    `m` is a sigmoid that is initially ½, so a new layer without bias equals half of `conv2d`.
    Arguments and shapes are those of `DeformConv`.

    Example:
        >>> layer = ModulatedDeformConv.from_conv(nn.Conv2d(3, 16, 3))
        >>> offset, mask = layer.offsets(torch.randn(1, 3, 8, 8))
        >>> offset.shape[1], mask.shape[1]
        (18, 9)
    """

    modulated = True


def _get_equivalent_padding(conv: nn.Conv2d) -> str | tuple[int, ...]:
    """Return the `padding` argument that reproduces `conv`, or raise if no argument does."""
    cls = type(conv)
    if not isinstance(conv, nn.Conv2d):
        raise RetinaNetsError(f"conv must be an nn.Conv2d, not a {cls.__name__}")
    if has_forward_hooks(conv):
        raise RetinaNetsError(f"this {cls.__name__} has forward hooks, such as those of pruning")
    if is_parametrized(conv):
        raise RetinaNetsError(f"this {cls.__name__} has parametrizations: apply them afterwards")
    if cls.__module__.startswith("timm.") and cls is Conv2dSame:
        return "tf_same"
    standard_implementations = nn.Conv2d._conv_forward, Conv2d._conv_forward
    if cls.forward is not nn.Conv2d.forward or cls._conv_forward not in standard_implementations:
        raise RetinaNetsError(f"{cls.__name__} overrides the computation of nn.Conv2d")
    return "tf_same" if conv.padding == "same" else conv.padding
