"""Window attention. A vector holds adjacent queries of one row, and its keys stay in L1.

Scores are never stored: the backward pass computes them again.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from retina_nets.ops.cpu.runtime.arrays import (
    round_up,
    to_array,
    to_nchw_tensor,
    to_nhwc_array,
)
from retina_nets.ops.cpu.runtime.buffer_pool import (
    Array,
    allocate_empty,
    allocate_zeros,
    pad_last_axis,
)
from retina_nets.ops.cpu.runtime.gemm import PANEL_WIDTH, TILE_ROWS, gemm
from retina_nets.ops.cpu.runtime.jit import jit_inline, jit_kernel, jit_subroutine
from retina_nets.ops.cpu.runtime.simd import (
    LANES,
    Pointer,
    exp_vector,
    get_pointer,
    load,
    maximum,
    reduce_add,
    store,
    zero_vector,
)
from retina_nets.ops.cpu.runtime.threads import parallel_for
from retina_nets.ops.windows import compute_window_indices


class Operands(NamedTuple):
    """A *run* is up to a vector of queries that share a window: (column, count, window)."""

    queries: Array  # (B, H, W, C)
    keys: Array  # (B, windows down, windows across, keys of a window, C), padded for GEMM tiles
    values: Array
    row_positions: Array  # (H, key rows of a window, C)
    column_positions: Array  # (key columns of a window, C, W), padded by one vector
    row_windows: Array
    runs: Array
    key_height: int
    key_width: int
    depth: int


class Scratch(NamedTuple):
    """Each row is a vector of queries."""

    queries: Array  # (C,)
    results: Array  # (C,)
    scores: Array  # (keys of a window,)
    offsets: Array  # (key rows + key columns,)


@jit_subroutine
def _transpose_to_lanes(
    lanes: Array, pixels: Pointer, channels: int, count: int, scale: float
) -> None:
    for channel in range(channels):
        store(get_pointer(lanes, channel), 0, zero_vector(pixels))
    for lane in range(count):
        for channel in range(channels):
            get_pointer(lanes, channel)[lane] = pixels[lane * channels + channel]
    for channel in range(channels):
        store(get_pointer(lanes, channel), 0, load(get_pointer(lanes, channel), 0) * scale)


@jit_subroutine
def _transpose_from_lanes(
    pixels: Pointer, lanes: Array, channels: int, count: int, scale: float
) -> None:
    for lane in range(count):
        for channel in range(channels):
            pixels[lane * channels + channel] = get_pointer(lanes, channel)[lane] * np.float32(
                scale
            )


@jit_inline
def _contract_channels(
    output: Array, table: Pointer, stride: int, lanes: Pointer, keys: int, depth: int
) -> None:
    """`out[key] = Σ_d table[key, d] · lanes[d]`."""
    gemm(
        (get_pointer(output), LANES), (table, stride, 1), (lanes, LANES, 0), (keys, depth, LANES), 0
    )


@jit_inline
def _contract_keys(
    output: Pointer, table: Pointer, stride: int, lanes: Array, keys: int, depth: int
) -> None:
    """`out[d] = Σ_key table[key, d] · lanes[key]`. It may overwrite the next head's rows."""
    gemm(
        (output, LANES), (table, 1, stride), (get_pointer(lanes), LANES, 0), (depth, keys, LANES), 0
    )


