"""Patches, augmentation, losses, recipes and the trainer."""

from retina_nets.training.cross_validation import cross_validate
from retina_nets.training.losses import VesselLoss, bce_loss, cl_dice_loss, dice_loss
from retina_nets.training.parameter_groups import get_parameter_groups
from retina_nets.training.patches import Patch, PatchDataset
from retina_nets.training.recipe import Augmentation, Recipe, list_recipes, load_recipe
from retina_nets.training.train import train

__all__ = [
    "Augmentation",
    "Patch",
    "PatchDataset",
    "Recipe",
    "VesselLoss",
    "bce_loss",
    "cl_dice_loss",
    "cross_validate",
    "dice_loss",
    "get_parameter_groups",
    "list_recipes",
    "load_recipe",
    "train",
]
