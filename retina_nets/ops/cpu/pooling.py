"""Max and average pooling of square cells. A partial cell at the border is kept."""

from torch import Tensor

from retina_nets.ops.cpu.runtime.arrays import to_nchw_tensor, to_nhwc_array
from retina_nets.ops.cpu.runtime.buffer_pool import Array, allocate_empty
from retina_nets.ops.cpu.runtime.jit import jit_kernel
from retina_nets.ops.cpu.runtime.simd import (
    LANES,
    get_pointer,
    load,
    maximum,
    store,
    zero_vector,
)
from retina_nets.ops.cpu.runtime.threads import parallel_for


@jit_kernel
def _pool_rows(output: Array, x: Array, size: int, is_max: bool, start: int, stop: int) -> None:
    _, height, width, channels = x.shape
    for batch_row in range(start, stop):
        image, row = divmod(batch_row, output.shape[1])
        row_count = min(size, height - row * size)
        for column in range(output.shape[2]):
            column_count = min(size, width - column * size)
            cell = get_pointer(x, image, row * size, column * size)
            for block in range((channels + LANES - 1) // LANES):
                lane = block * LANES
                result = load(cell, lane, channels - lane) if is_max else zero_vector(cell)
                for dy in range(row_count):
                    for dx in range(column_count):
                        value = load(cell, (dy * width + dx) * channels + lane, channels - lane)
                        result = maximum(result, value) if is_max else result + value
                if not is_max:
                    result = result / (row_count * column_count)
                store(get_pointer(output, image, row, column), lane, result, channels - lane)


def forward(x: Tensor, size: int, is_max: bool) -> Tensor:
    array = to_nhwc_array(x)
    batch_size, height, width, channels = array.shape
    output = allocate_empty(batch_size, -(-height // size), -(-width // size), channels)
    parallel_for(
        lambda start, stop: _pool_rows(output, array, size, is_max, start, stop),
        batch_size * output.shape[1],
        8 * array.size,
    )
    return to_nchw_tensor(output)
