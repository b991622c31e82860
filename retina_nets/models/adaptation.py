"""Strict validation of pretrained weights, and their adaptation to other channel counts."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from retina_nets.errors import CheckpointError

type StateDict = Mapping[str, Tensor]


def validate_state_dict(state: StateDict, expected: StateDict) -> None:
    """Raise unless `state` has exactly the keys and shapes of `expected`."""
    problems = [f"missing key {key!r}" for key in expected if key not in state]
    for key, tensor in state.items():
        if key not in expected:
            problems.append(f"unexpected key {key!r}")
        elif tensor.shape != expected[key].shape:
            shapes = f"{tuple(tensor.shape)}, not {tuple(expected[key].shape)}"
            problems.append(f"key {key!r} has shape {shapes}")
    if problems:
        remainder = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise CheckpointError(f"{'; '.join(problems[:3])}{remainder} in state_dict")


def adapt_input_channels(
    state: StateDict, expected: StateDict, old_count: int, new_count: int
) -> dict[str, Tensor]:
    """Adapt the convolutions that read the image, which is their first `old_count` channels.

    As in timm, the filters are summed for one channel, and otherwise repeated and rescaled.
    """
    adapted = dict(state)
    for key, weight in state.items():
        if key not in expected or weight.shape == expected[key].shape:
            continue
        if weight.dim() != 4:
            raise CheckpointError(f"key {key!r} depends on in_channels, but is no convolution")
        filters = weight[:, :old_count].float()
        if new_count == 1:
            filters = filters.sum(1, keepdim=True)
        else:
            repeated = filters.repeat(1, math.ceil(new_count / old_count), 1, 1)
            filters = repeated[:, :new_count] * (old_count / new_count)
        adapted[key] = torch.cat([filters.to(weight.dtype), weight[:, old_count:]], dim=1)
    validate_state_dict(adapted, expected)
    return adapted


def replace_head(state: StateDict, initial: StateDict) -> dict[str, Tensor]:
    """Take from `initial` every tensor whose shape differs, since it depends on `classes`."""
    return {
        key: state[key] if key in state and state[key].shape == tensor.shape else tensor
        for key, tensor in initial.items()
    }
