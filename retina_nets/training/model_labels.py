"""Model-labelled targets for child classes, such as arteries, that a photo has no label for."""

import numpy as np

from retina_nets.data.arrays import ImageArray
from retina_nets.data.classes import group_by_parent
from retina_nets.data.geometry import FovCrop
from retina_nets.inference.predictor import Predictor

_MIN_CONFIDENCE = 0.8


def add_model_labels(targets: ImageArray, crop: FovCrop, teacher: Predictor) -> None:
    """Fill in the `targets` of each group of sibling classes that has no loss weight.

    A new target is binary. It has weight on the parent's pixels where `teacher` is confident.
    Those pixels come from the parent's label if there is one, and otherwise from `teacher`.
    """
    is_labelled = targets[:, crop.fov_mask, 1].any(1)
    families = group_by_parent(teacher.model.class_names, teacher.model.class_parents)
    unlabelled = [
        (parent, children)
        for parent, children in families.items()
        if not is_labelled[children].any()
    ]
    if not unlabelled:
        return
    sigmoids = teacher.predict_sigmoids(crop)
    for parent, children in unlabelled:
        coverage = targets[parent, ..., 0]
        if not is_labelled[parent]:
            coverage = np.rint(255 * sigmoids[parent]) * crop.fov_mask
        probabilities = sigmoids[children]
        if len(children) > 1:
            probabilities /= probabilities.sum(0) + 1e-12
        is_confident = np.maximum(probabilities, 1 - probabilities) > _MIN_CONFIDENCE
        targets[children, ..., 0] = 255 * (probabilities > 0.5)
        targets[children, ..., 1] = coverage * is_confident
