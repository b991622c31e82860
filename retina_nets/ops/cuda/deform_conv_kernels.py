"""Fused Triton kernels for deformable convolution, without an im2col buffer.

All tensors are channels-last. A segment is a range of input channels that share one weight group
and one offset group. A point is one kernel tap of one offset group. `SPEC` is a `LayerSpec`.
"""

import triton
import triton.language as tl

_RUNTIME_SIZES = ["pixel_count", "height", "width", "out_height", "out_width"]


@triton.jit
def _split_coordinate(coordinate: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Return the integer and fractional parts. NaN and distant values map outside the image."""
    clamped = tl.where(coordinate > -2, tl.minimum(coordinate, size), -2)
    floor = tl.floor(clamped)
    return floor.to(tl.int32), clamped - floor


@triton.jit
def _locate_samples(
    offset_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    pixel: tl.tensor,
    point: tl.tensor,
    sizes: tl.tuple,
    SPEC: tl.constexpr,
) -> tl.tuple:
    """Return the top-left element index, corner validity, bilinear fractions and modulation."""
    pixel_count, height, width, out_height, out_width = sizes
    in_range, row, tap = pixel < pixel_count, pixel.to(tl.int64), point % SPEC.tap_count
    offset_ptr += row * SPEC.offset_channels
    y = pixel // out_width % out_height * SPEC.stride_y + tap // SPEC.kernel_width * SPEC.dilation_y
    x = pixel % out_width * SPEC.stride_x + tap % SPEC.kernel_width * SPEC.dilation_x
    offset_y = tl.load(offset_ptr + 2 * point, in_range, 0).to(tl.float32)
    offset_x = tl.load(offset_ptr + 2 * point + 1, in_range, 0).to(tl.float32)
    top, fraction_y = _split_coordinate(y - SPEC.padding_y + offset_y, height)
    left, fraction_x = _split_coordinate(x - SPEC.padding_x + offset_x, width)
    if SPEC.packed:
        logit = tl.load(offset_ptr + 2 * SPEC.point_count + point, in_range, 0)
        modulation = tl.sigmoid(logit.to(tl.float32))
    elif mask_ptr is not None:
        modulation = tl.load(mask_ptr + row * SPEC.point_count + point, in_range, 0).to(tl.float32)
    else:
        modulation = tl.full(pixel.shape, 1, tl.float32)
    has_top = in_range & (top >= 0) & (top < height)
    has_bottom = in_range & (top >= -1) & (top < height - 1)
    has_left, has_right = (left >= 0) & (left < width), (left >= -1) & (left < width - 1)
    valid = has_top & has_left, has_top & has_right, has_bottom & has_left, has_bottom & has_right
    batch_index = (pixel // (out_height * out_width)).to(tl.int64)
    index = ((batch_index * height + top) * width + left) * SPEC.in_channels
    return index, valid, fraction_y[:, None], fraction_x[:, None], modulation[:, None]


@triton.jit
def _load_corners(
    input_ptr: tl.tensor,
    index: tl.tensor,
    valid: tl.tuple,
    channel: tl.tensor,
    channel_mask: tl.tensor,
    width: tl.tensor,
    SPEC: tl.constexpr,
) -> tl.tuple:
    """Return the four bilinear corners in row-major order, each (pixels, channels) in float32."""
    top = input_ptr + index[:, None] + channel[None, :]
    bottom, mask = top + width * SPEC.in_channels, channel_mask[None, :]
    return (
        tl.load(top, valid[0][:, None] & mask, 0).to(tl.float32),
        tl.load(top + SPEC.in_channels, valid[1][:, None] & mask, 0).to(tl.float32),
        tl.load(bottom, valid[2][:, None] & mask, 0).to(tl.float32),
        tl.load(bottom + SPEC.in_channels, valid[3][:, None] & mask, 0).to(tl.float32),
    )


@triton.jit
def _interpolate_linear(start: tl.tensor, end: tl.tensor, fraction: tl.tensor) -> tl.tensor:
    return start + (end - start) * fraction


@triton.jit
def _get_weight_index(
    out_channel: tl.tensor, tap: tl.tensor, channel: tl.tensor, SPEC: tl.constexpr
) -> tl.tensor:
    return (out_channel * SPEC.tap_count + tap) * SPEC.group_in_channels + channel


@triton.jit(do_not_specialize=_RUNTIME_SIZES)
def forward_kernel(
    output_ptr: tl.tensor,
    input_ptr: tl.tensor,
    offset_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    pixel_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    SPEC: tl.constexpr,
    RELU: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
) -> None:
    """Each program computes one (pixels, output channels) block."""
    sizes = pixel_count, height, width, out_height, out_width
    out_blocks: tl.constexpr = (SPEC.group_out_channels + BLOCK_OUT - 1) // BLOCK_OUT
    columns: tl.constexpr = SPEC.in_channels // SPEC.group_in_channels * out_blocks
    pixel = tl.program_id(0) // columns * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    group = tl.program_id(0) % columns // out_blocks
    out_channel = tl.program_id(0) % out_blocks * BLOCK_OUT + tl.arange(0, BLOCK_OUT)[None, :]
    out_mask = out_channel < SPEC.group_out_channels
    out_channel += group * SPEC.group_out_channels
    group_start = group * SPEC.group_in_channels
    accumulator = tl.zeros((BLOCK_PIXELS, BLOCK_OUT), tl.float32)
    for step in range(SPEC.group_in_channels // SPEC.segment_channels * SPEC.tap_count):
        segment_start, tap = step // SPEC.tap_count * SPEC.segment_channels, step % SPEC.tap_count
        point = (group_start + segment_start) // SPEC.offset_group_channels * SPEC.tap_count + tap
        index, valid, fraction_y, fraction_x, modulation = _locate_samples(
            offset_ptr, mask_ptr, pixel, point, sizes, SPEC
        )
        for block_start in range(0, SPEC.segment_channels, BLOCK_IN):
            channel = block_start + tl.arange(0, BLOCK_IN)
            channel_mask = channel < SPEC.segment_channels
            channel += segment_start
            a, b, c, d = _load_corners(
                input_ptr, index, valid, group_start + channel, channel_mask, width, SPEC
            )
            samples = _interpolate_linear(
                _interpolate_linear(a, b, fraction_x),
                _interpolate_linear(c, d, fraction_x),
                fraction_y,
            )
            weight_index = _get_weight_index(out_channel, tap, channel[:, None], SPEC)
            weight = tl.load(weight_ptr + weight_index, channel_mask[:, None] & out_mask, 0)
            samples = (samples * modulation).to(weight.dtype)
            accumulator = tl.dot(samples, weight, accumulator, input_precision=SPEC.precision)
    if bias_ptr is not None:
        accumulator += tl.load(bias_ptr + out_channel, out_mask, 0).to(tl.float32)
    if RELU:
        accumulator = tl.where(accumulator < 0, 0, accumulator)
    row = pixel.to(tl.int64)[:, None]
    output_ptr += row * SPEC.out_channels + out_channel
    tl.store(output_ptr, accumulator, (row < pixel_count) & out_mask)


@triton.jit(do_not_specialize=_RUNTIME_SIZES)
def backward_input_kernel(
    grad_input_ptr: tl.tensor,
    grad_offset_ptr: tl.tensor,
    grad_mask_ptr: tl.tensor,
    grad_output_ptr: tl.tensor,
    input_ptr: tl.tensor,
    offset_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    pixel_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    SPEC: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
) -> None:
    """Each program handles one point of one pixel block. Only `grad_input` needs atomics."""
    sizes = pixel_count, height, width, out_height, out_width
    pixel = tl.program_id(0) // SPEC.point_count * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    point = tl.program_id(0) % SPEC.point_count
    row, in_range = pixel.to(tl.int64)[:, None], (pixel < pixel_count)[:, None]
    index, valid, fraction_y, fraction_x, modulation = _locate_samples(
        offset_ptr, mask_ptr, pixel, point, sizes, SPEC
    )
    grad_y = tl.zeros((BLOCK_PIXELS, 1), tl.float32)
    grad_x = tl.zeros((BLOCK_PIXELS, 1), tl.float32)
    grad_modulation = tl.zeros((BLOCK_PIXELS, 1), tl.float32)
    in_blocks: tl.constexpr = (SPEC.segment_channels + BLOCK_IN - 1) // BLOCK_IN
    for step in range(SPEC.offset_group_channels // SPEC.segment_channels * in_blocks):
        segment_start = point // SPEC.tap_count * SPEC.offset_group_channels
        segment_start += step // in_blocks * SPEC.segment_channels
        group = segment_start // SPEC.group_in_channels
        channel = step % in_blocks * BLOCK_IN + tl.arange(0, BLOCK_IN)
        channel_mask = channel < SPEC.segment_channels
        channel += segment_start
        group_channel = (channel - group * SPEC.group_in_channels)[None, :]
        grad_samples = tl.zeros((BLOCK_PIXELS, BLOCK_IN), tl.float32)
        for block_start in range(0, SPEC.group_out_channels, BLOCK_OUT):
            out_channel = block_start + tl.arange(0, BLOCK_OUT)
            out_mask = out_channel < SPEC.group_out_channels
            out_channel += group * SPEC.group_out_channels
            grad_index = row * SPEC.out_channels + out_channel[None, :]
            grad = tl.load(grad_output_ptr + grad_index, in_range & out_mask[None, :], 0)
            weight_index = _get_weight_index(
                out_channel[:, None], point % SPEC.tap_count, group_channel, SPEC
            )
            weight_mask = out_mask[:, None] & channel_mask[None, :]
            weight = tl.load(weight_ptr + weight_index, weight_mask, 0)
            grad_samples = tl.dot(grad, weight, grad_samples, input_precision=SPEC.precision)
        a, b, c, d = _load_corners(input_ptr, index, valid, channel, channel_mask, width, SPEC)
        upper, lower = _interpolate_linear(a, b, fraction_x), _interpolate_linear(c, d, fraction_x)
        grad_modulation += tl.sum(
            grad_samples * _interpolate_linear(upper, lower, fraction_y), 1, True
        )
        grad_samples *= modulation
        grad_y += tl.sum(grad_samples * (lower - upper), 1, True)
        grad_x += tl.sum(grad_samples * _interpolate_linear(b - a, d - c, fraction_y), 1, True)
        if grad_input_ptr is not None:
            top_left = grad_input_ptr + index[:, None] + channel[None, :]
            for corner in tl.static_range(4):
                weight_y = fraction_y if corner // 2 else 1 - fraction_y
                weight_x = fraction_x if corner % 2 else 1 - fraction_x
                tl.atomic_add(
                    top_left + (corner // 2 * width + corner % 2) * SPEC.in_channels,
                    grad_samples * (weight_y * weight_x),
                    valid[corner][:, None] & channel_mask[None, :],
                    "relaxed",
                )
    grad_offset_ptr += row * SPEC.offset_channels
    tl.store(grad_offset_ptr + 2 * point, grad_y, in_range)
    tl.store(grad_offset_ptr + 2 * point + 1, grad_x, in_range)
    if SPEC.packed:
        grad_logit = grad_modulation * modulation * (1 - modulation)
        tl.store(grad_offset_ptr + 2 * SPEC.point_count + point, grad_logit, in_range)
    elif mask_ptr is not None:
        tl.store(grad_mask_ptr + row * SPEC.point_count + point, grad_modulation, in_range)


@triton.jit(do_not_specialize=_RUNTIME_SIZES)
def backward_weight_kernel(
    grad_weight_ptr: tl.tensor,
    grad_output_ptr: tl.tensor,
    input_ptr: tl.tensor,
    offset_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    pixel_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    SPEC: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
) -> None:
    """Each program reduces one weight block of one tap over a strided subset of pixel blocks."""
    sizes = pixel_count, height, width, out_height, out_width
    in_blocks: tl.constexpr = (SPEC.segment_channels + BLOCK_IN - 1) // BLOCK_IN
    out_blocks: tl.constexpr = (SPEC.group_out_channels + BLOCK_OUT - 1) // BLOCK_OUT
    tap, block = tl.program_id(0) % SPEC.tap_count, tl.program_id(0) // SPEC.tap_count
    segment_start = block // (in_blocks * out_blocks) * SPEC.segment_channels
    group = segment_start // SPEC.group_in_channels
    point = segment_start // SPEC.offset_group_channels * SPEC.tap_count + tap
    channel = block // out_blocks % in_blocks * BLOCK_IN + tl.arange(0, BLOCK_IN)
    channel_mask = channel < SPEC.segment_channels
    channel += segment_start
    out_channel = block % out_blocks * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    out_mask = out_channel < SPEC.group_out_channels
    out_channel += group * SPEC.group_out_channels
    accumulator = tl.zeros((BLOCK_OUT, BLOCK_IN), tl.float32)
    pixel_stride = tl.num_programs(1) * BLOCK_PIXELS
    for block_start in range(tl.program_id(1) * BLOCK_PIXELS, pixel_count, pixel_stride):
        pixel = block_start + tl.arange(0, BLOCK_PIXELS)
        index, valid, fraction_y, fraction_x, modulation = _locate_samples(
            offset_ptr, mask_ptr, pixel, point, sizes, SPEC
        )
        a, b, c, d = _load_corners(input_ptr, index, valid, channel, channel_mask, width, SPEC)
        samples = (
            _interpolate_linear(
                _interpolate_linear(a, b, fraction_x),
                _interpolate_linear(c, d, fraction_x),
                fraction_y,
            )
            * modulation
        )
        grad_index = pixel.to(tl.int64)[None, :] * SPEC.out_channels + out_channel[:, None]
        grad_mask = (pixel < pixel_count)[None, :] & out_mask[:, None]
        grad = tl.load(grad_output_ptr + grad_index, grad_mask, 0)
        accumulator = tl.dot(
            grad, samples.to(grad.dtype), accumulator, input_precision=SPEC.precision
        )
    group_channel = (channel - group * SPEC.group_in_channels)[None, :]
    grad_weight_ptr += _get_weight_index(out_channel[:, None], tap, group_channel, SPEC)
    weight_mask = out_mask[:, None] & channel_mask[None, :]
    tl.atomic_add(grad_weight_ptr, accumulator, weight_mask, "relaxed")
