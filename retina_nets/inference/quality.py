"""Assessment of whether a photo and its segmentation can be trusted.

The thresholds were chosen on the training photos of the public sets, and on pictures of other
subjects. `python -m benchmarks.accuracy quality` checks them on the test photos.
"""

__lazy_modules__ = ["cv2"]

from dataclasses import dataclass

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.geometry import FovCrop
from retina_nets.inference.appearance import Appearance, measure_appearance

# The soft Dice of `dt_net.general`, and the corresponding F1. From 0.8, the knots match its
# training photos of the four small sets on average, and are 0.05 below those of FIVES. The lower
# ones are fitted to the poorest training photos of FIVES.
_CALIBRATION = (0, 0.6, 0.7, 0.8, 0.85, 0.88, 1), (0, 0.4, 0.68, 0.79, 0.82, 0.86, 0.95)
_MIN_SOFT_DICE = 0.68
_MIN_DENSITY, _MIN_DENSITY_IF_DARK = 0.025, 0.05
# A network can be confident about the wide vessels of a blurred photo.
_MIN_TEXTURE_CONTRAST = 0.006
_MIN_TREE_FRACTION = 0.6
_MAX_HIDDEN_FRACTION = 0.4
_DARK_EXPOSURE = 0.25
# These exceed the maxima of a sample of training photos.
_MAX_DENSITY, _MAX_EDGE_CONTRAST, _MAX_TEXTURE_CONTRAST = 0.22, 0.11, 0.07
_MAX_FOREIGN_COLOR_FRACTION = 0.15
_NOT_FUNDUS = "not a color or red-free fundus photo"


@dataclass(frozen=True)
class Quality:
    """Whether a result should enter a study.

    Attributes:
        gradable: False for a photo that is too dark, blurred or obscured, and for other images.
        reason: Why it is not gradable, or None.
        estimated_f1: The expected F1 of the vessel mask, from the network's own probabilities.
    """

    gradable: bool
    reason: str | None
    estimated_f1: float
    calibrated: bool = False


def assess_quality(
    crop: FovCrop, probability: ImageArray, has_vessels: bool
) -> tuple[Quality, Mask]:
    """Return the quality, and the field of view without glare and shadow.

    Args:
        crop: The photo.
        probability: The (h, w) vessel probability, or another class's unless `has_vessels`.
        has_vessels: If false, only the photo itself is assessed.
    """
    appearance = measure_appearance(crop)
    soft_dice = compute_soft_dice(probability[crop.fov_mask])
    reason = _find_photo_defect(appearance)
    if has_vessels and reason is None:
        reason = _find_mask_defect(crop, (probability > 0.5) & crop.fov_mask, soft_dice, appearance)
    estimated_f1 = float(np.interp(soft_dice, *_CALIBRATION))
    return Quality(reason is None, reason, estimated_f1), appearance.visible


def compute_soft_dice(probabilities: ImageArray) -> float:
    """Return the Dice of `probabilities` with their own mask."""
    selected = probabilities[probabilities > 0.5]
    return float(2 * selected.sum() / max(1, probabilities.sum() + len(selected)))


def _find_photo_defect(appearance: Appearance) -> str | None:
    hidden_fraction = appearance.glare_fraction + appearance.shadow_fraction
    red, green, blue = appearance.color_fractions
    if blue > _MAX_FOREIGN_COLOR_FRACTION:
        return f"{_NOT_FUNDUS}: much of it is blue, as in a BGR array"
    if min(red, green) > _MAX_FOREIGN_COLOR_FRACTION:
        return f"{_NOT_FUNDUS}: it has both red and green regions"
    if hidden_fraction > _MAX_HIDDEN_FRACTION:
        cause = "glare" if appearance.glare_fraction > appearance.shadow_fraction else "shadow"
        return f"obscured: {cause} covers {min(hidden_fraction, 1):.0%} of the field of view"
    if appearance.edge_contrast > _MAX_EDGE_CONTRAST:
        return f"{_NOT_FUNDUS}: it has the sharp outlines of objects"
    if appearance.texture_contrast > 2 * _MAX_TEXTURE_CONTRAST:
        return f"{_NOT_FUNDUS}: its fine detail has the contrast of print or noise"
    return None


def _find_mask_defect(
    crop: FovCrop, mask: Mask, soft_dice: float, appearance: Appearance
) -> str | None:
    tree_fraction = _compute_tree_fraction(mask, min(crop.diameter, max(mask.shape)) / 4)
    is_texture = appearance.texture_contrast > _MAX_TEXTURE_CONTRAST and tree_fraction < 0.93
    density = float(mask[crop.fov_mask].mean())
    if is_texture or density > _MAX_DENSITY:
        return f"{_NOT_FUNDUS}: its texture is not that of a vessel tree"
    # Without the red channel, vessels have at least twice the contrast.
    min_texture_contrast = _MIN_TEXTURE_CONTRAST * (1 if any(appearance.color_fractions) else 2)
    is_dark = appearance.exposure < _DARK_EXPOSURE
    if (
        soft_dice >= _MIN_SOFT_DICE
        and tree_fraction >= _MIN_TREE_FRACTION
        and density >= (_MIN_DENSITY_IF_DARK if is_dark else _MIN_DENSITY)
        and appearance.texture_contrast >= min_texture_contrast
    ):
        return None
    if is_dark:
        return "too dark: no clear vessel tree was found"
    return f"blurred, obscured or {_NOT_FUNDUS}: no clear vessel tree was found"


def _compute_tree_fraction(mask: Mask, min_extent: float) -> float:
    """Return the fraction of `mask` in components whose bounding box has this diagonal."""
    _, _, widths, heights, areas = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:].T
    return float(areas[np.hypot(widths, heights) > min_extent].sum() / max(1, areas.sum()))
