"""Helpers for the initialization and the optimizer settings of a layer's parameters."""

from typing import NamedTuple, TypedDict

import torch
from torch import nn

type Device = torch.device | str | None


class FactoryArguments(TypedDict):
    """The `device` and `dtype` that a layer passes to its children."""

    device: Device
    dtype: torch.dtype | None


class ParameterSettings(NamedTuple):
    """What a parameter requires of the optimizer.

    A module declares these with a method `get_parameter_settings()` that returns a dictionary
    from parameters to settings. `get_parameter_groups` and `train` apply them.

    Attributes:
        lr_multiplier: The parameter's learning rate relative to the base rate.
        weight_decay: Whether weight decay applies.
    """

    lr_multiplier: float = 1.0
    weight_decay: bool = True


def reset_children(module: nn.Module) -> None:
    """Call `reset_parameters` on the outermost descendants of `module` that define it."""
    for child in module.children():
        if callable(reset_parameters := getattr(child, "reset_parameters", None)):
            reset_parameters()
        else:
            reset_children(child)
