"""Construction of a recipe's optimizers."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from retina_nets.errors import TrainingError
from retina_nets.models.base import SegmentationModel
from retina_nets.training.muon import Muon
from retina_nets.training.parameter_groups import get_parameter_groups
from retina_nets.training.recipe import Recipe


def create_optimizers(model: SegmentationModel, recipe: Recipe) -> list[Optimizer]:
    """Return the optimizers. Each parameter group stores its maximum rate as `peak_lr`."""
    rate, decay = recipe.learning_rate, recipe.weight_decay
    groups = get_parameter_groups(model, rate, decay)
    if not groups:
        raise TrainingError("The network has no parameter with requires_grad=True.")
    optimizers: list[Optimizer] = []
    if recipe.optimizer == "adam":  # As in the papers, with one rate for all parameters
        parameters = [parameter for group in groups for parameter in group["params"]]
        optimizers.append(torch.optim.Adam(parameters, rate, weight_decay=decay, fused=True))
    else:
        muon_weights = []
        for group in groups if recipe.optimizer == "muon" else ():
            if group["lr"] == rate:
                muon_weights += [p for p in group["params"] if _is_hidden_matrix(p, model.classes)]
                group["params"] = [
                    p for p in group["params"] if not _is_hidden_matrix(p, model.classes)
                ]
                group["lr"] *= recipe.adamw_multiplier
                group["weight_decay"] /= recipe.adamw_multiplier
        if groups := [group for group in groups if group["params"]]:
            optimizers.append(torch.optim.AdamW(groups, fused=True))
        if muon_weights:
            optimizers.append(Muon(muon_weights, rate, decay))
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"]
    return optimizers


def _is_hidden_matrix(parameter: Tensor, class_count: int) -> bool:
    """Return whether this is the weight of a convolution that is neither depthwise nor a head."""
    return parameter.dim() == 4 and parameter.shape[0] > class_count and parameter.shape[1] > 1
