"""The Triton kernels without a GPU: in Triton's interpreter, and compiled for two GPUs."""

import pytest
from support.processes import run_python

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

# Triton selects its interpreter on import, so each program needs its own process.
INTERPRETER_PROGRAM = """
import torch
from support.deform_cases import assert_matches_torchvision, sample_configuration
from support.networks import perturb_parameters, record_kernel_calls
from retina_nets import ModulatedDeformConv
from retina_nets.ops import use_backend

layer, x = perturb_parameters(ModulatedDeformConv(4, 6), 1), torch.randn(1, 4, 6, 5)

def run_layer():
    output = layer(x)
    return output, *torch.autograd.grad(output.sin().sum(), list(layer.parameters()))

expected = run_layer()
with use_backend("triton"), record_kernel_calls() as names:
    for seed in range(3):
        assert_matches_torchvision(*sample_configuration(seed, max_channels=2), 2e-5)
    assert_matches_torchvision(*sample_configuration(1, torch.float16, max_channels=2), 5e-3)
    torch.testing.assert_close(run_layer(), expected, rtol=1e-4, atol=1e-4)
    with torch.autocast("cpu", torch.float16):
        assert layer(x).dtype == torch.float16
print(*names)
"""
COMPILER_PROGRAM = """
import sys, torch, triton
from types import SimpleNamespace
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction
from retina_nets.ops.cuda import deform_conv

capability, run = int(sys.argv[1]), JITFunction.run
triton.runtime.driver.set_active(SimpleNamespace(
    get_current_target=lambda: GPUTarget("cuda", capability, 32),
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
))

def compile_kernel(kernel, *arguments, grid, warmup, **options):
    print(run(kernel, *arguments, grid=grid, warmup=True, **options).metadata.shared)

JITFunction.run = compile_kernel
for dtype, channels in ((torch.float32, 256), (torch.bfloat16, 16)):
    shapes = (1, channels, 8, 8), (1, 27, 8, 8), (channels, channels, 3, 3)
    arguments = *(torch.zeros(s, dtype=dtype) for s in shapes), None, None, [1] * 6, True, False
    deform_conv.backward(deform_conv.forward(*arguments), [True] * 3 + [False] * 2, *arguments)
"""


def test_interpreted_kernels_match_torchvision():
    names = run_python("-c", INTERPRETER_PROGRAM, TRITON_INTERPRET="1").split()
    assert {"deform_conv_triton", "deform_conv_triton_backward"} <= set(names)
    assert "deform_conv" not in names


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_within_shared_memory(capability):
    shared_bytes = list(map(int, run_python("-c", COMPILER_PROGRAM, capability).split()))
    assert len(shared_bytes) == 6
    assert max(shared_bytes) <= 99 * 1024  # The smallest limit of the sm_8x devices
