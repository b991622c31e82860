"""The two operators of a windowed channel gate: a sum of squares, and a scale per window."""

__lazy_modules__ = ["retina_nets.ops.cpu"]

from collections.abc import Sequence

import torch
from torch import Tensor

from retina_nets.errors import RetinaNetsError
from retina_nets.ops.checks import check_nchw_shape
from retina_nets.ops.cpu import gating
from retina_nets.ops.dispatch import can_use_float32_kernel
from retina_nets.ops.registration import register_operator
from retina_nets.ops.resample import crop_or_pad
from retina_nets.ops.tracing import register_fx_leaf
from retina_nets.ops.windows import divide_ceil, resolve_window_shape


@register_fx_leaf
def window_sum_of_squares(x: Tensor, window: int | None) -> Tensor:
    """Return Σ x² over each window, as (B, C, window rows, window columns) in float32 or wider."""
    check_nchw_shape("input", x)
    implementation = _sum_kernel if can_use_float32_kernel(x) else _sum_of_squares_reference
    return implementation(x, resolve_window_shape(window, *x.shape[2:]))


@register_fx_leaf
def window_scale(x: Tensor, gates: Tensor, window: int | None) -> Tensor:
    """Multiply each window of `x` by its entry of `gates`, shaped as `window_sum_of_squares`."""
    check_nchw_shape("input", x)
    window_shape = resolve_window_shape(window, *x.shape[2:])
    if tuple(gates.shape) != (expected := _get_gate_shape(x, window_shape)):
        raise RetinaNetsError(f"gates must have shape {expected}, not {tuple(gates.shape)}")
    implementation = _scale_kernel if can_use_float32_kernel(x, gates) else _scale_reference
    return implementation(x, gates, window_shape)


def _get_gate_shape(x: Tensor, window_shape: Sequence[int]) -> tuple[int, ...]:
    row_count = divide_ceil(x.shape[2], window_shape[0])
    return *x.shape[:2], row_count, divide_ceil(x.shape[3], window_shape[1])


def _split_windows(x: Tensor, window_shape: Sequence[int]) -> Tensor:
    """Zero-pad `x`, and view it as (B, C, window row, y, window column, x)."""
    *_, row_count, column_count = _get_gate_shape(x, window_shape)
    padded = crop_or_pad(x, row_count * window_shape[0], column_count * window_shape[1])
    columns = torch.unflatten(padded, 3, (column_count, window_shape[1]))
    return torch.unflatten(columns, 2, (row_count, window_shape[0]))


def _sum_of_squares_reference(x: Tensor, window_shape: Sequence[int]) -> Tensor:
    squares = x.to(torch.promote_types(x.dtype, torch.float32)).square()
    return _split_windows(squares, window_shape).sum(5).sum(3)


def _scale_reference(x: Tensor, gates: Tensor, window_shape: Sequence[int]) -> Tensor:
    scaled = _split_windows(x, window_shape) * gates.to(x.dtype)[:, :, :, None, :, None]
    return crop_or_pad(scaled.flatten(4).flatten(2, 3), x.shape[2], x.shape[3])


_sum_kernel = register_operator(
    "window_sum_of_squares",
    _sum_of_squares_reference,
    _get_gate_shape,
    lambda: gating.sum_of_squares_forward,
    lambda: gating.sum_of_squares_backward,
)
_scale_kernel = register_operator(
    "window_scale",
    _scale_reference,
    lambda x, *_: x.shape,
    lambda: gating.scale_forward,
    lambda: gating.scale_backward,
)
