"""`deform_conv2d` against torchvision's."""

import pytest
import torch
import torchvision
from support.deform_cases import (
    assert_matches_torchvision,
    compute_output_and_gradients,
    sample_configuration,
)
from support.networks import record_kernel_calls

from retina_nets import RetinaNetsError
from retina_nets.ops import deform_conv2d, use_backend


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
def test_kernel_matches_torchvision(seed, dtype, tolerance):
    with record_kernel_calls() as names:
        assert_matches_torchvision(*sample_configuration(seed, dtype), tolerance)
    assert {"deform_conv", "deform_conv_backward"} <= names


@pytest.mark.parametrize("seed", range(10))
def test_reference_matches_torchvision(seed):
    with use_backend("reference"), record_kernel_calls() as names:
        assert_matches_torchvision(*sample_configuration(seed, torch.float64), 1e-10)
    assert not names


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("groups", [1, 2])
def test_large_weights_on_a_few_pixels(memory_format, groups):
    shapes = {
        "input": (3, 300 * groups, 3, 4),
        "offset": (3, 24, 2, 4),
        "weight": (310, 300, 2, 3),
        "mask": (3, 12, 2, 4),
    }
    tensors = {
        name: torch.randn(shape).contiguous(memory_format=memory_format).requires_grad_()
        for name, shape in shapes.items()
    } | {"bias": torch.randn(310, requires_grad=True)}
    with record_kernel_calls() as names:
        assert_matches_torchvision(tensors, {"padding": (0, 1)}, 2e-5)
    assert ("deform_conv" in names) == (groups > 1)
    assert deform_conv2d(**tensors, padding=(0, 1)).is_contiguous(memory_format=memory_format)


def test_first_and_second_derivatives():
    tensors, geometry = sample_configuration(1, torch.float64, max_channels=2)

    def call_operator(*values):
        return deform_conv2d(**dict(zip(tensors, values, strict=True)), **geometry)

    inputs = tuple(tensors.values())
    assert torch.autograd.gradcheck(call_operator, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call_operator, inputs, fast_mode=True)


def test_opcheck():
    tensors, geometry = sample_configuration(1, max_channels=3)
    arguments = *tensors.values(), [n for pair in geometry.values() for n in pair], False, False
    results = torch.library.opcheck(torch.ops.retina_nets.deform_conv, arguments)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("invalid_offset", [float("nan"), float("inf"), -float("inf"), 1e30, -3e9])
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_invalid_offsets_sample_zero(invalid_offset, backend):
    tensors, geometry = sample_configuration(2)
    selection = torch.rand_like(tensors["offset"]) < 0.3
    with use_backend(backend):
        results = [
            compute_output_and_gradients(
                deform_conv2d,
                tensors | {"offset": tensors["offset"].masked_fill(selection, value)},
                geometry,
            )
            for value in (invalid_offset, 1000.0)
        ]
    torch.testing.assert_close(*results)


def test_autocast_keeps_offsets_in_float32():
    x, weight = torch.randn(1, 4, 3, 700).bfloat16(), torch.randn(4, 4, 3, 3)
    offset = torch.randn(1, 18, 3, 700)
    with torch.autocast("cpu"):
        output = deform_conv2d(x, offset, weight, padding=1)
    expected = torchvision.ops.deform_conv2d(x.float(), offset, weight, padding=1)
    torch.testing.assert_close(output, expected.bfloat16(), atol=0.01, rtol=0.01)


def test_empty_batch():
    output = deform_conv2d(
        torch.empty(0, 2, 5, 5), torch.empty(0, 18, 3, 3), torch.ones(4, 2, 3, 3)
    )
    assert output.shape == (0, 4, 3, 3)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("input", (4, 8, 8)),
        ("offset", (1, 17, 6, 6)),
        ("offset", (1, 18, 8, 8)),
        ("offset", (2, 18, 6, 6)),
        ("weight", (5, 3, 3, 3)),
        ("bias", (4,)),
        ("mask", (1, 18, 6, 6)),
    ],
)
def test_invalid_shape_error_names_the_argument(name, shape):
    shapes = {"input": (1, 4, 8, 8), "offset": (1, 18, 6, 6), "weight": (5, 4, 3, 3), name: shape}
    with pytest.raises(RetinaNetsError, match=name):
        deform_conv2d(**{key: torch.zeros(size) for key, size in shapes.items()})