@jit_subroutine
def _compute_softmax(
    operands: Operands, scratch: Scratch, location: tuple[int, int, int, int], head_start: int
) -> None:
    """Fill `scratch.scores` with one head's weights, for the run at (image, y, x, window)."""
    image, y, x, window_column = location
    rows, columns, window_row = (
        operands.row_positions.shape[1],
        len(operands.column_positions),
        operands.row_windows[y],
    )
    scores, offsets, queries = (
        get_pointer(scratch.scores),
        get_pointer(scratch.offsets),
        get_pointer(scratch.queries),
    )
    keys, stride = (
        get_pointer(operands.keys, image, window_row, window_column, 0, head_start),
        operands.keys.shape[4],
    )
    _contract_channels(
        scratch.scores,
        keys,
        stride,
        get_pointer(scratch.queries, head_start),
        rows * columns,
        operands.depth,
    )
    for row in range(rows):
        offset = zero_vector(scores) + (
            0 if window_row * rows + row < operands.key_height else -math.inf
        )
        for channel in range(head_start, head_start + operands.depth):
            offset += (
                load(queries, channel * LANES)
                * get_pointer(operands.row_positions, y, row)[channel]
            )
        store(offsets, row * LANES, offset)
    for column in range(columns):
        offset = zero_vector(scores) + (
            0 if window_column * columns + column < operands.key_width else -math.inf
        )
        for channel in range(head_start, head_start + operands.depth):
            offset += load(queries, channel * LANES) * load(
                get_pointer(operands.column_positions, column, channel), x
            )
        store(offsets, (rows + column) * LANES, offset)
    max_logit = zero_vector(scores) - math.inf
    for row in range(rows):
        row_scores, row_max, offset = (
            get_pointer(scratch.scores, row * columns),
            max_logit,
            load(offsets, row * LANES),
        )
        for column in range(columns):
            logit = (
                load(row_scores, column * LANES) + offset + load(offsets, (rows + column) * LANES)
            )
            store(row_scores, column * LANES, logit)
            row_max = max(logit, row_max)
        max_logit = row_max
    softmax_denominator = zero_vector(scores)
    for key in range(rows * columns):
        # Smaller weights would give denormal products, which are slow.
        weight = exp_vector(maximum(load(scores, key * LANES) - max_logit, -40))
        store(scores, key * LANES, weight)
        softmax_denominator += weight
    reciprocal = 1 / softmax_denominator
    for key in range(rows * columns):
        store(scores, key * LANES, load(scores, key * LANES) * reciprocal)


@jit_kernel
def _attend_rows(
    output: Array, operands: Operands, scratch: Scratch, start: int, stop: int
) -> None:
    _, height, _, channels = output.shape
    keys, scale = (
        operands.row_positions.shape[1] * len(operands.column_positions),
        operands.depth**-0.5,
    )
    for row_index in range(start, stop):
        image, y = divmod(row_index, height)
        for run in range(len(operands.runs)):
            x, count, window_column = (
                operands.runs[run, 0],
                operands.runs[run, 1],
                operands.runs[run, 2],
            )
            _transpose_to_lanes(
                scratch.queries, get_pointer(operands.queries, image, y, x), channels, count, scale
            )
            for head_start in range(0, channels, operands.depth):
                _compute_softmax(operands, scratch, (image, y, x, window_column), head_start)
                values = get_pointer(
                    operands.values, image, operands.row_windows[y], window_column, 0, head_start
                )
                _contract_keys(
                    get_pointer(scratch.results, head_start),
                    values,
                    operands.values.shape[4],
                    scratch.scores,
                    keys,
                    operands.depth,
                )
            _transpose_from_lanes(
                get_pointer(output, image, y, x), scratch.results, channels, count, 1.0
            )


@jit_subroutine
def _accumulate_key_gradient(
    sums: Pointer,
    stride: int,
    weights: Array,
    pixels: Pointer,
    row_major_tile: Array,
    shape: tuple[int, int, int, int],
) -> None:
    """`sums[key, d] += Σ_lane weights[key, lane] · pixels[lane, d]`."""
    keys, count, depth, channels = shape
    for lane in range(count):
        for channel in range(0, depth, LANES):
            store(
                get_pointer(row_major_tile, lane),
                channel,
                load(pixels, lane * channels + channel, depth - channel),
            )
    gemm(
        (sums, stride),
        (get_pointer(weights), LANES, 1),
        (get_pointer(row_major_tile), row_major_tile.shape[1], PANEL_WIDTH),
        (keys, count, depth),
        1,
    )


@jit_subroutine
def _backward_relative_positions(
    grads: Operands,
    operands: Operands,
    scratch: Scratch,
    backward_scratch: Scratch,
    y: int,
    x: int,
    head_start: int,
) -> None:
    """Propagate the logit gradient in `backward_scratch.scores` to the position terms."""
    rows, columns = operands.row_positions.shape[1], len(operands.column_positions)
    offsets, results = get_pointer(backward_scratch.offsets), get_pointer(scratch.results)
    for index in range(rows + columns):
        first, step, count = index * columns, 1, columns
        if index >= rows:
            first, step, count = index - rows, columns, rows
        offset = zero_vector(offsets)
        for key in range(count):
            offset += load(get_pointer(backward_scratch.scores, first + key * step), 0)
        store(offsets, index * LANES, offset)
    for channel in range(head_start, head_start + operands.depth):
        query, result = (
            load(get_pointer(scratch.queries, channel), 0),
            load(results, channel * LANES),
        )
        for row in range(rows):
            offset = load(offsets, row * LANES)
            result += offset * get_pointer(operands.row_positions, y, row)[channel]
            get_pointer(grads.row_positions, y, row)[channel] += reduce_add(offset * query)
        for column in range(columns):
            offset, target = (
                load(offsets, (rows + column) * LANES),
                get_pointer(grads.column_positions, column, channel, x),
            )
            result += offset * load(get_pointer(operands.column_positions, column, channel), x)
            store(target, 0, load(target, 0) + offset * query)
        store(results, channel * LANES, result)


