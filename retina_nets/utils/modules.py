"""Helpers for `nn.Module`."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


def find_batch_norms(model: nn.Module) -> list[nn.BatchNorm2d | nn.SyncBatchNorm]:
    """Return the BatchNorm layers of `model`, including synchronized ones."""
    return [m for m in model.modules() if isinstance(m, nn.BatchNorm2d | nn.SyncBatchNorm)]


@contextmanager
def evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Put every module of `model` in eval mode, and restore each one's mode afterwards."""
    training_modules = [module for module in model.modules() if module.training]
    try:
        if training_modules:
            model.eval()
        yield
    finally:
        for module in training_modules:
            module.training = True
