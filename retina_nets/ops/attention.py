"""Multi-head attention within windows of a key grid, with relative position encoding."""

__lazy_modules__ = ["retina_nets.ops.cpu"]

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from retina_nets.errors import RetinaNetsError
from retina_nets.ops.cpu import attention
from retina_nets.ops.dispatch import can_use_float32_kernel, is_tracing_for_export
from retina_nets.ops.dot_product_attention import apply_softmax, compute_attention
from retina_nets.ops.registration import register_operator
from retina_nets.ops.tracing import register_fx_leaf
from retina_nets.ops.windows import compute_window_indices, divide_ceil, resolve_window_shape

MAX_KEY_COUNT = 4096


@register_fx_leaf
def window_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    tables: tuple[Tensor, Tensor],
    *,
    heads: int,
    source_size: Sequence[int],
    pool: int,
    window: int | None,
    multiply_position: bool = False,
) -> Tensor:
    """Return `softmax((q·k + q·r) / sqrt(d)) · v` over the keys in each query's window.

    Args:
        queries: (B, C, H, W).
        keys: (B, C, ceil(h / pool), ceil(w / pool)).
        values: Of the same shape as `keys`.
        tables: R_h and R_w, each (2·n + 1, C), where `r = R_h[Δrow] + R_w[Δcol]`. Distances are
            clamped to ±n.
        heads: A divisor of C.
        source_size: (h, w) of the map that `keys` and `values` were pooled from.
        pool: Pixels of that map per key, along each axis.
        window: The window size in pixels of that map: a multiple of `pool`, or None for all keys.
        multiply_position: Use the logit `(q·k) · (q·r) / sqrt(d)`.
    """
    key_shape = [divide_ceil(length, pool) for length in source_size]
    if keys.shape != values.shape or list(keys.shape) != [*queries.shape[:2], *key_shape]:
        raise RetinaNetsError(
            f"keys {tuple(keys.shape)} and values {tuple(values.shape)} do not match "
            f"queries {tuple(queries.shape)}"
        )
    if any(table.shape[1] != queries.shape[1] for table in tables) or queries.shape[1] % heads:
        raise RetinaNetsError(f"tables or heads={heads} do not match {queries.shape[1]} channels")
    window_shape = resolve_window_shape(window and window // pool, *key_shape)
    if window_shape[0] * window_shape[1] > MAX_KEY_COUNT:
        raise RetinaNetsError(
            f"each query would attend to {window_shape[0]}x{window_shape[1]} keys, and the limit "
            f"is {MAX_KEY_COUNT}: decrease `window` or increase `pool`"
        )
    arguments = queries, keys, values, *tables, list(source_size), window_shape, pool, heads
    if multiply_position or not can_use_float32_kernel(queries, keys, values, *tables):
        return _attend_in_windows(*arguments, multiply_position)
    return _attention_kernel(*arguments)


class _AxisIndices(NamedTuple):
    """The assignment of queries and keys to windows, along one axis."""

    queries: Tensor  # (windows, queries per window), padded with indices of later queries
    keys: Tensor  # (windows, keys per window), padded with indices past the end
    table_rows: Tensor  # (query_length, keys per window)
    windows: Tensor  # (query_length,): the window of each query
    positions: Tensor  # (query_length,): the index of each query in its window


def _build_gather_indices(
    query_length: int, source_length: int, window_length: int, pool: int, table: Tensor
) -> _AxisIndices:
    device = table.device
    windows, table_rows = compute_window_indices(
        query_length, source_length, window_length, pool, table.shape[0] // 2, device
    )
    window_pixels = window_length * pool
    queries_per_window = divide_ceil(window_pixels * query_length, source_length)
    if not is_tracing_for_export():
        queries_per_window = min(queries_per_window, query_length)
    window_index = torch.arange(divide_ceil(source_length, window_pixels), device=device)[:, None]
    starts = (windows < window_index).long().sum(1, keepdim=True)
    return _AxisIndices(
        starts + torch.arange(queries_per_window, device=device),
        window_index * window_length + torch.arange(window_length, device=device),
        table_rows,
        windows,
        torch.arange(query_length, device=device) - starts[windows, 0],
    )


def _attend_in_windows(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    row_table: Tensor,
    column_table: Tensor,
    source_size: Sequence[int],
    window_shape: Sequence[int],
    pool: int,
    heads: int,
    multiply_position: bool,
) -> Tensor:
    """Run ordinary attention with the windows as the batch.

    Each query gets `q·R_h` and `q·R_w` for every key row and column as extra channels, and each
    key its one-hot row and column, so that the dot product of the extra channels is `q·r`.

    Axes: batch b, query row y and column x, head h, depth d, key row or column k.
    """
    rows = _build_gather_indices(queries.shape[2], source_size[0], window_shape[0], pool, row_table)
    columns = _build_gather_indices(
        queries.shape[3], source_size[1], window_shape[1], pool, column_table
    )
    q, k, v = (rearrange(x, "b (h d) y x -> b y x h d", h=heads) for x in (queries, keys, values))
    row_positions = F.embedding(rows.table_rows, row_table).unflatten(2, (heads, -1))
    column_positions = F.embedding(columns.table_rows, column_table).unflatten(2, (heads, -1))
    row_logits = torch.einsum("byxhd,ykhd->byxhk", q, row_positions)
    column_logits = torch.einsum("byxhd,xkhd->byxhk", q, column_positions)
    query = torch.cat([q, row_logits, column_logits], 4)
    query = _gather_windows(query, rows.queries, columns.queries)
    key, value = (_gather_windows(x, rows.keys, columns.keys) for x in (k, v))
    depth = q.shape[4]
    one_hot = _build_one_hot_positions(window_shape, key).expand(*key.shape[:3], -1)
    key = torch.cat([key, one_hot], 3) * depth**-0.5
    valid_rows, valid_columns = rows.keys < keys.shape[2], columns.keys < keys.shape[3]
    key_mask = valid_rows[:, None, :, None] & valid_columns[:, None]
    key_mask = key_mask.reshape(-1, 1, 1, key.shape[2]).repeat(keys.shape[0], 1, 1, 1)
    if multiply_position:
        content = query[..., :depth] @ key[..., :depth].mT
        position = query[..., depth:] @ key[..., depth:].mT * depth**0.5
        output = apply_softmax(content * position, value, key_mask)
    else:
        output = compute_attention(query, key, value, key_mask)
    return _merge_windows(output, rows, columns, queries.shape)


def _gather_windows(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Rearrange (b, y, x, h, d) to (b·windows, h, pixels per window, d), with clamped indices."""
    height, width = x.shape[1:3]
    row_starts = rows.clamp(max=height - 1)[:, None, :, None] * width
    indices = row_starts + columns.clamp(max=width - 1)[:, None]
    # Unlike that of `x[indices]`, the backward pass of `index_select` does not sort.
    pixels = x.flatten(1, 2).index_select(1, indices.flatten())
    return rearrange(pixels, "b (w p) h d -> (b w) h p d", p=rows.shape[1] * columns.shape[1])


def _merge_windows(
    x: Tensor, rows: _AxisIndices, columns: _AxisIndices, shape: Sequence[int]
) -> Tensor:
    """Invert `_gather_windows` of the queries, into a (B, C, H, W) `shape`."""
    height, width = shape[2:]
    windows_per_row, window_width = columns.queries.shape
    windows = rows.windows[:, None] * windows_per_row + columns.windows
    indices = windows * x.shape[2] + rows.positions[:, None] * window_width + columns.positions
    pixels = rearrange(x, "(b w) h p d -> b (w p) (h d)", w=rows.queries.shape[0] * windows_per_row)
    pixels = pixels.index_select(1, indices.flatten())
    return rearrange(pixels, "b (y x) c -> b c y x", y=height, x=width)


def _build_one_hot_positions(window_shape: Sequence[int], keys: Tensor) -> Tensor:
    """Return the (keys per window, rows + columns) one-hot row and column of each key."""
    row_count, column_count = window_shape
    channel = torch.arange(row_count + column_count, device=keys.device)
    key = torch.arange(row_count * column_count, device=keys.device)[:, None]
    is_set = (channel == key // column_count) | (channel == key % column_count + row_count)
    return is_set.to(keys.dtype)


def _attention_reference(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    row_table: Tensor,
    column_table: Tensor,
    source_size: Sequence[int],
    window_shape: Sequence[int],
    pool: int,
    heads: int,
) -> Tensor:
    tensors = queries, keys, values, row_table, column_table
    return _attend_in_windows(*tensors, source_size, window_shape, pool, heads, False)


_attention_kernel = register_operator(
    "attention",
    _attention_reference,
    lambda queries, *_: queries.shape,
    lambda: attention.forward,
    lambda: attention.backward,
)
