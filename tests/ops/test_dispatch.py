"""The selection of the backend."""

import pytest
import torch
from support.networks import ARCHITECTURES, create_perturbed_model, record_kernel_calls
from support.processes import run_python

from retina_nets import MHSA, DeformConv, RetinaNetsError
from retina_nets.ops import get_backend, use_backend

EXPECTED_KERNELS = {
    "unet": {"winograd"},
    "dunet": {"winograd", "deform_conv"},
    "ma_dunet": {"winograd", "deform_conv", "depthwise", "window_scale", "window_sum_of_squares"},
    "dt_net": {"winograd", "deform_conv", "attention"},
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_backends_agree_and_reference_calls_no_kernel(name):
    network, x = create_perturbed_model(name), torch.randn(2, 3, 45, 70)
    with record_kernel_calls() as names:
        expected = network(x)
    assert names == EXPECTED_KERNELS[name] | {"upsample"}
    with use_backend("reference"), record_kernel_calls() as names:
        torch.testing.assert_close(network(x), expected, rtol=0, atol=1e-4)
    assert not names


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_other_devices_call_no_kernel(name):
    network = create_perturbed_model(name).to("meta")
    with record_kernel_calls() as names:
        assert network(torch.empty(2, 3, 71, 37, device="meta")).shape == (2, 1, 71, 37)
    assert not names


def test_backend_is_restored_after_an_error():
    with pytest.raises(RetinaNetsError, match="Did you mean reference"), use_backend("reference"):
        use_backend("refrence").__enter__()
    assert get_backend() == "auto"


def test_environment_variable_sets_the_default():
    program = "import sys, torch, retina_nets; retina_nets.DeformConv(2)(torch.ones(1, 2, 4, 4));"
    program += "print(retina_nets.ops.get_backend(), 'numba' in sys.modules)"
    assert run_python("-c", program, RETINA_NETS_BACKEND="reference").split() == [
        "reference",
        "False",
    ]


def test_forced_triton_backend_raises_on_the_cpu():
    with use_backend("triton"), pytest.raises(RetinaNetsError, match="'triton' cannot run"):
        DeformConv(2)(torch.ones(1, 2, 4, 4))


def test_reference_attention_does_not_store_the_logits():
    layer, x = MHSA(16, pool=2), torch.randn(1, 16, 64, 64)
    with use_backend("reference"), torch.autograd.profiler.profile(profile_memory=True) as profiler:
        layer(x).sum().backward()
    logit_bytes = 4 * layer.heads * 64**2 * 32**2
    assert max(event.self_cpu_memory_usage for event in profiler.function_events) < logit_bytes / 4
