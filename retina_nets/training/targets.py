"""Training targets and loss weights at working size, as uint8 from 0 to 255."""

__lazy_modules__ = ["skimage.morphology"]

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from skimage.morphology import skeletonize

from retina_nets.data.arrays import ImageArray
from retina_nets.data.classes import VESSEL
from retina_nets.data.datasets import SampleReader
from retina_nets.data.geometry import FovCrop
from retina_nets.data.labels import Label

# The loss weight outside the field of view. Without it, the output there would be arbitrary.
BACKGROUND_WEIGHT = 16
_CENTERLINE_THRESHOLD = 60  # A vessel that covers a quarter of its pixels still has a centerline.
_EROSION_PIXELS = 0.35  # On each side of a vessel, for `narrow`


@dataclass(frozen=True)
class TargetSettings:
    """How one data set's labels are altered. `Recipe` documents all but the last field.

    Attributes:
        has_exact_widths: The labels of child classes are as wide as their parent's structures.
    """

    second_observer: bool = False
    widen: bool = False
    ignore_edges: bool = False
    ignore_vessels: bool = False
    narrow: bool = False
    has_exact_widths: bool = True

    def list_derived_parents(
        self, labelled: Collection[str], class_parents: Mapping[str, str]
    ) -> set[str]:
        """Return the unlabelled parents whose label is the union of their children's labels."""
        siblings = Counter(class_parents.values())
        labelled_siblings = Counter(class_parents.get(name) for name in labelled)
        return {
            parent
            for parent, count in siblings.items()
            if self.has_exact_widths
            and parent not in labelled
            and labelled_siblings[parent] == count > 1
        }


def compute_targets(
    sample: SampleReader,
    crop: FovCrop,
    class_names: Sequence[str],
    class_parents: Mapping[str, str],
    settings: TargetSettings,
    model_outputs: Mapping[str, ImageArray],
) -> ImageArray:
    """Return (classes, h, w, 2): each class's target and loss weight.

    A class in `model_outputs` has that (h, w) plane as its target. Any other class without a label
    has weight zero. A class with a parent has weight only on the pixels of that parent.
    """
    fov_weight = crop.fov_mask * (
        np.uint8(255) if sample.fov_mask is None else crop.resize_mask(sample.fov_mask)
    )
    labels = {name: label for name, label in sample.labels.items() if name in class_names}
    for parent in settings.list_derived_parents(labels, class_parents):
        labels[parent] = _merge_labels([labels[n] for n, p in class_parents.items() if p == parent])
    labels = {name: label for name, label in labels.items() if name not in model_outputs}
    coverage = {name: crop.resize_mask(label.mask) for name, label in labels.items()}
    children = {
        parent: [coverage[name] for name in labels if class_parents.get(name) == parent]
        for parent in class_parents.values()
    }
    for name, output in model_outputs.items():
        # A labelled child belongs to its parent, even where the network misses it.
        parts = children.get(name, []) if settings.has_exact_widths else []
        coverage[name] = np.maximum.reduce([output, *parts])
    targets = np.zeros((len(class_names), *crop.fov_mask.shape, 2), np.uint8)
    for name, target in coverage.items():
        weight, label = fov_weight.copy(), labels.get(name)
        if label and label.valid is not None:
            weight = np.minimum(weight, crop.resize_mask(label.valid))
        if name not in class_parents:
            if label and name == VESSEL:
                target, weight = _adjust_vessel_target(sample, crop, target, weight, settings)
            target, weight[~crop.fov_mask] = target * crop.fov_mask, BACKGROUND_WEIGHT
        elif label:
            parent = class_parents[name]
            siblings = children[parent]
            union = (
                np.maximum.reduce(siblings) if len(siblings) > 1 else coverage.get(parent, target)
            )
            target, weight = cv2.divide(target, union, scale=255), np.minimum(weight, union)
        else:
            weight = np.minimum(weight, coverage.get(class_parents[name], weight))
        targets[class_names.index(name)] = np.dstack([target, weight])
    return targets


def _merge_labels(labels: Sequence[Label]) -> Label:
    mask = np.logical_or.reduce([label.mask for label in labels])
    valid_masks = [label.valid for label in labels if label.valid is not None]
    return Label(mask, mask | np.logical_and.reduce(valid_masks) if valid_masks else None)


def _adjust_vessel_target(
    sample: SampleReader,
    crop: FovCrop,
    target: ImageArray,
    weight: ImageArray,
    settings: TargetSettings,
) -> tuple[ImageArray, ImageArray]:
    if settings.ignore_vessels:
        return target, np.zeros_like(weight)
    if settings.second_observer and sample.second_label is not None:
        target = cv2.addWeighted(target, 0.5, crop.resize_mask(sample.second_label), 0.5, 0)
    if settings.narrow:
        target = _narrow_vessels(target)
    if settings.ignore_edges:
        centerline = _find_centerline(target)
        interior = cv2.erode((target > 127).view(np.uint8), np.ones((3, 3), np.uint8))
        weight = weight * ((target <= 40) | (interior > 0) | centerline)
        target = np.maximum(target, centerline * np.uint8(255))
    return widen_thin_vessels(target) if settings.widen else target, weight


def _find_centerline(target: ImageArray) -> ImageArray:
    return np.asarray(skeletonize(target > _CENTERLINE_THRESHOLD))


def _narrow_vessels(target: ImageArray) -> ImageArray:
    eroded = cv2.erode(target, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    narrowed = cv2.addWeighted(target, 1 - _EROSION_PIXELS, eroded, _EROSION_PIXELS, 0)
    centerline = _find_centerline(target)
    return np.asarray(np.maximum(narrowed, centerline * np.uint8(255)))


def widen_thin_vessels(target: ImageArray) -> ImageArray:
    """Return `target` with every vessel almost two pixels wide, or wider."""
    centerline = _find_centerline(target)
    line = cv2.GaussianBlur(centerline.astype(np.float32), (0, 0), 0.7)
    return np.asarray(np.maximum(target, cv2.convertScaleAbs(line, alpha=2 * 255)))
