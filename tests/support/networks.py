"""Networks with non-trivial weights, and the detection of kernel calls."""

from contextlib import contextmanager

import torch

import retina_nets

ARCHITECTURES = "dt_net", "dunet", "ma_dunet", "unet"
# Three levels that still have every kind of block
SHALLOW_ARGUMENTS = {"widths": (8, 8, 16)}


def perturb_parameters(module, magnitude=0.1):
    """Add noise to every parameter, so that blocks that start as identities have an effect."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(magnitude * torch.randn_like(parameter) / parameter[0].numel() ** 0.5)
    return module


def create_perturbed_model(name, **arguments):
    """Return a network in eval mode, with perturbed weights and updated BatchNorm statistics."""
    network = perturb_parameters(retina_nets.create_model(name, **arguments))
    with torch.no_grad():
        network(torch.randn(2, network.in_channels, 40, 40))
    return network.eval()


@contextmanager
def record_kernel_calls():
    """Yield a set that holds the names of the custom operators that ran, after the block."""
    names = set()
    with torch.autograd.profiler.profile() as profiler:
        yield names
    events = (event.name.partition("retina_nets::") for event in profiler.function_events)
    names.update(name for prefix, _, name in events if not prefix)
