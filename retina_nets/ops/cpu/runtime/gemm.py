"""The matrix product inside the kernels, on operands small enough to stay in cache."""

import itertools
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from retina_nets.ops.cpu.runtime.arrays import (
    round_up,
)
from retina_nets.ops.cpu.runtime.buffer_pool import Array, allocate_empty
from retina_nets.ops.cpu.runtime.jit import jit_subroutine
from retina_nets.ops.cpu.runtime.simd import (
    LANES,
    Pointer,
    broadcast_scalar,
    define_intrinsic,
    load,
    multiply_add,
    offset_pointer,
    store,
    zero_vector,
)
from retina_nets.ops.cpu.runtime.transpose import copy_transposed

# A TILE_ROWS x PANEL_WIDTH accumulator stays in registers: 16 of AVX-512's 32, or 12 of AVX2's 16.
TILE_ROWS = 8 if LANES == 16 else 6
PANEL_WIDTH = 2 * LANES


def _optimization_barrier(builder: Any, value: Any) -> Any:
    """Prevent LLVM from rewriting addresses as chains of additions, which spills registers."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


def _define_tile_product(vector_count: int) -> Any:
    @define_intrinsic(lambda *_: types.none)
    def emit_code(
        builder: Any, output: Any, left: Any, right: Any, depth: Any, accumulate: Any
    ) -> None:
        output, output_stride = cgutils.unpack_tuple(builder, output)
        left, left_row_stride, left_column_stride = cgutils.unpack_tuple(builder, left)
        right, right_stride = cgutils.unpack_tuple(builder, right)
        index = cgutils.intp_t
        sums = {
            position: cgutils.alloca_once_value(builder, zero_vector(builder, output))
            for position in itertools.product(range(TILE_ROWS), range(vector_count))
        }
        starts = [builder.mul(index(row), left_row_stride) for row in range(TILE_ROWS)]
        rows = [
            _optimization_barrier(builder, offset_pointer(builder, left, start)) for start in starts
        ]
        with cgutils.for_range(builder, depth) as loop:
            right_row = offset_pointer(builder, right, builder.mul(loop.index, right_stride))
            factors = [
                load(builder, right_row, index(vector * LANES)) for vector in range(vector_count)
            ]
            column = _optimization_barrier(builder, builder.mul(loop.index, left_column_stride))
            for (row, vector), slot in sums.items():
                scalar = builder.load(offset_pointer(builder, rows[row], column))
                terms = broadcast_scalar(builder, scalar), factors[vector], builder.load(slot)
                builder.store(multiply_add(builder, *terms), slot)
        offsets = {
            slot: builder.add(builder.mul(index(row), output_stride), index(vector * LANES))
            for (row, vector), slot in sums.items()
        }
        with builder.if_then(accumulate):
            for slot, offset in offsets.items():
                builder.store(builder.fadd(builder.load(slot), load(builder, output, offset)), slot)
        for slot, offset in offsets.items():
            store(builder, output, offset, builder.load(slot))

    return emit_code


_narrow_tile, _wide_tile = _define_tile_product(1), _define_tile_product(2)


@jit_subroutine
def gemm(
    output: tuple[Pointer, int],
    left: tuple[Pointer, int, int],
    right: tuple[Pointer, int, int],
    shape: tuple[int, int, int],
    accumulate: int,
) -> None:
    """Write `left @ right` to `output`, or add it if `accumulate` is nonzero.

    The row count is rounded up to TILE_ROWS, and the column count to LANES.

    Args:
        output: (address, row stride).
        left: (address, row stride, column stride).
        right: (address, row stride, stride between panels of PANEL_WIDTH columns).
        shape: (rows, depth, columns).
        accumulate: 0 or 1.
    """
    rows, depth, columns = shape
    for panel in range((columns + PANEL_WIDTH - 1) // PANEL_WIDTH):
        factors = offset_pointer(right[0], panel * right[2]), right[1]
        for tile in range((rows + TILE_ROWS - 1) // TILE_ROWS):
            target = (
                offset_pointer(output[0], tile * TILE_ROWS * output[1] + panel * PANEL_WIDTH),
                output[1],
            )
            scalars = offset_pointer(left[0], tile * TILE_ROWS * left[1]), left[1], left[2]
            if columns - panel * PANEL_WIDTH > LANES:
                _wide_tile(target, scalars, factors, depth, accumulate != 0)
            else:
                _narrow_tile(target, scalars, factors, depth, accumulate != 0)


def pack_panels(weight: Array, groups: int, transposed: bool) -> Array:
    """Arrange an (out, in, kh, kw) weight as the right operands of `gemm`, one per group.

    The matrix of a group is (out, kh·kw·in), or its transpose if `transposed`.

    Returns:
        (groups, panels, depth, panel width), with zeros past the last column.
    """
    out_channels, in_channels = len(weight) // groups, weight.shape[1]
    tap_count = weight.shape[2] * weight.shape[3]
    depth, column_count = out_channels, tap_count * in_channels
    if transposed:
        depth, column_count = column_count, depth
    width = min(PANEL_WIDTH, round_up(column_count))
    panel_count, remainder = divmod(column_count, width)
    panels = allocate_empty(groups, panel_count + (remainder > 0), depth, width, dtype=weight.dtype)
    if remainder:
        panels[:, -1] = 0
    # The axes that follow the output channel, in memory order.
    is_channels_last = weight.strides[1] < weight.strides[3]
    rows = np.ascontiguousarray(weight.transpose(0, 2, 3, 1) if is_channels_last else weight)
    rows = rows.reshape(groups, out_channels, -1)
    if not transposed and not is_channels_last:
        rows = (
            rows.reshape(groups, out_channels, in_channels, -1).swapaxes(2, 3).reshape(rows.shape)
        )
    for panel, start in enumerate(range(0, column_count, width)):
        target = panels[:, panel, :, : column_count - start]
        if transposed:
            target = target.reshape(groups, tap_count, in_channels, -1, copy=False)
            target = target if is_channels_last else target.swapaxes(1, 2)
            copy_transposed(target, rows[:, start : start + width])
        else:
            target[...] = rows[..., start : start + width]
    return panels
