"""Each layer against a literal transcription of its equation."""

import itertools

import pytest
import torch
import torch.nn.functional as F
import torchvision
from support.networks import (
    perturb_parameters,
)
from torch import nn

from retina_nets.layers import (
    GCT,
    MAFB,
    MHSA,
    AMSConv,
    ConvBlock,
    DeformConv,
    DualInputMHSA,
    ModulatedDeformConv,
)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def apply_conv(conv, x):
    return F.conv2d(x, conv.weight, conv.bias, conv.stride, conv.padding, conv.dilation)


def apply_gct_equation(layer, x):
    s = layer.alpha * (x.square().sum((2, 3), keepdim=True) + 1e-5).sqrt()
    s_hat = s / (s.square().mean(1, keepdim=True) + 1e-5).sqrt()
    return x * (1 + torch.tanh(layer.gamma * s_hat + layer.beta))


def apply_attention_equation(layer, high, low):
    """Compute the attention of each query separately."""
    pooled = F.avg_pool2d(low, layer.pool, ceil_mode=True)
    q, k, v = (
        apply_conv(layer.query, high),
        apply_conv(layer.key, pooled),
        apply_conv(layer.value, pooled),
    )
    window_length = layer.window // layer.pool if layer.window else 10**6
    max_distance, output = len(layer.row_table) // 2, torch.zeros_like(q)
    for y, x in itertools.product(*map(range, high.shape[2:])):
        row = y * low.shape[2] // high.shape[2] // layer.pool
        column = x * low.shape[3] // high.shape[3] // layer.pool
        keys, positions, values = [], [], []
        for i, j in itertools.product(*map(range, pooled.shape[2:])):
            if (i // window_length, j // window_length) == (
                row // window_length,
                column // window_length,
            ):
                vertical, horizontal = (
                    max(-max_distance, min(max_distance, d)) + max_distance
                    for d in (i - row, j - column)
                )
                keys.append(k[:, :, i, j])
                positions.append((layer.row_table[vertical] + layer.column_table[horizontal])[None])
                values.append(v[:, :, i, j])
        keys, positions, values = (
            torch.stack(t).unflatten(2, (layer.heads, -1)) for t in (keys, positions, values)
        )
        query = q[:, :, y, x].unflatten(1, (layer.heads, -1))
        content, position = ((query * t).sum(3, keepdim=True) for t in (keys, positions))
        logits = content + position if layer.position_logit == "sum" else content * position
        output[:, :, y, x] = ((logits / keys.shape[3] ** 0.5).softmax(0) * values).sum(0).flatten(1)
    return apply_conv(layer.output, output)


@pytest.mark.parametrize("dilation", [1, 3])
@pytest.mark.parametrize("add_local", [True, False])
def test_ams_conv(dilation, add_local):
    layer = perturb_parameters(AMSConv(5, dilation, add_local=add_local), 1)
    x = torch.randn(2, 5, 17, 9)

    def convolve_depthwise(x, weight, dilation=1):
        return F.conv2d(x, weight, padding="same", dilation=dilation, groups=5)

    a = convolve_depthwise(x, layer.local)
    b = convolve_depthwise(a, layer.atrous, dilation)
    pairs = list(zip(layer.horizontal, layer.vertical, strict=True))
    assert [horizontal.shape[3] for horizontal, _ in pairs] == [5, 7, 11]
    strips = sum(
        convolve_depthwise(convolve_depthwise(b, horizontal), vertical)
        for horizontal, vertical in pairs
    )
    assert_close(layer(x), x * apply_conv(layer.mix, add_local * a + b + strips))


def test_gct():
    layer, x = perturb_parameters(GCT(6), 1), torch.randn(2, 6, 7, 10)
    assert_close(layer(x), apply_gct_equation(layer, x))


def test_gct_treats_each_window_as_an_image():
    layer, x = perturb_parameters(GCT(6, window=4), 1), torch.randn(2, 6, 7, 10)
    rows = [
        torch.cat([apply_gct_equation(layer, w) for w in row.split(4, 3)], 3)
        for row in x.split(4, 2)
    ]
    assert_close(layer(x), torch.cat(rows, 2))


