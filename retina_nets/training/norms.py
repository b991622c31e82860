"""The recipe setting `freeze_norms`."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from retina_nets.utils.modules import find_batch_norms


@contextmanager
def freeze_norms(network: nn.Module) -> Iterator[None]:
    """Freeze the BatchNorm parameters in the block. `Trainer` then keeps their statistics too."""
    norms = find_batch_norms(network)
    parameters = nn.ParameterList(p for norm in norms for p in norm.parameters() if p.requires_grad)
    parameters.requires_grad_(False)
    try:
        yield
    finally:
        parameters.requires_grad_(True)
