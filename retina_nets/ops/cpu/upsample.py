"""Bilinear upsampling by 2 and cropping, in one pass."""

from collections.abc import Sequence

from torch import Tensor

from retina_nets.ops.cpu.runtime.arrays import to_nchw_tensor, to_nhwc_array
from retina_nets.ops.cpu.runtime.buffer_pool import Array, allocate_empty, allocate_zeros
from retina_nets.ops.cpu.runtime.jit import jit_inline, jit_kernel
from retina_nets.ops.cpu.runtime.simd import LANES, get_pointer, load, store
from retina_nets.ops.cpu.runtime.threads import parallel_for


@jit_inline
def _get_sources(index: int, length: int) -> tuple[int, int]:
    """Return the two input indices of an output index. Their weights are 3/4 and 1/4."""
    near = index >> 1
    return near, max(0, min(near + 2 * (index & 1) - 1, length - 1))


@jit_kernel
def _interpolate_rows(
    small: Array, large: Array, is_transposed: bool, start: int, stop: int
) -> None:
    """Set rows of `large` from `small`, or add their gradient to `small` if `is_transposed`."""
    _, height, width, channels = small.shape
    for row in range(start, stop):
        image, y = divmod(row, large.shape[1])
        near_y, far_y = _get_sources(y, height)
        near_row, far_row = get_pointer(small, image, near_y), get_pointer(small, image, far_y)
        for x in range(large.shape[2]):
            near_x, far_x = _get_sources(x, width)
            pixel = get_pointer(large, image, y, x)
            for block in range((channels + LANES - 1) // LANES):
                lane = block * LANES
                near, far, count = (
                    near_x * channels + lane,
                    far_x * channels + lane,
                    channels - lane,
                )
                if is_transposed:
                    grad = load(pixel, lane, count) * (1 / 16)
                    store(near_row, near, load(near_row, near, count) + grad * 9, count)
                    store(near_row, far, load(near_row, far, count) + grad * 3, count)
                    store(far_row, near, load(far_row, near, count) + grad * 3, count)
                    store(far_row, far, load(far_row, far, count) + grad, count)
                else:
                    upper = load(near_row, near, count) * 0.75 + load(near_row, far, count) * 0.25
                    lower = load(far_row, near, count) * 0.75 + load(far_row, far, count) * 0.25
                    store(pixel, lane, upper * 0.75 + lower * 0.25, count)


def forward(x: Tensor, size: Sequence[int]) -> Tensor:
    small, large = to_nhwc_array(x), allocate_empty(len(x), *size, x.shape[1])
    parallel_for(
        lambda start, stop: _interpolate_rows(small, large, False, start, stop),
        len(x) * size[0],
        16 * large.size,
    )
    return to_nchw_tensor(large)


def backward(
    grad_output: Tensor, _needs_input_grad: Sequence[bool], x: Tensor, size: Sequence[int]
) -> list[Tensor]:
    small, large = allocate_zeros(len(x), *x.shape[2:], x.shape[1]), to_nhwc_array(grad_output)
    # Adjacent rows add to the same pixels, so each thread takes entire images.
    parallel_for(
        lambda start, stop: _interpolate_rows(small, large, True, start * size[0], stop * size[0]),
        len(x),
        16 * large.size,
    )
    return [to_nchw_tensor(small)]
