"""Depthwise convolution, eight pixels of a row at a time, on zero-padded blocks."""

from collections.abc import Sequence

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
from retina_nets.ops.cpu.runtime.jit import jit_inline, jit_kernel, jit_subroutine
from retina_nets.ops.cpu.runtime.simd import (
    LANES,
    Pointer,
    Vector,
    get_pointer,
    load,
    offset_pointer,
    prefetch_line,
    store,
    zero_vector,
)
from retina_nets.ops.cpu.runtime.threads import parallel_for

type Run = tuple[Vector, Vector, Vector, Vector, Vector, Vector, Vector, Vector]

_RUN_LENGTH = 8
_BLOCK_HEIGHT, _BLOCK_WIDTH = 48, 48


@jit_inline
def _load_run(source: Pointer) -> Run:
    return (
        load(source, 0),
        load(source, LANES),
        load(source, 2 * LANES),
        load(source, 3 * LANES),
        load(source, 4 * LANES),
        load(source, 5 * LANES),
        load(source, 6 * LANES),
        load(source, 7 * LANES),
    )


@jit_subroutine
def _copy_padded_block(
    block: Array, x: Array, origin: tuple[int, int, int, int], radius: int
) -> None:
    """Copy one vector of channels of a block and its halo, zero outside the image."""
    image, top, left, lane = origin
    _, height, width, channels = x.shape
    for row in range(min(_BLOCK_HEIGHT, height - top) + 2 * radius):
        y, target = top + row - radius, get_pointer(block, row)
        source = get_pointer(x, image, y, left - radius, lane)
        for column in range(min(_BLOCK_WIDTH, width - left + _RUN_LENGTH - 1) + 2 * radius):
            value = zero_vector(target)
            if 0 <= y < height and 0 <= left + column - radius < width:
                prefetch_line(source, (column + 3 * width) * channels)
                value = load(source, column * channels, channels - lane)
            store(target, column * LANES, value)


@jit_inline
def _get_block_origin(block_index: int, x: Array) -> tuple[int, int, int, int]:
    rest, lane = divmod(block_index, (x.shape[3] + LANES - 1) // LANES)
    rest, column = divmod(rest, (x.shape[2] + _BLOCK_WIDTH - 1) // _BLOCK_WIDTH)
    image, row = divmod(rest, (x.shape[1] + _BLOCK_HEIGHT - 1) // _BLOCK_HEIGHT)
    return image, row * _BLOCK_HEIGHT, column * _BLOCK_WIDTH, lane * LANES


@jit_kernel
def _convolve_blocks(
    output: Array, x: Array, filters: Array, dilation: int, block: Array, start: int, stop: int
) -> None:
    _, height, width, channels = x.shape
    kernel_size = len(filters)
    for block_index in range(start, stop):
        image, top, left, lane = origin = _get_block_origin(block_index, x)
        _copy_padded_block(block, x, origin, kernel_size // 2 * dilation)
        for row in range(min(_BLOCK_HEIGHT, height - top)):
            for column in range(0, min(_BLOCK_WIDTH, width - left), _RUN_LENGTH):
                a = b = c = d = e = f = g = h = zero_vector(get_pointer(x))
                target = get_pointer(output, image, top + row, left + column, lane)
                for pixel in range(_RUN_LENGTH):
                    prefetch_line(target, (2 * width + pixel) * channels)
                for y in range(kernel_size):
                    source = get_pointer(block, row + y * dilation, column)
                    for tap in range(kernel_size):
                        run = _load_run(source)
                        w = load(get_pointer(filters, y, tap), lane)
                        a, b, c, d = a + run[0] * w, b + run[1] * w, c + run[2] * w, d + run[3] * w
                        e, f, g, h = e + run[4] * w, f + run[5] * w, g + run[6] * w, h + run[7] * w
                        source = offset_pointer(source, dilation * LANES)
                sums = a, b, c, d, e, f, g, h
                for pixel in range(_RUN_LENGTH):
                    if left + column + pixel < width:
                        store(target, pixel * channels, sums[pixel], channels - lane)


@jit_kernel
def _accumulate_weight_gradient(
    sums: Array, grad_output: Array, x: Array, dilation: int, blocks: Array, start: int, stop: int
) -> None:
    _, height, width, _ = x.shape
    kernel_size, block, grad_block = len(sums), blocks[0], blocks[1]
    for block_index in range(start, stop):
        _, top, left, lane = origin = _get_block_origin(block_index, x)
        _copy_padded_block(block, x, origin, kernel_size // 2 * dilation)
        _copy_padded_block(grad_block, grad_output, origin, 0)
        for row in range(min(_BLOCK_HEIGHT, height - top)):
            for column in range(0, min(_BLOCK_WIDTH, width - left), _RUN_LENGTH):
                g = _load_run(get_pointer(grad_block, row, column))
                for y in range(kernel_size):
                    source = get_pointer(block, row + y * dilation, column)
                    for tap in range(kernel_size):
                        run = _load_run(source)
                        target = get_pointer(sums, y, tap, lane)
                        even = load(target, 0) + run[0] * g[0] + run[2] * g[2] + run[4] * g[4]
                        odd = run[1] * g[1] + run[3] * g[3] + run[5] * g[5] + run[7] * g[7]
                        store(target, 0, even + run[6] * g[6] + odd)
                        source = offset_pointer(source, dilation * LANES)


def _count_blocks(x: Array) -> int:
    batch_size, height, width, channels = x.shape
    return int(
        batch_size * -(-height // _BLOCK_HEIGHT) * -(-width // _BLOCK_WIDTH) * -(-channels // LANES)
    )


def _get_block_shape(kernel_size: int, dilation: int) -> tuple[int, int, int]:
    """The shape includes the halo, and the run that is loaded after the last tap."""
    return _BLOCK_HEIGHT + kernel_size * dilation, _BLOCK_WIDTH + kernel_size * dilation, LANES


def _convolve_array(x: Array, weight: Array, dilation: int) -> Tensor:
    output, filters = (
        allocate_empty(*x.shape),
        pad_last_axis(weight[:, 0].transpose(1, 2, 0), round_up(len(weight))),
    )
    shape = _get_block_shape(len(filters), dilation)
    parallel_for(
        lambda *bounds: _convolve_blocks(
            output, x, filters, dilation, allocate_empty(*shape), *bounds
        ),
        _count_blocks(x),
        x.size * len(filters) ** 2,
    )
    return to_nchw_tensor(output)


def forward(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    return _convolve_array(to_nhwc_array(x), to_array(weight), dilation)


def backward(
    grad_output: Tensor, _needs_input_grad: Sequence[bool], x: Tensor, weight: Tensor, dilation: int
) -> list[Tensor]:
    grad_array, array, (channels, _, kernel_size, _) = (
        to_nhwc_array(grad_output),
        to_nhwc_array(x),
        weight.shape,
    )

    def process_range(start: int, stop: int) -> Array:
        sums, blocks = (
            allocate_zeros(kernel_size, kernel_size, round_up(channels)),
            allocate_empty(2, *_get_block_shape(kernel_size, dilation)),
        )
        _accumulate_weight_gradient(sums, grad_array, array, dilation, blocks, start, stop)
        return sums[..., :channels]

    first, *rest = parallel_for(process_range, _count_blocks(array), array.size * kernel_size**2)
    return [
        _convolve_array(grad_array, to_array(weight)[..., ::-1, ::-1], dilation),
        torch.from_numpy(sum(rest, first)).permute(2, 0, 1)[:, None],
    ]
