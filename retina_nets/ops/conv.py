"""Size-preserving convolutions: dense 3x3 and depthwise."""

__lazy_modules__ = ["retina_nets.ops.cpu"]

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from retina_nets.ops.checks import check_concat_shapes, check_nchw_shape
from retina_nets.ops.cpu import depthwise, winograd
from retina_nets.ops.dispatch import can_use_float32_kernel, is_tracing_for_export
from retina_nets.ops.registration import register_operator
from retina_nets.ops.tracing import register_fx_leaf

# Above this size the transformed weights exceed the cache, and torch's blocked kernel is faster.
_MAX_WEIGHT_COUNT = 9 * 128 * 128
# The depthwise kernel copies each block with a halo of this radius at most.
_MAX_DEPTHWISE_RADIUS = 24


@register_fx_leaf
def conv3x3(
    inputs: Sequence[Tensor], weight: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Return `conv2d(cat(inputs), weight, bias, padding=1)`, followed by a ReLU if `relu`."""
    check_concat_shapes(*inputs, channels=weight.shape[1])
    use_kernel = (
        can_use_float32_kernel(*inputs, weight, bias)
        and weight.shape[2:] == (3, 3)
        and weight.numel() <= _MAX_WEIGHT_COUNT
        and (bias is None or bias.shape == weight.shape[:1])
    )
    other = concatenate_channels(inputs[1:]) if inputs[1:] else None
    implementation = _winograd_kernel if use_kernel else _conv3x3_reference
    return implementation(inputs[0], other, weight, bias, relu)


@register_fx_leaf
def depthwise_conv2d(x: Tensor, weight: Tensor, dilation: int = 1) -> Tensor:
    """Convolve each channel with its own filter, with zero padding.

    `weight` has shape (C, 1, k, k), for an odd k.
    """
    check_nchw_shape("input", x, weight.shape[0])
    if dilation > _MAX_DEPTHWISE_RADIUS and not is_tracing_for_export():
        # At this dilation every tap but the center already reads padding.
        dilation = min(dilation, max(x.shape[2], x.shape[3]))
    use_kernel = (
        can_use_float32_kernel(x, weight)
        and weight.shape[2] // 2 * dilation <= _MAX_DEPTHWISE_RADIUS
    )
    return (_depthwise_kernel if use_kernel else _depthwise_reference)(x, weight, dilation)


def concatenate_channels(inputs: Sequence[Tensor]) -> Tensor:
    """Concatenate along the channel axis. A single input is returned without a copy."""
    return inputs[0] if len(inputs) == 1 else torch.cat(list(inputs), dim=1)


def _conv3x3_reference(
    x: Tensor, other: Tensor | None, weight: Tensor, bias: Tensor | None, relu: bool
) -> Tensor:
    output = F.conv2d(x if other is None else torch.cat([x, other], dim=1), weight, bias, padding=1)
    return output.relu() if relu else output


def _depthwise_reference(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    padding = int(weight.shape[2]) // 2 * dilation
    return F.conv2d(x, weight, padding=padding, dilation=dilation, groups=int(weight.shape[0]))


_winograd_kernel = register_operator(
    "winograd",
    _conv3x3_reference,
    lambda x, _other, weight, *_: (x.shape[0], weight.shape[0], *x.shape[2:]),
    lambda: winograd.forward,
    lambda: winograd.backward,
    has_fused_relu=True,
)
_depthwise_kernel = register_operator(
    "depthwise",
    _depthwise_reference,
    lambda x, *_: x.shape,
    lambda: depthwise.forward,
    lambda: depthwise.backward,
)