def test_gct_does_not_overflow_float16():
    layer, x = perturb_parameters(GCT(4), 1), 50 * torch.randn(1, 4, 40, 40)
    expected = layer(x)
    torch.testing.assert_close(layer.half()(x.half()).float(), expected, rtol=0.02, atol=0.2)


@pytest.mark.parametrize("gated", [True, False])
@pytest.mark.parametrize("training", [True, False])
def test_mafb(gated, training):
    layer = perturb_parameters(MAFB(4, 6, gated=gated), 1)
    d, decoder = torch.randn(2, 4, 7, 9), torch.randn(2, 6, 7, 9)
    layer(d, decoder)
    layer.train(training)
    u = apply_conv(layer.project, decoder)
    terms = [d + u, d * u, torch.maximum(d, u)]
    x = torch.cat(
        list(map(apply_gct_equation, layer.gcts, terms, strict=False)) if gated else terms, 1
    )
    for block in layer.fuse:
        x = block.norm(apply_conv(block.conv, x)).relu()
    assert_close(layer(d, decoder), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("high", "low", "pool", "window"),
    [
        ((6, 7), (6, 7), 1, None),
        ((11, 9), (6, 5), 2, 4),
        ((7, 10), (5, 3), 1, 2),
        ((3, 2), (9, 11), 2, 4),
        ((2, 20), (1, 20), 1, None),
    ],
)
@pytest.mark.parametrize("logit", ["sum", "product"])
def test_dual_input_mhsa(high, low, pool, window, dtype, logit):
    layer = perturb_parameters(
        DualInputMHSA(8, 5, 2, pool=pool, window=window, position_logit=logit), 2
    ).to(dtype)
    inputs = torch.randn(2, 8, *high, dtype=dtype), torch.randn(2, 5, *low, dtype=dtype)
    assert_close(layer(*inputs), apply_attention_equation(layer, *inputs))


def test_mhsa():
    layer, x = MHSA(8), torch.randn(1, 8, 5, 6)
    assert_close(layer(x), apply_attention_equation(layer, x, x))


def test_global_attention_raises_above_max_key_count():
    with pytest.raises(ValueError, match=r"limit is 4096.*window"):
        MHSA(4)(torch.zeros(1, 4, 65, 64))


@pytest.mark.parametrize("layer_type", [DeformConv, ModulatedDeformConv])
@pytest.mark.parametrize(
    "settings", [{}, {"kernel_size": (5, 3), "stride": 2, "groups": 2, "offset_groups": 4}]
)
def test_deformable_layers(layer_type, settings):
    layer, x = perturb_parameters(layer_type(8, 6, **settings), 1), torch.randn(2, 8, 9, 12)
    prediction = apply_conv(layer.predictor, x)
    offset, mask = prediction, None
    if layer_type is ModulatedDeformConv:
        offset, mask = (
            prediction[:, : prediction.shape[1] // 3 * 2],
            prediction[:, prediction.shape[1] // 3 * 2 :].sigmoid(),
        )
    expected = torchvision.ops.deform_conv2d(
        x, offset, layer.weight, layer.bias, layer.stride, layer.padding, mask=mask
    )
    assert_close(layer(x), expected)
    assert_close(layer.offsets(x)[0], offset)
    grads = [
        torch.autograd.grad(y.sin().mean(), list(layer.parameters())) for y in (layer(x), expected)
    ]
    assert_close(*grads)


def test_initial_state():
    x = torch.randn(1, 4, 9, 8)
    assert_close(AMSConv(4)(x), x)
    assert_close(GCT(4)(x), x)
    for layer_type, factor in ((DeformConv, 1), (ModulatedDeformConv, 0.5)):
        layer = layer_type(4, 3, bias=False)
        assert_close(layer(x), factor * F.conv2d(x, layer.weight, padding=1))


@pytest.mark.parametrize("norm", [nn.BatchNorm2d(4, momentum=None), nn.GroupNorm(2, 4)])
def test_block_uses_a_replaced_norm(norm):
    block, x = ConvBlock(3, 4), torch.randn(2, 3, 6, 6)
    block.norm = norm
    for training in (True, False):
        assert_close(block.train(training)(x), norm(apply_conv(block.conv, x)).relu())
