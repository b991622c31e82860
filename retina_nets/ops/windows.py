"""The partition of a feature map into windows."""

import torch
from torch import Tensor

from retina_nets.ops.dispatch import is_tracing_for_export


def divide_ceil(dividend: int, divisor: int) -> int:
    """Return `ceil(dividend / divisor)`, in a form that holds for symbolic sizes and in ONNX."""
    return (dividend + divisor - 1) // divisor


def resolve_window_shape(window: int | None, height: int, width: int) -> list[int]:
    """Return the (height, width) of a window. None, or a size beyond the map, is the entire map."""
    if window is None:
        return [height, width]
    if is_tracing_for_export():
        return [window, window]
    return [min(window, height), min(window, width)]


def compute_window_indices(
    query_length: int,
    source_length: int,
    window_length: int,
    pool: int,
    max_relative_distance: int,
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    """Assign attention queries to windows of `window_length` keys, along one axis.

    Returns:
        The window index of each query, (query_length,), and the row of the position table for
        each query and each key of its window, (query_length, window_length).
    """
    key_index = torch.arange(query_length, device=device) * source_length // query_length // pool
    distance = torch.arange(window_length, device=device) - (key_index % window_length)[:, None]
    clamped = distance.clamp(-max_relative_distance, max_relative_distance)
    return key_index // window_length, clamped + max_relative_distance
