"""Assessment of whether a photo and its segmentation can be trusted."""

__lazy_modules__ = ["cv2"]

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray
from retina_nets.data.geometry import FovCrop
from retina_nets.inference.appearance import Appearance
from retina_nets.inference.quality_score import (
    DEFAULT_CALIBRATION,
    compute_soft_dice,
    compute_terms,
    estimate_f1,
)

MIN_ESTIMATED_F1 = 0.65
_MIN_SOFT_DICE = 1 / 3
# These only select the reason for a low estimate.
_DARK_EXPOSURE, _OBSCURED_FRACTION = 0.25, 0.2
# Fundus photos are within these limits.
_MAX_DENSITY, _MAX_EDGE_CONTRAST, _MAX_TEXTURE_CONTRAST = 0.22, 0.11, 0.07
_MAX_FOREIGN_COLOR_FRACTION = 0.15
_MIN_TREE_FRACTION = 0.5
_NOT_FUNDUS = "not a color or red-free fundus photo"


@dataclass(frozen=True)
class Quality:
    """Whether a result should enter a study.

    Attributes:
        gradable: False if `estimated_f1` is below 0.65, or the image is not a fundus photo.
        reason: Why it is not gradable, or None.
        estimated_f1: The expected F1 of the vessel mask, or of the first class without one.
        calibrated: Whether the estimate was fitted to these weights. If not, use it only to rank.
    """

    gradable: bool
    reason: str | None
    estimated_f1: float
    calibrated: bool = False


def assess_quality(
    crop: FovCrop,
    vessel: ImageArray,
    appearance: Appearance,
    calibration: Mapping[str, float] | None,
) -> Quality:
    """Assess a fundus photo and its (h, w) vessel probability."""
    # For images unlike those of the fit, the network's confidence and the visible area bound it.
    max_recall = 1 - appearance.hidden_fraction
    estimate = min(
        estimate_f1(compute_terms(crop, vessel, appearance), calibration or DEFAULT_CALIBRATION),
        max(0, 2 * (compute_soft_dice(vessel[crop.fov_mask]) - _MIN_SOFT_DICE)),
        2 * max_recall / (1 + max_recall),
    )
    reason = find_foreign_appearance(appearance)
    if estimate < MIN_ESTIMATED_F1:
        reason = _explain_low_estimate(appearance, reason)
    reason = reason or _find_foreign_structure(crop, vessel, appearance)
    return Quality(reason is None, reason, estimate, bool(calibration))


def find_foreign_appearance(appearance: Appearance) -> str | None:
    """Return why the colors or the contrast are not those of a fundus photo, or None."""
    red, green, blue = appearance.color_fractions
    if blue > _MAX_FOREIGN_COLOR_FRACTION:
        return f"{_NOT_FUNDUS}: much of it is blue, as in a BGR array"
    if min(red, green) > _MAX_FOREIGN_COLOR_FRACTION:
        return f"{_NOT_FUNDUS}: it has both red and green regions"
    if appearance.edge_contrast > _MAX_EDGE_CONTRAST:
        return f"{_NOT_FUNDUS}: it has the sharp outlines of objects"
    if appearance.texture_contrast > 2 * _MAX_TEXTURE_CONTRAST:
        return f"{_NOT_FUNDUS}: its fine detail has the contrast of print or noise"
    return None


def _find_foreign_structure(
    crop: FovCrop, vessel: ImageArray, appearance: Appearance
) -> str | None:
    mask = (vessel > 0.5) & crop.fov_mask
    _, _, widths, heights, areas = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:].T
    is_large = np.hypot(widths, heights) > min(crop.diameter, max(mask.shape)) / 4
    is_textured = appearance.texture_contrast > _MAX_TEXTURE_CONTRAST
    is_tree = areas[is_large].sum() >= (0.93 if is_textured else _MIN_TREE_FRACTION) * areas.sum()
    if is_tree and areas.sum() <= _MAX_DENSITY * np.count_nonzero(crop.fov_mask):
        return None
    return f"{_NOT_FUNDUS}: its structure is not that of a vessel tree"


def _explain_low_estimate(appearance: Appearance, foreign_reason: str | None) -> str:
    if appearance.hidden_fraction > _OBSCURED_FRACTION:
        cause = "glare" if appearance.glare_fraction > appearance.shadow_fraction else "shadow"
        return f"obscured: {cause} covers {appearance.hidden_fraction:.0%} of the field of view"
    if foreign_reason:
        return foreign_reason
    if appearance.exposure < _DARK_EXPOSURE:
        return "too dark: no clear vessel tree was found"
    return f"blurred, obscured or {_NOT_FUNDUS}: no clear vessel tree was found"
