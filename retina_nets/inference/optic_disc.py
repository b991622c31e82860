"""Selection of the optic disc among the components that a network marks."""

__lazy_modules__ = ["cv2"]

import math

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask

_MIN_DIAMETER = 0.04  # Relative to the field of view. A disc is about 0.13 of a 45° field.
_MIN_ROUNDNESS = 0.3  # Area over that of the enclosing circle. Half of a disc has 0.5.
_MIN_VESSEL_FRACTION = 0.05  # Vessels cover about a quarter of a disc, and none of a reflection.


def select_disc(
    mask: Mask, probability: ImageArray, vessel: Mask | None, fov_diameter: float
) -> Mask:
    """Return the most plausible component of `mask` with its holes filled, or an empty mask."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    scores = [_score_contour(contour, probability, vessel, fov_diameter) for contour in contours]
    disc = np.zeros(mask.shape, np.uint8)
    if any(scores):
        cv2.fillPoly(disc, [contours[int(np.argmax(scores))]], [1])
    return disc.view(np.bool_)


def _score_contour(
    contour: ImageArray, probability: ImageArray, vessel: Mask | None, fov_diameter: float
) -> float:
    """Return the confident area times the vessel fraction, or 0 if `contour` cannot be a disc."""
    radius = math.sqrt(cv2.contourArea(contour) / math.pi)
    enclosing_radius = cv2.minEnclosingCircle(contour)[1]
    if (
        2 * radius < _MIN_DIAMETER * fov_diameter
        or radius**2 < _MIN_ROUNDNESS * enclosing_radius**2
    ):
        return 0
    left, top, width, height = cv2.boundingRect(contour)
    box = np.s_[top : top + height, left : left + width]
    vessel_fraction = 1 if vessel is None else float(vessel[box].mean())
    if vessel_fraction < _MIN_VESSEL_FRACTION:
        return 0
    return float(np.sum(probability[box] ** 4)) * vessel_fraction
