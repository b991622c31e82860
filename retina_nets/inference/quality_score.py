"""The estimate of a vessel mask's F1, from statistics of the photo and the network's output.

The estimate is the sigmoid of a polynomial of the statistics. A calibration maps each term, such
as `density` or `density*gaps`, to its coefficient. The benchmark command `calibrate` fits it.
"""

__lazy_modules__ = ["cv2"]

import itertools
import math
from collections.abc import Mapping

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.geometry import FovCrop, resize_image
from retina_nets.errors import CheckpointError
from retina_nets.inference.appearance import Appearance

# For weights without a calibration: a linear fit to `dt_net.general` and `dt_net.anatomy` together
DEFAULT_CALIBRATION = {"1": 1.94, "confidence": 0.5, "density": -0.31, "length": 0.36, "gaps": -1.0}
_ANALYSIS_DIAMETER = 512  # The lengths below are in pixels at this size.
_GAP_RADIUS = 32
_BLUR_SIGMAS = 0.7, 1.4, 2.8, 5.6
_STATISTIC_LIMIT = 3  # It bounds the extrapolation of the polynomial.


def compute_soft_dice(probabilities: ImageArray) -> float:
    """Return the Dice of `probabilities` with their own mask."""
    selected = probabilities[probabilities > 0.5]
    return float(2 * selected.sum() / max(1, probabilities.sum() + len(selected)))


def compute_terms(crop: FovCrop, vessel: ImageArray, appearance: Appearance) -> dict[str, float]:
    """Return the monomials of the statistics up to degree 2, for the (h, w) vessel probability."""
    statistics = {
        name: float(np.clip(value, -_STATISTIC_LIMIT, _STATISTIC_LIMIT))
        for name, value in _compute_statistics(crop, vessel, appearance).items()
    }
    pairs = itertools.combinations_with_replacement(statistics, 2)
    return {"1": 1.0} | statistics | {f"{a}*{b}": statistics[a] * statistics[b] for a, b in pairs}


def estimate_f1(terms: Mapping[str, float], calibration: Mapping[str, float]) -> float:
    """Return the sigmoid of the polynomial."""
    if unknown := sorted(calibration.keys() - terms.keys()):
        raise CheckpointError(f"quality_calibration has the unknown terms {unknown}")
    logit = sum(coefficient * terms[name] for name, coefficient in calibration.items())
    return (1 + math.tanh(logit / 2)) / 2


def _compute_statistics(
    crop: FovCrop, vessel: ImageArray, appearance: Appearance
) -> dict[str, float]:
    """Each is near 0 for a good photo. Most are the logarithm of a ratio to the typical value."""
    mask, area = (vessel > 0.5) & crop.fov_mask, np.count_nonzero(crop.fov_mask)
    edge_count = np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(
        mask[:, 1:] != mask[:, :-1]
    )
    scale = min(2, _ANALYSIS_DIAMETER / crop.diameter)
    shape = tuple(max(1, round(length * scale)) for length in mask.shape)
    small_fov = resize_image(crop.fov_mask * np.uint8(255), shape) > 0
    small_mask = resize_image(mask * np.uint8(255), shape) > 80
    distances = cv2.distanceTransform((~small_mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
    green = resize_image(np.ascontiguousarray(crop.pixels[..., 1]), shape).astype(np.float32)
    fine, medium, coarse, shading = _measure_green_channel(green.clip(min=0), small_fov, small_mask)
    return {
        "confidence": math.log(0.12 / (1.02 - compute_soft_dice(vessel[crop.fov_mask]))),
        "density": math.log((np.count_nonzero(mask) / area + 0.005) / 0.08),
        "length": math.log((edge_count * crop.diameter / area + 2) / 30),
        "gaps": 3 * float((distances[small_fov] > _GAP_RADIUS).mean()),
        "hidden": 3 * appearance.hidden_fraction,
        "texture": math.log((appearance.texture_contrast + 0.001) / 0.015),
        "edges": math.log((appearance.edge_contrast + 0.001) / 0.02),
        "contrast": math.log(coarse / 0.02),
        "sharpness": 3 * math.log(fine / medium / 0.7),
        "shading": 3 * (shading - 0.25),
    }


def _measure_green_channel(green: ImageArray, fov: Mask, vessel: Mask) -> list[float]:
    """Return the vessels' log contrast in three octaves, and the deviation of log brightness."""
    logarithm = np.log(green + (0.1 * float(green[fov].mean()) or 1))
    interior = cv2.erode(fov.view(np.uint8), np.ones((13, 13), np.uint8), borderValue=[0])
    levels = [cv2.GaussianBlur(logarithm, (0, 0), sigma) for sigma in _BLUR_SIGMAS]
    vessel_means = [cv2.mean(level, interior * vessel)[0] for level in levels]
    deviation = cv2.meanStdDev(levels[-1], mask=interior)[1].item()
    return [*(np.diff(vessel_means).clip(min=0) + 2e-4), deviation]
