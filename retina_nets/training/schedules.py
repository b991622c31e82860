"""Schedules of the learning rate and of BatchNorm's momentum."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from retina_nets.training.recipe import Recipe

_WARMUP_FRACTION = 0.03
_PLATEAU_EPOCH_COUNT = 15
_FINAL_MOMENTUM = 0.01


def compute_lr_multiplier(recipe: Recipe, progress: float, epoch_losses: Sequence[float]) -> float:
    """Return the fraction of the peak learning rate, at a `progress` from 0 to 1."""
    if recipe.schedule == "linear":
        return min((progress + 1 / recipe.steps) / _WARMUP_FRACTION, 1) * (1 - progress)
    if recipe.schedule == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    multiplier, best_loss, epochs_without_improvement = 1.0, math.inf, 0
    for loss in epoch_losses:
        epochs_without_improvement = 0 if loss < best_loss else epochs_without_improvement + 1
        best_loss = min(best_loss, loss)
        if epochs_without_improvement == _PLATEAU_EPOCH_COUNT:
            multiplier, epochs_without_improvement = multiplier / 10, 0
    return multiplier


@contextmanager
def schedule_momentum(norms: Sequence[nn.BatchNorm2d], step: int) -> Iterator[None]:
    """Update the running statistics in the block with a momentum of `10 / (step + 10)`, or 0.01.

    Short runs then forget the initial statistics, and long ones average over many small batches.
    The layers always see the same momentum, since each new value would recompile the network.
    """
    original_momenta = [norm.momentum for norm in norms]
    factor = 10 / (step + 10) / _FINAL_MOMENTUM
    buffers = [b for norm in norms for b in (norm.running_mean, norm.running_var) if b is not None]
    previous = torch._foreach_mul(buffers, 1) if buffers and factor > 1 else None
    try:
        for norm in norms:
            norm.momentum = _FINAL_MOMENTUM
        yield
    finally:
        for norm, momentum in zip(norms, original_momenta, strict=True):
            norm.momentum = momentum
    if previous is not None:
        torch._foreach_lerp_(buffers, previous, 1 - factor)
        torch._foreach_clamp_min_(buffers[1::2], 0)
