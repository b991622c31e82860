"""The sum over pixels for each channel, which is the gradient of a bias."""

import torch
from torch import Tensor

from retina_nets.ops.cpu.runtime.arrays import round_up
from retina_nets.ops.cpu.runtime.buffer_pool import Array, allocate_zeros
from retina_nets.ops.cpu.runtime.jit import jit_kernel
from retina_nets.ops.cpu.runtime.simd import LANES, get_pointer, load, store, zero_vector
from retina_nets.ops.cpu.runtime.threads import parallel_for

_BLOCK_PIXELS = 256  # Summing in blocks bounds the rounding error of float32.


@jit_kernel
def _accumulate_rows(sums: Array, rows: Array, start: int, stop: int) -> None:
    channels = rows.shape[1]
    for first in range(start, stop, _BLOCK_PIXELS):
        for lane in range(0, channels, LANES):
            block_sum = zero_vector(get_pointer(rows))
            for pixel in range(first, min(first + _BLOCK_PIXELS, stop)):
                block_sum += load(get_pointer(rows, pixel), lane, channels - lane)
            store(get_pointer(sums), lane, load(get_pointer(sums), lane) + block_sum)


def sum_pixels(rows: Array) -> Tensor:
    """Sum a (pixels, C) array over its first axis."""

    def process_range(start: int, stop: int) -> Array:
        sums = allocate_zeros(round_up(rows.shape[1]), dtype=rows.dtype)
        _accumulate_rows(sums, rows, start, stop)
        return sums[: rows.shape[1]]

    first, *rest = parallel_for(process_range, len(rows), 8 * rows.size)
    return torch.from_numpy(sum(rest, first))