@jit_kernel
def _backward_rows(
    grads: Operands,
    grad_output: Array,
    operands: Operands,
    scratch: tuple[Scratch, Scratch, Array],
    start: int,
    stop: int,
) -> None:
    """Accumulate all gradients. That of the keys lacks the factor `1 / sqrt(depth)`."""
    forward_scratch, backward_scratch, row_major_tile = scratch
    _, height, _, channels = grad_output.shape
    depth, stride, scale = operands.depth, operands.keys.shape[4], operands.depth**-0.5
    keys, weights, logits = (
        operands.row_positions.shape[1] * len(operands.column_positions),
        get_pointer(forward_scratch.scores),
        get_pointer(backward_scratch.scores),
    )
    for row_index in range(start, stop):
        image, y = divmod(row_index, height)
        window_row = operands.row_windows[y]
        for run in range(len(operands.runs)):
            x, count, window_column = (
                operands.runs[run, 0],
                operands.runs[run, 1],
                operands.runs[run, 2],
            )
            _transpose_to_lanes(
                forward_scratch.queries,
                get_pointer(operands.queries, image, y, x),
                channels,
                count,
                scale,
            )
            _transpose_to_lanes(
                backward_scratch.queries,
                get_pointer(grad_output, image, y, x),
                channels,
                count,
                1.0,
            )
            for head_start in range(0, channels, depth):
                cell = image, window_row, window_column, 0, head_start
                _compute_softmax(
                    operands, forward_scratch, (image, y, x, window_column), head_start
                )
                _contract_channels(
                    backward_scratch.scores,
                    get_pointer(operands.values, *cell),
                    stride,
                    get_pointer(backward_scratch.queries, head_start),
                    keys,
                    depth,
                )
                mean = zero_vector(weights)
                for key in range(keys):
                    mean += load(weights, key * LANES) * load(logits, key * LANES)
                for key in range(keys):
                    store(
                        logits,
                        key * LANES,
                        load(weights, key * LANES) * (load(logits, key * LANES) - mean),
                    )
                shape = keys, count, depth, channels
                _accumulate_key_gradient(
                    get_pointer(grads.values, *cell),
                    stride,
                    forward_scratch.scores,
                    get_pointer(grad_output, image, y, x, head_start),
                    row_major_tile,
                    shape,
                )
                _accumulate_key_gradient(
                    get_pointer(grads.keys, *cell),
                    stride,
                    backward_scratch.scores,
                    get_pointer(operands.queries, image, y, x, head_start),
                    row_major_tile,
                    shape,
                )
                _contract_keys(
                    get_pointer(forward_scratch.results, head_start),
                    get_pointer(operands.keys, *cell),
                    stride,
                    backward_scratch.scores,
                    keys,
                    depth,
                )
                _backward_relative_positions(
                    grads, operands, forward_scratch, backward_scratch, y, x, head_start
                )
            _transpose_from_lanes(
                get_pointer(grads.queries, image, y, x),
                forward_scratch.results,
                channels,
                count,
                scale,
            )


