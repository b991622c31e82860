"""Blocked matrix transposition, for memory format conversion and weight packing."""

import numpy as np

from retina_nets.ops.cpu.runtime.buffer_pool import Array
from retina_nets.ops.cpu.runtime.jit import jit_kernel
from retina_nets.ops.cpu.runtime.simd import LANES, get_pointer, load, load_transposed, store
from retina_nets.ops.cpu.runtime.threads import parallel_for

_BLOCK_SIZE = 64


@jit_kernel
def _transpose_blocks(target: Array, source: Array, tile: Array, start: int, stop: int) -> None:
    _, row_count, column_count = source.shape
    inner_length = target.shape[2]
    row_blocks = (row_count + _BLOCK_SIZE - 1) // _BLOCK_SIZE
    column_blocks = (column_count + _BLOCK_SIZE - 1) // _BLOCK_SIZE
    stride, buffer = source.strides[1] // source.itemsize, get_pointer(tile)
    for block in range(start, stop):
        rest, column_block = divmod(block, column_blocks)
        matrix, row_block = divmod(rest, row_blocks)
        top, left = row_block * _BLOCK_SIZE, column_block * _BLOCK_SIZE
        for column in range(left, min(left + _BLOCK_SIZE, column_count), LANES):
            width = min(LANES, column_count - column)
            first_outer, first_inner = divmod(column, inner_length)
            for row in range(top, min(top + _BLOCK_SIZE, row_count), LANES):
                height, corner = (
                    min(LANES, row_count - row),
                    get_pointer(source, matrix, row, column),
                )
                if height == LANES and width == LANES:
                    load_transposed(buffer, corner, stride)
                else:
                    for index in range(height):
                        store(buffer, index * LANES, load(corner, index * stride, width))
                    load_transposed(buffer, buffer, LANES)
                outer, inner = first_outer, first_inner
                for index in range(width):
                    vector = load(buffer, index * LANES)
                    store(get_pointer(target, matrix, outer, inner), row, vector, height)
                    inner += 1
                    if inner == inner_length:
                        outer, inner = outer + 1, 0


def copy_transposed(target: Array, source: Array) -> None:
    """Set `target[n, a, b, r] = source[n, r, a * B + b]`.

    Args:
        target: (N, A, B, R), with a contiguous last axis.
        source: (N, R, A * B), with a contiguous last axis.
    """
    matrix_count, row_count, column_count = source.shape
    block_count = matrix_count * -(-row_count // _BLOCK_SIZE) * -(-column_count // _BLOCK_SIZE)

    def process_range(start: int, stop: int) -> None:
        _transpose_blocks(target, source, np.zeros(LANES * LANES, source.dtype), start, stop)

    parallel_for(process_range, block_count, 16 * source.size)
