"""The recipe settings that act on the BatchNorm layers of a trained network."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from retina_nets.layers import ConvBlock, DeformConv
from retina_nets.utils.modules import find_batch_norms

_MIN_VARIANCE = 1e-4  # Ten times BatchNorm's epsilon
_MAX_DEVIATIONS = 3  # A channel is dead if its ReLU is zero at this many standard deviations.


@torch.no_grad()
def reset_dead_channels(network: nn.Module) -> None:
    """Reinitialize each `ConvBlock` channel that is constant, or that its ReLU always zeroes.

    Such a channel has no gradient, so training cannot recover it. The output changes little,
    because weight decay has also shrunk the weights that read the channel.
    """
    for module in network.modules():
        if isinstance(module, ConvBlock) and isinstance(module.conv, nn.Conv2d | DeformConv):
            norm, weight = module.norm, module.conv.weight
            is_dead = _find_constant_channels(norm)
            is_dead |= norm.bias + _MAX_DEVIATIONS * norm.weight.abs() < 0
            initial_weight = nn.init.kaiming_uniform_(torch.empty_like(weight), math.sqrt(5))
            weight[is_dead] = initial_weight[is_dead]
            _reset_norm_channels(norm, is_dead)
        elif isinstance(module, nn.BatchNorm2d) and module.affine and module.track_running_stats:
            # A variance near zero would amplify a reinitialized input channel.
            _reset_norm_channels(module, _find_constant_channels(module))


def _find_constant_channels(norm: nn.BatchNorm2d) -> Tensor:
    return norm.get_buffer("running_var") < _MIN_VARIANCE


def _reset_norm_channels(norm: nn.BatchNorm2d, is_selected: Tensor) -> None:
    norm.weight[is_selected] = norm.get_buffer("running_var")[is_selected] = 1
    norm.bias[is_selected] = norm.get_buffer("running_mean")[is_selected] = 0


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
