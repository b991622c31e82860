"""Kernels for `window_sum_of_squares` and `window_scale`. Each is the other's gradient."""

from collections.abc import Sequence

from torch import Tensor

from retina_nets.ops.cpu.runtime.arrays import to_nchw_tensor, to_nhwc_array
from retina_nets.ops.cpu.runtime.buffer_pool import Array, allocate_empty, allocate_zeros
from retina_nets.ops.cpu.runtime.jit import jit_kernel
from retina_nets.ops.cpu.runtime.simd import LANES, get_pointer, load, store, zero_vector
from retina_nets.ops.cpu.runtime.threads import parallel_for


@jit_kernel
def _process_windows(
    x: Array,
    other: Array,
    windows: Array,
    window_shape: tuple[int, int],
    is_scaling: bool,
    start: int,
    stop: int,
) -> None:
    """Set `other = x * windows` if `is_scaling`, and add `Σ x * other` to `windows` otherwise."""
    _, height, width, channels = x.shape
    window_height, window_width = window_shape
    for band in range(start, stop):
        image, window_row = divmod(band, windows.shape[1])
        for row in range(window_row * window_height, min(height, (window_row + 1) * window_height)):
            x_row, other_row = get_pointer(x, image, row), get_pointer(other, image, row)
            for window_column in range(windows.shape[2]):
                window = get_pointer(windows, image, window_row, window_column)
                left = window_column * window_width
                for lane in range(0, channels, LANES):
                    lane_count = channels - lane
                    window_value, row_sum = load(window, lane, lane_count), zero_vector(window)
                    for column in range(left, min(width, left + window_width)):
                        index = column * channels + lane
                        value = load(x_row, index, lane_count)
                        if is_scaling:
                            store(other_row, index, value * window_value, lane_count)
                        else:
                            row_sum += value * load(other_row, index, lane_count)
                    if not is_scaling:
                        store(window, lane, window_value + row_sum, lane_count)


def _run_kernel(
    x: Array, other: Array, windows: Array, window_shape: Sequence[int], is_scaling: bool
) -> None:
    arguments = x, other, windows, (window_shape[0], window_shape[1]), is_scaling
    band_count = windows.shape[0] * windows.shape[1]
    parallel_for(lambda *bounds: _process_windows(*arguments, *bounds), band_count, 16 * x.size)


def _sum_products(x: Array, other: Array, window_shape: Sequence[int]) -> Tensor:
    batch_size, height, width, channels = x.shape
    window_counts = -(-height // window_shape[0]), -(-width // window_shape[1])
    sums = allocate_zeros(batch_size, *window_counts, channels)
    _run_kernel(x, other, sums, window_shape, is_scaling=False)
    return to_nchw_tensor(sums)


def sum_of_squares_forward(x: Tensor, window_shape: Sequence[int]) -> Tensor:
    array = to_nhwc_array(x)
    return _sum_products(array, array, window_shape)


def sum_of_squares_backward(
    grad_output: Tensor, _needs_input_grad: Sequence[bool], x: Tensor, window_shape: Sequence[int]
) -> list[Tensor]:
    return [scale_forward(x, 2 * grad_output, window_shape)]


def scale_forward(x: Tensor, gates: Tensor, window_shape: Sequence[int]) -> Tensor:
    array = to_nhwc_array(x)
    output = allocate_empty(*array.shape)
    _run_kernel(array, output, to_nhwc_array(gates), window_shape, is_scaling=True)
    return to_nchw_tensor(output)


def scale_backward(
    grad_output: Tensor,
    _needs_input_grad: Sequence[bool],
    x: Tensor,
    gates: Tensor,
    window_shape: Sequence[int],
) -> list[Tensor]:
    grad_array = to_nhwc_array(grad_output)
    return [
        scale_forward(to_nchw_tensor(grad_array), gates, window_shape),
        _sum_products(grad_array, to_nhwc_array(x), window_shape),
    ]
