"""Optimizer parameter groups, from the settings that layers declare."""

from collections import defaultdict
from typing import Any

from torch import nn

from retina_nets.layers.parameters import ParameterSettings
from retina_nets.utils.validation import check_range


def get_parameter_groups(
    network: nn.Module, learning_rate: float = 1e-3, weight_decay: float = 0.05
) -> list[dict[str, Any]]:
    """Group the trainable parameters of any network by the rate and the decay that they require.

    Offset predictors, `AMSConv` and timm encoders get lower rates. Biases and normalization
    parameters get no decay. The decay of a group is scaled so that its product with the rate, which
    is what AdamW applies, is the same for all.

    Args:
        network: Any module. Its layers may define `get_parameter_settings`.
        learning_rate: The rate of ordinary parameters.
        weight_decay: Their decoupled weight decay.

    Returns:
        Groups with `params`, `lr` and `weight_decay`, for any `torch.optim` optimizer.

    Example:
        >>> import torch
        >>> from retina_nets import DeformConv
        >>> optimizer = torch.optim.AdamW(get_parameter_groups(DeformConv(8, 8), 1e-3))
    """
    check_range("learning_rate", learning_rate, 0)
    check_range("weight_decay", weight_decay, 0)
    declared: dict[nn.Parameter, ParameterSettings] = {}
    for module in network.modules():  # A layer overrides the modules that contain it.
        if callable(get_settings := getattr(module, "get_parameter_settings", None)):
            declared |= get_settings()
    groups = defaultdict(list)
    for parameter in network.parameters():
        if parameter.requires_grad:
            multiplier, has_decay = declared.get(parameter, ParameterSettings())
            groups[multiplier, has_decay and parameter.dim() > 1].append(parameter)
    return [
        {
            "params": groups[multiplier, has_decay],
            "lr": learning_rate * multiplier,
            "weight_decay": weight_decay / multiplier if has_decay else 0.0,
        }
        for multiplier, has_decay in sorted(groups, reverse=True)
    ]