def _split_windows(x: Tensor, rows: int, columns: int) -> Array:
    batch_size, channels, height, width = x.shape
    row_count, column_count = -(-height // rows), -(-width // columns)
    grid = allocate_zeros(batch_size, row_count * rows, column_count * columns, channels)
    grid[:, :height, :width] = to_nhwc_array(x)
    output = allocate_zeros(
        batch_size, row_count, column_count, round_up(rows * columns, TILE_ROWS), channels + LANES
    )
    windows = grid.reshape(batch_size, row_count, rows, column_count, columns, channels).swapaxes(
        2, 3
    )
    output[..., : rows * columns, :channels] = windows.reshape(
        batch_size, row_count, column_count, -1, channels
    )
    return output


def _merge_windows(windows: Array, reference: Tensor, rows: int, columns: int) -> Tensor:
    (batch_size, row_count, column_count, *_), (_, channels, height, width) = (
        windows.shape,
        reference.shape,
    )
    cropped = windows[..., : rows * columns, :channels].reshape(
        batch_size, row_count, column_count, rows, columns, -1
    )
    grid = cropped.swapaxes(2, 3).reshape(
        batch_size, row_count * rows, column_count * columns, channels
    )
    return to_nchw_tensor(grid[:, :height, :width])


class _AxisLayout(NamedTuple):
    windows: Array
    runs: Array
    table_rows: Array


@lru_cache(maxsize=128)
def _get_axis_layout(
    queries: int, source: int, window_length: int, pool: int, max_relative_distance: int
) -> _AxisLayout:
    layout = compute_window_indices(
        queries, source, window_length, pool, max_relative_distance, torch.device("cpu")
    )
    windows, table_rows = map(to_array, layout)
    edges = np.searchsorted(windows, range(windows[-1] + 2)).tolist()
    runs = [
        (x, min(LANES, stop - x), window)
        for window, (start, stop) in enumerate(itertools.pairwise(edges))
        for x in range(start, stop, LANES)
    ]
    return _AxisLayout(windows, np.array(runs, np.intp), table_rows)


def _build_operands(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    row_table: Tensor,
    column_table: Tensor,
    source_size: Sequence[int],
    window_shape: Sequence[int],
    pool: int,
    heads: int,
) -> tuple[Operands, _AxisLayout, _AxisLayout]:
    _, channels, height, width = queries.shape
    rows = _get_axis_layout(height, source_size[0], window_shape[0], pool, row_table.shape[0] // 2)
    columns = _get_axis_layout(
        width, source_size[1], window_shape[1], pool, column_table.shape[0] // 2
    )
    operands = Operands(
        to_nhwc_array(queries),
        _split_windows(keys, *window_shape),
        _split_windows(values, *window_shape),
        to_array(row_table)[rows.table_rows],
        pad_last_axis(to_array(column_table)[columns.table_rows].transpose(1, 2, 0), width + LANES),
        rows.windows,
        columns.runs,
        keys.shape[2],
        keys.shape[3],
        channels // heads,
    )
    return operands, rows, columns


def _compute_table_gradient(table: Tensor, axis: _AxisLayout, positions: Array) -> Tensor:
    table_rows, rows = torch.from_numpy(axis.table_rows).flatten(), torch.from_numpy(positions)
    return torch.zeros_like(table).index_add_(0, table_rows, rows.flatten(0, 1))


def _allocate_scratch(operands: Operands) -> Scratch:
    offsets = operands.row_positions.shape[1] + len(operands.column_positions)
    keys, channels = operands.keys.shape[3:]
    return Scratch(*(allocate_zeros(rows, LANES) for rows in (channels, channels, keys, offsets)))


def _get_row_count_and_cost(operands: Operands) -> tuple[int, int]:
    return len(operands.queries) * operands.queries.shape[
        1
    ], 4 * operands.queries.size * operands.keys.shape[3]


def forward(*arguments: Any) -> Tensor:
    operands, *_ = _build_operands(*arguments)
    output = allocate_empty(*operands.queries.shape)
    parallel_for(
        lambda *bounds: _attend_rows(output, operands, _allocate_scratch(operands), *bounds),
        *_get_row_count_and_cost(operands),
    )
    return to_nchw_tensor(output)


def backward(
    grad_output: Tensor, _needs_input_grad: Sequence[bool], *arguments: Any
) -> list[Tensor]:
    (operands, row_layout, column_layout), grad_array = (
        _build_operands(*arguments),
        to_nhwc_array(grad_output),
    )
    grad_query = allocate_empty(*operands.queries.shape)

    def process_range(start: int, stop: int) -> Operands:
        grads = operands._replace(
            queries=grad_query,
            keys=allocate_zeros(*operands.keys.shape),
            values=allocate_zeros(*operands.values.shape),
            row_positions=allocate_zeros(*operands.row_positions.shape),
            column_positions=allocate_zeros(*operands.column_positions.shape),
        )
        scratch = (
            _allocate_scratch(operands),
            _allocate_scratch(operands),
            allocate_zeros(LANES, round_up(operands.depth)),
        )
        _backward_rows(grads, grad_array, operands, scratch, start, stop)
        return grads

    partial_grads = parallel_for(process_range, *_get_row_count_and_cost(operands))
    keys, values, rows, columns = (
        sum(part[1:], part[0]) for part in list(zip(*partial_grads, strict=True))[1:5]
    )
    window_shape = rows.shape[1], len(columns)
    return [
        to_nchw_tensor(grad_query),
        _merge_windows(keys * operands.depth**-0.5, arguments[1], *window_shape),
        _merge_windows(values, arguments[2], *window_shape),
        _compute_table_gradient(arguments[3], row_layout, rows),
        _compute_table_gradient(
            arguments[4], column_layout, columns[..., : grad_output.shape[3]].transpose(2, 0, 1)
        ),
    ]
