"""Deformable convolution, a tile of pixels at a time, without an im2col buffer.

The input is zero-padded and coordinates are clamped to the padding, so no offset can cause an
out-of-bounds read, and samples outside the image have zero value and zero gradient.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from torch import Tensor

from retina_nets.ops.cpu.runtime.arrays import (
    copy_to_nhwc,
    flatten_pixels,
    pad_bias,
    round_up,
    to_nchw_tensor,
    to_nhwc_array,
)
from retina_nets.ops.cpu.runtime.buffer_pool import Array, allocate_empty, allocate_zeros
from retina_nets.ops.cpu.runtime.gemm import TILE_ROWS, gemm, pack_panels
from retina_nets.ops.cpu.runtime.jit import jit_inline, jit_kernel, jit_subroutine
from retina_nets.ops.cpu.runtime.reduction import sum_pixels
from retina_nets.ops.cpu.runtime.simd import (
    LANES,
    Pointer,
    Vector,
    compute_flat_index,
    deinterleave,
    exp_vector,
    floor_vector,
    get_pointer,
    load,
    maximum,
    offset_pointer,
    prefetch_line,
    reduce_add,
    store,
    zero_vector,
)
from retina_nets.ops.cpu.runtime.threads import parallel_for
from retina_nets.ops.cpu.runtime.transpose import copy_transposed

BORDER = 2
_PREFETCH_DISTANCE = 48  # Pixels between a prefetch and its use
NO_MASK, PLAIN_MASK, LOGIT_MASK = range(3)


class ConvGeometry(NamedTuple):
    """The sizes of one call. A *point* is one tap of one offset group."""

    out_height: int
    out_width: int
    stride_y: int
    stride_x: int
    tap_count: int
    point_count: int
    group_in_channels: int
    group_out_channels: int
    mask_kind: int
    mask_start: int


@jit_subroutine
def _compute_sample_positions(
    corners: Array,
    interpolation_weights: Array,
    sampling: tuple[Array, Array, Array],
    conv: ConvGeometry,
    padded_size: tuple[int, int],
    first: int,
    count: int,
) -> None:
    """Write each point's top-left pixel index, and its (fraction_y, fraction_x, modulation)."""
    offset, mask, grid = sampling
    height, width = padded_size
    point_stride = corners.shape[1]
    for block in range(point_stride // LANES):
        point = block * LANES
        lane_count = conv.point_count - point
        tap_y, tap_x = load(get_pointer(grid, 0), point), load(get_pointer(grid, 1), point)
        batch_row, column = divmod(first, conv.out_width)
        pixel = 0
        while pixel < count:
            image, row = divmod(batch_row, conv.out_height)
            origin = (image * height + BORDER) * width + BORDER
            base_y, base_x = tap_y + row * conv.stride_y, tap_x + column * conv.stride_x
            for _ in range(min(count - pixel, conv.out_width - column)):
                offsets = get_pointer(offset, first + pixel, 2 * point)
                prefetch_line(offsets, _PREFETCH_DISTANCE * offset.shape[1])
                prefetch_line(offsets, _PREFETCH_DISTANCE * offset.shape[1] + LANES)
                prefetch_line(get_pointer(mask, first + pixel + _PREFETCH_DISTANCE), point)
                dy, dx = deinterleave(
                    load(offsets, 0, 2 * lane_count), load(offsets, LANES, 2 * lane_count - LANES)
                )
                y = min(max(base_y + dy, -BORDER), height - 2 * BORDER)
                x = min(max(base_x + dx, -BORDER), width - 2 * BORDER)
                floor_y, floor_x = floor_vector(y), floor_vector(x)
                modulation = zero_vector(offsets) + 1
                if conv.mask_kind != NO_MASK:
                    modulation = load(
                        get_pointer(mask, first + pixel, conv.mask_start), point, lane_count
                    )
                    if conv.mask_kind == LOGIT_MASK:
                        modulation = 1 / (1 + exp_vector(0 - modulation))
                store(
                    get_pointer(corners, pixel),
                    point,
                    compute_flat_index(floor_y, floor_x, width, origin),
                )
                target = get_pointer(interpolation_weights, pixel, 0, point)
                store(target, 0, y - floor_y)
                store(target, point_stride, x - floor_x)
                store(target, 2 * point_stride, modulation)
                base_x += conv.stride_x
                pixel += 1
            batch_row, column = batch_row + 1, 0


@jit_inline
def _sample_bilinear(
    source: Pointer, x_stride: int, y_stride: int, fraction_y: float, fraction_x: float
) -> Vector:
    a, b = load(source, 0), load(source, x_stride)
    c, d = load(source, y_stride), load(source, y_stride + x_stride)
    upper = a + (b - a) * fraction_x
    return upper + (c + (d - c) * fraction_x - upper) * fraction_y


@jit_subroutine
def _gather_samples(
    columns: Array,
    x: Array,
    corners: Array,
    interpolation_weights: Array,
    run: Pointer,
    conv: ConvGeometry,
    count: int,
) -> None:
    """Sample a run of up to two vectors of channels at each of its points."""
    channel, length, point, group = run[0], run[1], run[2], run[3]
    x_stride, y_stride, point_stride = x.shape[3], x.shape[2] * x.shape[3], corners.shape[1]
    for pixel in range(count):
        corner_indices, point_weights = (
            get_pointer(corners, pixel, point),
            get_pointer(interpolation_weights, pixel, 0, point),
        )
        target = get_pointer(columns, pixel, group, channel - group * conv.group_in_channels)
        prefetch_index = (
            (corner_indices[conv.tap_count // 2] + _PREFETCH_DISTANCE) * x_stride
            + 3 * y_stride
            + channel
        )
        prefetch_line(get_pointer(x), prefetch_index)
        prefetch_line(get_pointer(x), prefetch_index + length - 1)
        for tap in range(conv.tap_count):
            source = get_pointer(x, 0, 0, 0, corner_indices[tap] * x_stride + channel)
            fraction_y, fraction_x, modulation = (
                point_weights[tap],
                point_weights[point_stride + tap],
                point_weights[2 * point_stride + tap],
            )
            value = (
                _sample_bilinear(source, x_stride, y_stride, fraction_y, fraction_x) * modulation
            )
            if length > LANES:
                second = (
                    _sample_bilinear(
                        offset_pointer(source, LANES), x_stride, y_stride, fraction_y, fraction_x
                    )
                    * modulation
                )
                store(target, 0, value)
                store(target, LANES, second, length - LANES)
            else:
                store(target, 0, value, length)
            target = offset_pointer(target, conv.group_in_channels)


@jit_kernel
def _forward_tiles(
    output: Array,
    x: Array,
    sampling: tuple[Array, Array, Array],
    weights: Array,
    bias: Array,
    lower_bound: float,
    runs: Array,
    conv: ConvGeometry,
    scratch: tuple[Array, Array, Array, Array],
    start: int,
    stop: int,
) -> None:
    corners, interpolation_weights, columns, sums = scratch
    tile_size, groups, depth = columns.shape
    _, height, width, _ = x.shape
    for first in range(start, stop, tile_size):
        count = min(tile_size, stop - first)
        _compute_sample_positions(
            corners, interpolation_weights, sampling, conv, (height, width), first, count
        )
        for run in range(len(runs)):
            _gather_samples(
                columns, x, corners, interpolation_weights, get_pointer(runs, run), conv, count
            )
        for group in range(groups):
            gemm(
                (get_pointer(sums), sums.shape[1]),
                (get_pointer(columns, 0, group), groups * depth, 1),
                (
                    get_pointer(weights, group),
                    weights.shape[3],
                    weights.shape[2] * weights.shape[3],
                ),
                (count, weights.shape[2], conv.group_out_channels),
                0,
            )
            for lane in range(0, conv.group_out_channels, LANES):
                channel = group * conv.group_out_channels + lane
                bias_vector = load(get_pointer(bias), channel)
                for pixel in range(count):
                    prefetch_line(get_pointer(output, first + pixel + _PREFETCH_DISTANCE), channel)
                    value = maximum(load(get_pointer(sums, pixel), lane) + bias_vector, lower_bound)
                    store(
                        get_pointer(output, first + pixel),
                        channel,
                        value,
                        conv.group_out_channels - lane,
                    )


@jit_inline
def _scatter_add(target: Pointer, x_stride: int, grad: Vector, fraction_x: float) -> None:
    store(target, 0, load(target, 0) + (grad - grad * fraction_x))
    store(target, x_stride, load(target, x_stride) + grad * fraction_x)


@jit_kernel
def _backward_tiles(
    grads: tuple[Array, Array, Array, Array],
    grad_array: Array,
    x: Array,
    sampling: tuple[Array, Array, Array],
    weights: Array,
    runs: Array,
    conv: ConvGeometry,
    scratch: tuple[Array, Array, Array, Array],
    start: int,
    stop: int,
) -> None:
    grad_x, grad_offset, grad_mask, grad_weight = grads
    corners, interpolation_weights, columns, grad_tile = scratch
    tile_size, groups, depth = columns.shape
    _, height, width, channels = x.shape
    point_stride, y_stride, group_width = (
        interpolation_weights.shape[2],
        width * channels,
        grad_tile.shape[2],
    )
    image = get_pointer(x)
    grad_image = get_pointer(grad_x, -(start // (conv.out_height * conv.out_width)))
    for first in range(start, stop, tile_size):
        count = min(tile_size, stop - first)
        _compute_sample_positions(
            corners, interpolation_weights, sampling, conv, (height, width), first, count
        )
        for group in range(groups):
            for pixel in range(count):
                source = get_pointer(grad_array, first + pixel, group * conv.group_out_channels)
                for lane in range(0, conv.group_out_channels, LANES):
                    value = load(source, lane, conv.group_out_channels - lane)
                    store(get_pointer(grad_tile, pixel, group), lane, value)
            gemm(
                (get_pointer(columns, 0, group), groups * depth),
                (get_pointer(grad_tile, 0, group), groups * group_width, 1),
                (
                    get_pointer(weights, group),
                    weights.shape[3],
                    weights.shape[2] * weights.shape[3],
                ),
                (count, conv.group_out_channels, conv.tap_count * conv.group_in_channels),
                0,
            )
        # `columns` holds the gradient of each sample, which this loop replaces by the sample.
        for run in range(len(runs)):
            channel, length, point, group = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
            for pixel in range(count):
                corner_indices = get_pointer(corners, pixel, point)
                offsets = get_pointer(grad_offset, first + pixel, 2 * point)
                masks = get_pointer(grad_mask, first + pixel, conv.mask_start + point)
                for tap in range(conv.tap_count):
                    point_weights = get_pointer(interpolation_weights, pixel, 0, point + tap)
                    fraction_y, fraction_x, modulation = (
                        point_weights[0],
                        point_weights[point_stride],
                        point_weights[2 * point_stride],
                    )
                    entry = channel + (tap - group) * conv.group_in_channels
                    column = get_pointer(columns, pixel, group, entry)
                    grad_y = grad_x_offset = grad_scale = zero_vector(image)
                    for block in range((length + LANES - 1) // LANES):
                        lane = block * LANES
                        index, lane_count = (
                            corner_indices[tap] * channels + channel + lane,
                            length - lane,
                        )
                        a, b = load(image, index), load(image, index + channels)
                        c, d = (
                            load(image, index + y_stride),
                            load(image, index + y_stride + channels),
                        )
                        upper = a + (b - a) * fraction_x
                        slope_y = c + (d - c) * fraction_x - upper
                        value = upper + slope_y * fraction_y
                        grad = load(column, lane, lane_count)
                        store(column, lane, value * modulation, lane_count)
                        grad_y += grad * slope_y
                        grad_x_offset += grad * (b - a + (d - c - (b - a)) * fraction_y)
                        grad_scale += grad * value
                        grad *= modulation
                        _scatter_add(
                            offset_pointer(grad_image, index),
                            channels,
                            grad - grad * fraction_y,
                            fraction_x,
                        )
                        _scatter_add(
                            offset_pointer(grad_image, index + y_stride),
                            channels,
                            grad * fraction_y,
                            fraction_x,
                        )
                    offsets[2 * tap] += reduce_add(grad_y) * modulation
                    offsets[2 * tap + 1] += reduce_add(grad_x_offset) * modulation
                    if conv.mask_kind != NO_MASK:
                        grad_mask_value = reduce_add(grad_scale)
                        if conv.mask_kind == LOGIT_MASK:
                            grad_mask_value *= modulation - modulation * modulation
                        masks[tap] += grad_mask_value
        for group in range(groups):
            gemm(
                (get_pointer(grad_weight, group), group_width),
                (get_pointer(columns, 0, group), 1, groups * depth),
                (get_pointer(grad_tile, 0, group), groups * group_width, 2 * LANES),
                (conv.tap_count * conv.group_in_channels, count, conv.group_out_channels),
                1,
            )


@lru_cache(maxsize=256)
def _get_channel_runs(
    channels: int, group_in_channels: int, offset_groups: int, tap_count: int, max_length: int
) -> Array:
    """Runs of channels in one weight and offset group: (channel, length, point, group)."""
    offset_group_channels = channels // offset_groups
    edges = sorted(
        {
            *range(0, channels, group_in_channels),
            *range(0, channels, offset_group_channels),
            channels,
        }
    )
    return np.array(
        [
            (
                channel,
                min(max_length, stop - channel),
                channel // offset_group_channels * tap_count,
                channel // group_in_channels,
            )
            for start, stop in itertools.pairwise(edges)
            for channel in range(start, stop, max_length)
        ],
        np.intp,
    )


@lru_cache(maxsize=256)
def _get_tap_grid(
    height: int, width: int, point_count: int, geometry: Sequence[int], dtype: DTypeLike
) -> Array:
    """Return the (y, x) position of each point without its offset, for the first output pixel."""
    pad_y, pad_x, dilation_y, dilation_x = geometry
    rows, columns = np.divmod(np.arange(round_up(point_count)) % (height * width), width)
    return np.array([rows * dilation_y - pad_y, columns * dilation_x - pad_x], dtype)


def _allocate_padded(*shape: int, dtype: DTypeLike) -> Array:
    """Return an array followed by zeros, so that a full vector can be loaded at any element."""
    memory = allocate_empty(math.prod(shape) + LANES, dtype=dtype)
    memory[-LANES:] = 0
    return memory[:-LANES].reshape(shape)


def _copy_with_border(x: Tensor) -> Array:
    batch_size, channels, height, width = x.shape
    shape = batch_size, height + 2 * BORDER, width + 2 * BORDER, channels
    padded = _allocate_padded(*shape, dtype=x.numpy(force=True).dtype)
    padded[:, :BORDER] = padded[:, -BORDER:] = padded[:, :, :BORDER] = padded[:, :, -BORDER:] = 0
    copy_to_nhwc(_get_interior(padded), x)
    return padded


def _get_interior(padded: Array) -> Array:
    return padded[:, BORDER:-BORDER, BORDER:-BORDER]


class _KernelArguments:
    """The arguments in the form that the forward and backward kernels take."""

    def __init__(
        self,
        x: Tensor,
        offset: Tensor,
        weight: Tensor,
        mask: Tensor | None,
        geometry: Sequence[int],
        packed: bool,
    ) -> None:
        stride_y, stride_x = geometry[:2]
        out_channels, group_in_channels, kernel_height, kernel_width = weight.shape
        self.x = _copy_with_border(x)
        self.groups = x.shape[1] // group_in_channels
        tap_count = kernel_height * kernel_width
        point_count = offset.shape[1] // (3 if packed else 2)
        self.conv = ConvGeometry(
            offset.shape[2],
            offset.shape[3],
            stride_y,
            stride_x,
            tap_count,
            point_count,
            group_in_channels,
            out_channels // self.groups,
            LOGIT_MASK if packed else NO_MASK if mask is None else PLAIN_MASK,
            2 * point_count if packed else 0,
        )
        grid = _get_tap_grid(
            kernel_height, kernel_width, point_count, tuple(geometry[2:]), self.x.dtype
        )
        offsets = flatten_pixels(to_nhwc_array(offset))
        self.sampling = (
            offsets,
            offsets if mask is None else flatten_pixels(to_nhwc_array(mask)),
            grid,
        )
        self.pixel_count = len(offsets)
        self.cost = (
            self.pixel_count * tap_count * x.shape[1] * (self.conv.group_out_channels + 2 * LANES)
        )
        self.depth = round_up(tap_count * group_in_channels, math.lcm(LANES, TILE_ROWS))

    def get_runs(self, max_length: int) -> Array:
        conv = self.conv
        channels = self.groups * conv.group_in_channels
        return _get_channel_runs(
            channels,
            conv.group_in_channels,
            conv.point_count // conv.tap_count,
            conv.tap_count,
            max_length,
        )

    def allocate_scratch(
        self, tile_size: int, *last_shape: int
    ) -> tuple[Array, Array, Array, Array]:
        point_stride, dtype = round_up(self.conv.point_count), self.x.dtype
        return (
            allocate_empty(tile_size, point_stride, dtype=np.int32),
            allocate_empty(tile_size, 3, point_stride, dtype=dtype),
            allocate_zeros(tile_size, self.groups, self.depth, dtype=dtype),
            allocate_zeros(
                tile_size, *last_shape, round_up(self.conv.group_out_channels), dtype=dtype
            ),
        )


def forward(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    geometry: Sequence[int],
    packed: bool,
    relu: bool,
) -> Tensor:
    prepared = _KernelArguments(x, offset, weight, mask, geometry, packed)
    output = allocate_empty(len(x), *offset.shape[2:], len(weight), dtype=prepared.x.dtype)
    weights = pack_panels(weight.numpy(force=True), prepared.groups, transposed=True)
    bias_vector = pad_bias(bias, len(weight), output.dtype)
    lower_bound = 0.0 if relu else -math.inf
    arguments = (
        prepared.x,
        prepared.sampling,
        weights,
        bias_vector,
        lower_bound,
        prepared.get_runs(2 * LANES),
        prepared.conv,
    )
    # Small weights stay in L1 with a short tile. Large ones need a long tile to amortize loads.
    tile_size = TILE_ROWS * (2 if weights.nbytes < 2**18 else 6)

    def process_range(start: int, stop: int) -> None:
        _forward_tiles(
            flatten_pixels(output), *arguments, prepared.allocate_scratch(tile_size), start, stop
        )

    parallel_for(process_range, prepared.pixel_count, prepared.cost)
    return to_nchw_tensor(output)


def backward(
    grad_output: Tensor,
    _needs_input_grad: Sequence[bool],
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    geometry: Sequence[int],
    packed: bool,
    _relu: bool,
) -> list[Tensor | None]:
    prepared = _KernelArguments(x, offset, weight, mask, geometry, packed)
    conv, dtype = prepared.conv, prepared.x.dtype
    grad_array = flatten_pixels(to_nhwc_array(grad_output))
    grad_offset = allocate_empty(len(x), *offset.shape[2:], offset.shape[1], dtype=dtype)
    grad_mask = grad_offset
    if mask is not None:
        grad_mask = allocate_empty(len(x), *mask.shape[2:], mask.shape[1], dtype=dtype)
    weights = pack_panels(weight.numpy(force=True), prepared.groups, transposed=False)
    arguments = (
        grad_array,
        prepared.x,
        prepared.sampling,
        weights,
        prepared.get_runs(x.shape[1]),
        conv,
    )
    pixels_per_image = conv.out_height * conv.out_width

    def process_range(start: int, stop: int) -> tuple[int, Array, Array]:
        # A sample can lie anywhere in its image, so each thread scatters into its own buffer.
        first, last = start // pixels_per_image, (stop - 1) // pixels_per_image
        images = _allocate_padded(last - first + 1, *prepared.x.shape[1:], dtype=dtype)
        images.fill(0)
        flatten_pixels(grad_offset)[start:stop] = flatten_pixels(grad_mask)[start:stop] = 0
        matrices = allocate_zeros(
            prepared.groups, prepared.depth, round_up(conv.group_out_channels), dtype=dtype
        )
        grads = images, flatten_pixels(grad_offset), flatten_pixels(grad_mask), matrices
        _backward_tiles(
            grads,
            *arguments,
            prepared.allocate_scratch(4 * TILE_ROWS, prepared.groups),
            start,
            stop,
        )
        return first, _get_interior(images), matrices

    partial_grads = parallel_for(process_range, prepared.pixel_count, 3 * prepared.cost)
    grad_x = allocate_empty(len(x), *x.shape[2:], x.shape[1], dtype=dtype)

    def merge_rows(top: int, bottom: int) -> None:
        rows, written = grad_x[:, top:bottom], 0
        for first, images, _ in partial_grads:
            overlap = written - first
            rows[first:written] += images[:overlap, top:bottom]
            written = first + len(images)
            rows[first + overlap : written] = images[overlap:, top:bottom]

    parallel_for(merge_rows, x.shape[2], 16 * grad_x.size)
    matrices = sum((matrices for *_, matrices in partial_grads[1:]), partial_grads[0][2])
    # (groups, taps·in, out) to (groups·out, kh, kw, in)
    matrices = matrices[:, : conv.tap_count * conv.group_in_channels, : conv.group_out_channels]
    grad_weight = allocate_empty(len(weight), *weight.shape[2:], weight.shape[1], dtype=dtype)
    copy_transposed(grad_weight.reshape(prepared.groups, 1, conv.group_out_channels, -1), matrices)
    return [
        to_nchw_tensor(grad_x),
        to_nchw_tensor(grad_offset),
        to_nchw_tensor(grad_weight),
        None if bias is None else sum_pixels(grad_array),
        None if mask is None else to_nchw_tensor(grad_mask),
    ]
