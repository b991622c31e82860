"""Model-labelled targets: the starting network's output, for classes that have no label."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from retina_nets.data.arrays import ImageArray
from retina_nets.data.classes import VESSEL
from retina_nets.data.datasets import VesselDataset
from retina_nets.data.geometry import FovCrop
from retina_nets.errors import TrainingError
from retina_nets.inference.predictor import Predictor
from retina_nets.training.recipe import Recipe


class Teacher(NamedTuple):
    """The starting network, and the classes that it may label in one data set."""

    predictor: Predictor
    class_names: Sequence[str]

    def predict_targets(self, crop: FovCrop, unlabelled: Sequence[str]) -> dict[str, ImageArray]:
        """Return the sigmoid output, from 0 to 255, for each of its classes in `unlabelled`."""
        if not (names := [name for name in unlabelled if name in self.class_names]):
            return {}
        planes = np.rint(255 * self.predictor.predict_sigmoids(crop)).astype(np.uint8)
        return {name: planes[self.predictor.model.class_names.index(name)] for name in names}


def list_teacher_classes(
    datasets: Sequence[VesselDataset],
    recipe: Recipe,
    class_names: Sequence[str],
    class_parents: Mapping[str, str],
    trained_classes: Sequence[str],
) -> list[list[str]]:
    """Return, for each set, the classes whose missing labels the starting network supplies.

    Those are the trained classes that no set labels, and all classes for a set in `model_labels`.
    """
    if recipe.model_labels and not set(class_names) <= set(trained_classes):
        raise TrainingError(
            "model_labels requires a network that is trained on all classes of the run. The run "
            f"has the classes {class_names}, and the network is trained on {trained_classes}."
        )
    supervised: set[str] = set()
    for dataset in datasets:
        settings = recipe.get_target_settings(dataset)
        names = settings.list_derived_parents(dataset.class_names, class_parents)
        supervised |= names.union(dataset.class_names) - (
            {VESSEL} if settings.ignore_vessels else set()
        )
    preserved = [
        name
        for name in class_names
        if recipe.preserve_classes and name in trained_classes and name not in supervised
    ]
    return [
        list(class_names) if set(dataset.aliases) & set(recipe.model_labels) else preserved
        for dataset in datasets
    ]
