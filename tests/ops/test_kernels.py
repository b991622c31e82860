"""Each float32 kernel against its reference in float64, on seeded random shapes."""

import random

import pytest
import torch
from support.networks import record_kernel_calls

from retina_nets.ops import attention, conv, gating, resample
from retina_nets.ops.cpu.runtime.arrays import to_nhwc_array
from retina_nets.ops.layout import match_memory_format


def sample_shape(seed):
    torch.manual_seed(seed)
    rng = random.Random(seed)
    height, width = rng.choices([1, 2, 5, 8, 13, 33, 50], k=2)
    return rng, rng.choice([1, 2]), rng.choice([1, 3, 8, 16, 19, 40]), height, width


def assert_kernel_matches_float64(kernel_name, function, *tensors):
    results = []
    for dtype in (torch.float32, torch.float64):
        inputs = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]
        with record_kernel_calls() as names:
            output = function(*inputs)
            grad_output = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
            results.append([output, *torch.autograd.grad(output, inputs, grad_output.to(dtype))])
        is_kernel = dtype == torch.float32
        assert names == ({kernel_name, f"{kernel_name}_backward"} if is_kernel else set())
    for actual, expected in zip(*results, strict=True):
        tolerance = 3e-5 * max(1, expected.abs().max().item())
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("seed", range(30))
def test_winograd(seed):
    rng, batch_size, out_channels, height, width = sample_shape(seed)
    widths = rng.choices([1, 3, 16, 21, 32], k=rng.randint(1, 3))
    inputs = [torch.randn(batch_size, channels, height, width) for channels in widths]
    weight, bias = torch.randn(out_channels, sum(widths), 3, 3), torch.randn(out_channels)
    assert_kernel_matches_float64(
        "winograd",
        lambda w, b, *xs: conv.conv3x3(xs, w, b, relu=seed % 3 == 0),
        weight,
        bias,
        *inputs,
    )


@pytest.mark.parametrize("seed", range(20))
def test_upsample(seed):
    rng, batch_size, channels, height, width = sample_shape(seed)
    x = torch.randn(batch_size, max(channels, 8), height, width)
    reference = torch.empty(1, 1, *(2 * length + rng.randint(-1, 1) for length in x.shape[2:]))
    assert_kernel_matches_float64("upsample", lambda x: resample.upsample_to(x, reference), x)


@pytest.mark.parametrize("seed", range(16))
def test_pooling(seed):
    rng, batch_size, _, height, width = sample_shape(seed)
    x = torch.randn(batch_size, rng.choice([3, 8, 19]), 105 + height, 105 + width)
    x = x.to(memory_format=torch.channels_last)
    size = rng.choice([2, 3, 16])
    pool = resample.max_pool if seed % 2 else lambda x: resample.average_pool(x, size)
    with record_kernel_calls() as names:
        actual = pool(x)
    assert names == {"pooling"}
    torch.testing.assert_close(actual.double(), pool(x.double()), rtol=0, atol=1e-6)
    pool(x.requires_grad_()).sum().backward()
    assert x.grad.sum().item() == pytest.approx(actual.numel(), rel=1e-4)


def test_max_pooling_propagates_nan():
    x = torch.randn(1, 8, 65, 65).to(memory_format=torch.channels_last)
    x[x > 1.5] = torch.nan
    expected = torch.nn.functional.max_pool2d(x, 2, ceil_mode=True)
    torch.testing.assert_close(resample.max_pool(x), expected, equal_nan=True)


@pytest.mark.parametrize("seed", range(12))
def test_depthwise(seed):
    rng, *shape = sample_shape(seed)
    size, dilation = rng.choice([(3, 1), (3, 2), (3, 5), (11, 1)])
    tensors = torch.randn(shape), torch.randn(shape[1], 1, size, size)
    assert_kernel_matches_float64(
        "depthwise", lambda x, w: conv.depthwise_conv2d(x, w, dilation), *tensors
    )


@pytest.mark.parametrize("seed", range(16))
def test_gating(seed):
    rng, *shape = sample_shape(seed)
    window, x = rng.choice([None, 1, 4, 7]), torch.randn(shape)
    gates = torch.randn_like(gating.window_sum_of_squares(x, window))
    assert_kernel_matches_float64(
        "window_sum_of_squares", lambda x: gating.window_sum_of_squares(x, window), x
    )
    assert_kernel_matches_float64(
        "window_scale", lambda x, g: gating.window_scale(x, g, window), x, gates
    )


@pytest.mark.parametrize("seed", range(20))
def test_attention(seed):
    rng, batch_size, depth, height, width = sample_shape(seed)
    heads, pool = rng.randint(1, 3), rng.randint(1, 3)
    source_size, window = (
        rng.choices(range(1, 21), k=2),
        rng.choice([None, pool, 3 * pool, 8 * pool]),
    )
    key_shape = (batch_size, heads * depth, *(-(-length // pool) for length in source_size))
    settings = {"heads": heads, "source_size": source_size, "pool": pool, "window": window}
    assert_kernel_matches_float64(
        "attention",
        lambda q, k, v, *tables: attention.window_attention(q, k, v, tables, **settings),
        torch.randn(batch_size, heads * depth, height, width),
        *(torch.randn(key_shape) for _ in range(2)),
        *(torch.randn(7, heads * depth) for _ in range(2)),
    )


@pytest.mark.parametrize("shape", [(3, 17, 31, 29), (1, 40, 1, 999), (2, 70, 9, 65)])
def test_transpose(shape):
    reference, grad_output = torch.randn(shape), torch.randn(shape)
    x = reference.contiguous(memory_format=torch.channels_last).requires_grad_()
    with record_kernel_calls() as names:
        output = match_memory_format(x, reference)
    assert names == {"transpose"}
    assert output.is_contiguous()
    assert torch.equal(output, reference)
    assert torch.equal(torch.autograd.grad(output.mul_(2), x, grad_output)[0], 2 * grad_output)
    assert torch.equal(torch.from_numpy(to_nhwc_array(reference)), reference.permute(0, 2, 3, 1))
