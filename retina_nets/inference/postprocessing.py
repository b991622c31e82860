"""Conversion of a network's sigmoid outputs to probabilities and masks at the photo's size."""

__lazy_modules__ = ["cv2"]

from collections.abc import Iterator, Mapping, Sequence

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.classes import (
    OPTIC_DISC,
    VASCULAR_CLASSES,
    group_by_parent,
    merge_vessel_maps,
)
from retina_nets.data.geometry import FovCrop, resize_image
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.inference.optic_disc import find_disc


class Probabilities(Mapping[str, ImageArray]):
    """The (H, W) probability of each class, resized from the working size when it is first read."""

    def __init__(self, crop: FovCrop, planes: Mapping[str, ImageArray]) -> None:
        self._crop, self._planes = crop, planes
        self._resized: dict[str, ImageArray] = {}

    def __getitem__(self, name: str) -> ImageArray:
        if name not in self._resized:
            self._resized[name] = self._crop.resize_to_original(self._planes[name])
        return self._resized[name]

    def __contains__(self, name: object) -> bool:
        return name in self._planes

    def __iter__(self) -> Iterator[str]:
        return iter(self._planes)

    def __len__(self) -> int:
        return len(self._planes)

    def __repr__(self) -> str:
        return f"Probabilities({list(self)})"


def clear_glare(
    crop: FovCrop, sigmoids: ImageArray, class_names: Sequence[str], preprocessing: Preprocessing
) -> dict[str, ImageArray]:
    """Return each class's (h, w) plane. With `remove_glare`, vessels are zero in glare."""
    planes = dict(zip(class_names, sigmoids, strict=True))
    if preprocessing.remove_glare and (glare := crop.find_saturated_pixels()).any():
        planes |= {name: planes[name] * ~glare for name in planes.keys() & VASCULAR_CLASSES}
    return planes


def compute_class_outputs(
    crop: FovCrop,
    sigmoids: Mapping[str, ImageArray],
    class_parents: Mapping[str, str],
    threshold: float,
    select_disc: bool = True,
) -> tuple[dict[str, Mask], Probabilities]:
    """Return each class's mask and probability at the photo's size, from its (h, w) sigmoid.

    Each pixel of a parent class goes to its most probable child. With `select_disc`, the optic
    disc is a single component without holes, or absent.
    """
    names, planes, mask_planes = list(sigmoids), list(sigmoids.values()), dict(sigmoids)
    if select_disc and OPTIC_DISC in names:
        mask_planes[OPTIC_DISC] = _select_disc(crop, sigmoids, threshold)
    families = group_by_parent(names, class_parents)
    siblings = {child for children in families.values() if len(children) > 1 for child in children}
    masks = {
        index: _threshold_plane(crop, plane, threshold)
        for index, plane in enumerate(mask_planes.values())
        if index not in siblings
    }
    for parent, children in families.items():
        if len(children) == 1:
            masks[children[0]] &= masks[parent]
            planes[children[0]] = planes[children[0]] * planes[parent]
            continue
        scale = planes[parent] / sum((planes[child] for child in children), 1e-12)
        for child in children:
            planes[child] = planes[child] * scale
        parts = _partition_mask(crop, masks[parent], [planes[child] for child in children])
        masks.update(zip(children, parts, strict=True))
    return (
        {name: masks[index] for index, name in enumerate(names)},
        Probabilities(crop, dict(zip(names, planes, strict=True))),
    )


def _select_disc(crop: FovCrop, planes: Mapping[str, ImageArray], threshold: float) -> ImageArray:
    """Return the disc's plane with its holes filled, and zero away from the plausible disc."""
    plane, vessel = planes[OPTIC_DISC], merge_vessel_maps(planes)
    disc = find_disc(
        (plane > threshold) & crop.fov_mask,
        None if vessel is None else (vessel > 0.5) & crop.fov_mask,
        crop.fov_mask,
    )
    if isinstance(disc, str):
        return np.zeros_like(plane)
    filled = cv2.fillPoly(np.zeros(plane.shape, np.uint8), [disc.contour], [1])
    is_near = cv2.dilate(filled, np.ones((5, 5), np.uint8)) > 0
    is_interior = cv2.erode(filled, np.ones((3, 3), np.uint8))
    is_kept = is_near & ((filled > 0) | (plane <= threshold))
    return np.asarray(np.maximum(plane * is_kept, is_interior))


def _threshold_plane(crop: FovCrop, plane: ImageArray, threshold: float) -> Mask:
    """Return `crop.resize_to_original(plane) > threshold`, without keeping the probability."""
    mask = np.zeros(crop.fov.shape, np.bool_)
    region = mask[crop.box]
    if threshold < 1:  # Bicubic interpolation overshoots 1.
        np.greater(resize_image(plane, region.shape), threshold, out=region)
    region &= crop.fov[crop.box]
    return mask


def _partition_mask(crop: FovCrop, mask: Mask, planes: Sequence[ImageArray]) -> list[Mask]:
    """Assign each pixel of `mask` to the plane that is largest there."""
    region = mask[crop.box]
    # Resizing is linear, so differences from the first plane require one resize fewer.
    differences = [resize_image(plane - planes[0], region.shape)[region] for plane in planes[1:]]
    winners = np.argmax([np.zeros_like(differences[0]), *differences], axis=0)
    parts = [np.zeros_like(mask) for _ in planes]
    for index, part in enumerate(parts):
        part[crop.box][region] = winners == index
    return parts
