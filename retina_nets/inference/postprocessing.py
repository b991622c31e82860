"""Conversion of a network's sigmoid outputs to probabilities and masks at the photo's size."""

from collections.abc import Mapping, Sequence

import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.classes import (
    OPTIC_DISC,
    VASCULAR_CLASSES,
    group_by_parent,
    merge_vessel_maps,
)
from retina_nets.data.geometry import FovCrop
from retina_nets.inference.optic_disc import select_disc


def restore_probabilities(
    crop: FovCrop, sigmoids: ImageArray, class_names: Sequence[str]
) -> list[ImageArray]:
    """Resize (classes, h, w) `sigmoids` to the photo's size. Vessels are zero in glare."""
    return list(map(crop.resize_to_original, _clear_glare(crop, sigmoids, class_names)))


def _clear_glare(
    crop: FovCrop, sigmoids: ImageArray, class_names: Sequence[str]
) -> list[ImageArray]:
    glare = crop.find_saturated_pixels()
    return [
        np.where(glare, 0, sigmoid) if name in VASCULAR_CLASSES else sigmoid
        for name, sigmoid in zip(class_names, sigmoids, strict=True)
    ]


def compute_class_outputs(
    crop: FovCrop,
    sigmoids: ImageArray,
    class_names: Sequence[str],
    class_parents: Mapping[str, str],
    threshold: float,
) -> tuple[dict[str, Mask], dict[str, ImageArray]]:
    """Return each class's mask and probability at the photo's size.

    Each pixel of a parent class goes to its most probable child. The optic disc is a single
    component without holes, or absent.
    """
    planes = _clear_glare(crop, sigmoids, class_names)
    families = group_by_parent(class_names, class_parents)
    for parent, children in families.items():
        if len(children) > 1:  # They divide the parent's probability, at the small working size.
            scale = planes[parent] / sum((planes[child] for child in children), 1e-12)
            for child in children:
                planes[child] = planes[child] * scale
    probabilities = list(map(crop.resize_to_original, planes))
    masks = [probability > threshold for probability in probabilities]
    for parent, children in families.items():
        if len(children) == 1:
            masks[children[0]] &= masks[parent]
            probabilities[children[0]] *= probabilities[parent]
            continue
        pixels = np.flatnonzero(masks[parent])
        winners = np.argmax([probabilities[child].take(pixels) for child in children], axis=0)
        for index, child in enumerate(children):
            masks[child] = np.zeros(masks[parent].shape, np.bool_)
            masks[child].put(pixels[winners == index], True)
    if OPTIC_DISC in class_names:
        index = class_names.index(OPTIC_DISC)
        diameter = crop.diameter * crop.scale_to_original
        vessel = merge_vessel_maps(dict(zip(class_names, masks, strict=True)))
        masks[index] = select_disc(masks[index], probabilities[index], vessel, diameter)
    return dict(zip(class_names, masks, strict=True)), dict(
        zip(class_names, probabilities, strict=True)
    )
