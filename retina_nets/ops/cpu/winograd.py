"""3x3 convolution by Winograd's F(4x4, 3x3): a quarter of the multiplications.

A 6x6 patch `d` and a filter `g` give the 4x4 tile `Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A`. Summed over
channels, the 36 products are 36 small matrix products. The points 0, ±5/8, ±3/2 and ∞ keep the
rounding error near that of a direct float32 convolution.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from retina_nets.ops.cpu.runtime.arrays import (
    flatten_pixels,
    pad_bias,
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
from retina_nets.ops.cpu.runtime.reduction import sum_pixels
from retina_nets.ops.cpu.runtime.simd import (
    LANES,
    Pointer,
    cast_to_pointer,
    get_pointer,
    load,
    maximum,
    offset_pointer,
    prefetch_line,
    store,
    zero_vector,
)
from retina_nets.ops.cpu.runtime.threads import parallel_for

P, Q = 0.625, 1.5
_G = np.array(
    [
        [
            point**power / math.prod(point - other for other in (0, P, -P, Q, -Q) if other != point)
            for power in range(3)
        ]
        for point in (0, P, -P, Q, -Q)
    ]
    + [[0, 0, 1]]
)
_FILTER_TRANSFORM = np.kron(_G, _G).astype(np.float32)  # (36, 9)


@jit_inline
def _transform_input_row(
    target: Pointer, target_stride: int, source: Pointer, source_stride: int
) -> None:
    """Multiply six vectors by Bᵀ."""
    d0, d1, d2 = load(source, 0), load(source, source_stride), load(source, 2 * source_stride)
    d3, d4, d5 = (
        load(source, 3 * source_stride),
        load(source, 4 * source_stride),
        load(source, 5 * source_stride),
    )
    store(target, 0, d4 + d0 * (P * Q) ** 2 - d2 * (P * P + Q * Q))
    even, odd = d4 - d2 * (Q * Q), d3 - d1 * (Q * Q)
    store(target, target_stride, even + odd * P)
    store(target, 2 * target_stride, even - odd * P)
    even, odd = d4 - d2 * (P * P), d3 - d1 * (P * P)
    store(target, 3 * target_stride, even + odd * Q)
    store(target, 4 * target_stride, even - odd * Q)
    store(target, 5 * target_stride, d5 + d1 * (P * Q) ** 2 - d3 * (P * P + Q * Q))


@jit_inline
def _transform_output_row(
    target: Pointer, target_stride: int, source: Pointer, source_stride: int
) -> None:
    """Multiply six vectors by Aᵀ, which gives four."""
    m1, m2 = load(source, source_stride), load(source, 2 * source_stride)
    m3, m4 = load(source, 3 * source_stride), load(source, 4 * source_stride)
    store(target, 0, load(source, 0) + (m1 + m2) + (m3 + m4))
    store(target, target_stride, (m1 - m2) * P + (m3 - m4) * Q)
    store(target, 2 * target_stride, (m1 + m2) * (P * P) + (m3 + m4) * (Q * Q))
    store(
        target,
        3 * target_stride,
        load(source, 5 * source_stride) + (m1 - m2) * P**3 + (m3 - m4) * Q**3,
    )


@jit_inline
def _transform_gradient_row(
    target: Pointer, target_stride: int, source: Pointer, source_stride: int
) -> None:
    """Multiply four vectors by A, which gives six."""
    y0, y1 = load(source, 0), load(source, source_stride)
    y2, y3 = load(source, 2 * source_stride), load(source, 3 * source_stride)
    store(target, 0, y0)
    even, odd = y0 + y2 * (P * P), y1 + y3 * (P * P)
    store(target, target_stride, even + odd * P)
    store(target, 2 * target_stride, even - odd * P)
    even, odd = y0 + y2 * (Q * Q), y1 + y3 * (Q * Q)
    store(target, 3 * target_stride, even + odd * Q)
    store(target, 4 * target_stride, even - odd * Q)
    store(target, 5 * target_stride, y3)


@jit_inline
def _get_tile_origin(tile: int, height: int, width: int) -> tuple[int, int, int]:
    """Return a tile's first row, first column, and the flat index of that pixel."""
    tile_row, column = divmod(tile, (width + 3) // 4)
    image, row = divmod(tile_row, (height + 3) // 4)
    return 4 * row, 4 * column, (image * height + 4 * row) * width + 4 * column


@jit_inline
def _prefetch_tile(corner: Pointer, x_stride: int, y_stride: int) -> None:
    """Prefetch a 4x4 tile. The GEMM phase resets the hardware prefetcher's streams."""
    for y in range(4):
        for x in range(4):
            prefetch_line(corner, y * y_stride + x * x_stride)


@jit_subroutine
def _transform_inputs(
    patches: Array,
    tile_buffers: Array,
    sources: Array,
    size: tuple[int, int],
    first: int,
    count: int,
) -> None:
    """Fill (36, tiles, channels) `patches` with `Bᵀ d B`."""
    height, width = size
    plane_stride, padded_tile, half_transformed = (
        patches.strides[0] // 4,
        get_pointer(tile_buffers, 0),
        get_pointer(tile_buffers, 1),
    )
    for tile in range(count):
        top, left, pixel = _get_tile_origin(first + tile, height, width)
        is_interior = top > 0 and left > 0 and top + 5 <= height and left + 5 <= width
        for source in range(len(sources)):
            channels = sources[source, 1]
            for block in range((channels + LANES - 1) // LANES):
                lane = block * LANES
                start = offset_pointer(
                    cast_to_pointer(sources[source, 0]), (pixel - width - 1) * channels + lane
                )
                x_stride, y_stride = channels, width * channels
                _prefetch_tile(
                    offset_pointer(start, 2 * y_stride + (4 * count + 2) * x_stride),
                    x_stride,
                    y_stride,
                )
                # A full vector may include later pixels. The next source overwrites those lanes.
                if not is_interior or (
                    lane + LANES > channels and top + 5 + LANES // width >= height
                ):
                    for position in range(36):
                        y, x = divmod(position, 6)
                        value = zero_vector(start)
                        if 0 < top + y <= height and 0 < left + x <= width:
                            value = load(start, y * y_stride + x * x_stride, channels - lane)
                        store(padded_tile, position * LANES, value)
                    start, x_stride, y_stride = padded_tile, LANES, 6 * LANES
                for y in range(6):
                    _transform_input_row(
                        offset_pointer(half_transformed, y * LANES),
                        6 * LANES,
                        offset_pointer(start, y * y_stride),
                        x_stride,
                    )
                target = get_pointer(patches, 0, tile, sources[source, 2] + lane)
                for x in range(6):
                    _transform_input_row(
                        offset_pointer(target, x * plane_stride),
                        6 * plane_stride,
                        offset_pointer(half_transformed, x * 6 * LANES),
                        LANES,
                    )


@jit_kernel
def _convolve_tiles(
    output: Array,
    sources: Array,
    filters: Array,
    bias: Array,
    lower_bound: float,
    scratch: tuple[Array, Array, Array],
    start: int,
    stop: int,
) -> None:
    patches, products, tile_buffers = scratch
    _, height, width, channels = output.shape
    depth, columns = filters.shape[1], filters.shape[2]
    plane_stride, half_transformed, output_row = (
        products.strides[0] // 4,
        get_pointer(tile_buffers, 1),
        get_pointer(tile_buffers, 0),
    )
    chunk_size = patches.shape[1] - 1
    for first in range(start, stop, chunk_size):
        count = min(chunk_size, stop - first)
        _transform_inputs(patches, tile_buffers, sources, (height, width), first, count)
        for position in range(36):
            gemm(
                (get_pointer(products, position), columns),
                (get_pointer(patches, position), patches.shape[2], 1),
                (get_pointer(filters, position), columns, PANEL_WIDTH),
                (count, depth, channels),
                0,
            )
        for tile in range(count):
            top, left, pixel = _get_tile_origin(first + tile, height, width)
            for block in range(columns // LANES):
                lane = block * LANES
                source, bias_vector = (
                    get_pointer(products, 0, tile, lane),
                    load(get_pointer(bias), lane),
                )
                _prefetch_tile(
                    get_pointer(output, 0, 0, pixel + 4 * count, lane), channels, width * channels
                )
                for x in range(6):
                    _transform_output_row(
                        offset_pointer(half_transformed, x * LANES),
                        6 * LANES,
                        offset_pointer(source, x * plane_stride),
                        6 * plane_stride,
                    )
                for y in range(min(4, height - top)):
                    _transform_output_row(
                        output_row, LANES, offset_pointer(half_transformed, y * 6 * LANES), LANES
                    )
                    target = get_pointer(output, 0, 0, pixel + y * width, lane)
                    for x in range(4):
                        if left + x < width:
                            value = maximum(load(output_row, x * LANES) + bias_vector, lower_bound)
                            store(target, x * channels, value, channels - lane)


@jit_kernel
def _accumulate_weight_gradient(
    sums: Array,
    grad_output: Array,
    sources: Array,
    scratch: tuple[Array, Array, Array],
    start: int,
    stop: int,
) -> None:
    """Add `Σ (Bᵀ d B) ⊙ (A dy Aᵀ)` over the tiles to (36, in, out) `sums`."""
    patches, products, tile_buffers = scratch
    _, height, width, channels = grad_output.shape
    depth, columns = sources[-1, 1] + sources[-1, 2], sums.shape[2]
    plane_stride, half_transformed, padded_tile = (
        products.strides[0] // 4,
        get_pointer(tile_buffers, 1),
        get_pointer(tile_buffers, 0),
    )
    chunk_size = patches.shape[1] - 1
    for first in range(start, stop, chunk_size):
        count = min(chunk_size, stop - first)
        _transform_inputs(patches, tile_buffers, sources, (height, width), first, count)
        for tile in range(count):
            top, left, pixel = _get_tile_origin(first + tile, height, width)
            for block in range(columns // LANES):
                lane = block * LANES
                _prefetch_tile(
                    get_pointer(grad_output, 0, 0, pixel + 4 * count, lane),
                    channels,
                    width * channels,
                )
                for y in range(4):
                    source = get_pointer(grad_output, 0, 0, pixel + y * width, lane)
                    for x in range(4):
                        value = zero_vector(source)
                        if top + y < height and left + x < width:
                            value = load(source, x * channels, channels - lane)
                        store(padded_tile, x * LANES, value)
                    _transform_gradient_row(
                        offset_pointer(half_transformed, y * LANES), 4 * LANES, padded_tile, LANES
                    )
                target = get_pointer(products, 0, tile, lane)
                for x in range(6):
                    _transform_gradient_row(
                        offset_pointer(target, x * plane_stride),
                        6 * plane_stride,
                        offset_pointer(half_transformed, x * 4 * LANES),
                        LANES,
                    )
        for position in range(36):
            gemm(
                (get_pointer(sums, position), columns),
                (get_pointer(patches, position), 1, patches.shape[2]),
                (get_pointer(products, position), columns, PANEL_WIDTH),
                (depth, count, channels),
                1,
            )


@jit_kernel
def _transform_filters(filters: Array, taps: Array, transform: Array) -> None:
    """Fill (36, in, out) `filters` with `G g Gᵀ`, from (3, 3, in, out) `taps`."""
    size = taps.shape[2] * taps.shape[3]
    gemm(
        (get_pointer(filters), size),
        (get_pointer(transform), transform.shape[1], 1),
        (get_pointer(taps), size, PANEL_WIDTH),
        (36, 9, size),
        0,
    )


_PADDED_TRANSFORM = np.pad(_FILTER_TRANSFORM, [(0, round_up(36, TILE_ROWS) - 36), (0, 0)])


def _allocate_scratch(
    chunk_size: int, depth: int, columns: int, unaligned: bool
) -> tuple[Array, Array, Array]:
    # The extra row maps the 36 planes to different cache sets. A source whose first channel is
    # not a multiple of LANES writes up to one vector past the last channel.
    width = round_up(round_up(depth, TILE_ROWS) + (LANES if unaligned else 0))
    return (
        allocate_empty(36, chunk_size + 1, width),
        allocate_empty(36, chunk_size + 1, columns),
        allocate_empty(2, 36 * LANES),
    )


def _to_nhwc_arrays(*tensors: Tensor | None) -> list[Array]:
    return [to_nhwc_array(tensor) for tensor in tensors if tensor is not None]


def _build_source_table(arrays: Sequence[Array]) -> Array:
    """Return (address, channel count, first channel) of arrays that are logically concatenated.

    A tuple of arrays would be compiled once for each length. The caller keeps the arrays alive.
    """
    rows, first_channel = [], 0
    for array in arrays:
        rows.append((array.ctypes.data, array.shape[-1], first_channel))
        first_channel += array.shape[-1]
    return np.array(rows, np.intp)


def _has_unaligned_source(sources: Array) -> bool:
    return int(sources[-1, 2]) % LANES > 0


def _count_tiles(pixels: Array) -> int:
    batch_size, height, width, _ = pixels.shape
    return int(batch_size * -(-height // 4) * -(-width // 4))


def _convolve_arrays(
    inputs: Sequence[Array], weight: Array, bias: Tensor | None, relu: bool
) -> Tensor:
    channels, depth = weight.shape[:2]
    columns, sources = round_up(channels), _build_source_table(inputs)
    filters = allocate_empty(len(_PADDED_TRANSFORM), depth, columns)
    _transform_filters(
        filters, pad_last_axis(weight.transpose(2, 3, 1, 0), columns), _PADDED_TRANSFORM
    )
    output = allocate_empty(*inputs[0].shape[:3], channels)
    arguments = output, sources, filters, pad_bias(bias, channels), 0.0 if relu else -math.inf
    chunk_size = TILE_ROWS * (1 if depth * columns <= 1024 else 3)

    def process_range(start: int, stop: int) -> None:
        _convolve_tiles(
            *arguments,
            _allocate_scratch(chunk_size, depth, columns, _has_unaligned_source(sources)),
            start,
            stop,
        )

    parallel_for(process_range, _count_tiles(output), 4 * output.size * depth)
    return to_nchw_tensor(output)


def forward(
    x: Tensor, other: Tensor | None, weight: Tensor, bias: Tensor | None, relu: bool
) -> Tensor:
    return _convolve_arrays(_to_nhwc_arrays(x, other), to_array(weight), bias, relu)


def backward(
    grad_output: Tensor,
    needs_input_grad: Sequence[bool],
    x: Tensor,
    other: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    _relu: bool,
) -> list[Tensor | None]:
    grad_array, arrays = to_nhwc_array(grad_output), _to_nhwc_arrays(x, other)
    sources, (channels, depth) = _build_source_table(arrays), weight.shape[:2]
    flipped = to_array(weight).transpose(1, 0, 2, 3)[:, :, ::-1, ::-1]
    grad_inputs = [
        _convolve_arrays([grad_array], flipped[first : first + count], None, False)
        if required
        else None
        for (_, count, first), required in zip(sources, needs_input_grad, strict=False)
    ]

    def process_range(start: int, stop: int) -> Array:
        sums = allocate_zeros(36, round_up(depth, TILE_ROWS), round_up(channels))
        scratch = _allocate_scratch(
            3 * TILE_ROWS, depth, round_up(channels), _has_unaligned_source(sources)
        )
        _accumulate_weight_gradient(sums, grad_array, sources, scratch, start, stop)
        return sums

    first, *rest = parallel_for(
        process_range, _count_tiles(grad_array), 4 * grad_array.size * depth
    )
    sums = torch.from_numpy(sum(rest, first))
    taps = (torch.from_numpy(_FILTER_TRANSFORM).T @ sums.flatten(1)).view(3, 3, *sums.shape[1:])
    grad_weight = taps[:, :, :depth, :channels].permute(3, 2, 0, 1)
    return [
        *(*grad_inputs, None)[:2],
        grad_weight,
        None if bias is None else sum_pixels(flatten_pixels(grad_array)),
    ]
