"""Gradient checkpointing that updates BatchNorm statistics only once per step."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from retina_nets.utils.modules import find_batch_norms


def call_with_recomputation(module: nn.Module, *inputs: Tensor) -> Any:
    """Return `module(*inputs)`, whose activations the backward pass recomputes."""
    if torch.compiler.is_compiling():  # The compiler moves buffer updates out of the recomputation.
        return checkpoint(module, *inputs, use_reentrant=False)
    return checkpoint(
        module,
        *inputs,
        use_reentrant=False,
        context_fn=lambda: (nullcontext(), _discard_statistics_updates(module)),
    )


@contextmanager
def _discard_statistics_updates(module: nn.Module) -> Iterator[None]:
    buffers = [
        (norm, name, buffer)
        for norm in find_batch_norms(module)
        for name, buffer in norm.named_buffers()
    ]
    try:
        for norm, name, buffer in buffers:
            setattr(norm, name, buffer.clone())
        yield
    finally:
        for norm, name, buffer in buffers:
            setattr(norm, name, buffer)
