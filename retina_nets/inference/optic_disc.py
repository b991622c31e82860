"""The plausibility check of the anatomy, which identifies the optic disc in a mask."""

__lazy_modules__ = ["cv2"]

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.inference.masks import compute_equivalent_diameter, reduce_to_coverage, sample_mask

type Point = tuple[float, float]

_IMPLAUSIBLE = "the optic disc is implausible"
_MAX_CANDIDATE_COUNT = 8
_MIN_DIAMETER = 0.025  # Relative to the field of view. A disc is about 0.13 of a 45° field.
# Area over that of the enclosing circle. Half of a disc has 0.5.
_MIN_ROUNDNESS, _MIN_TRUNCATED_ROUNDNESS = 0.5, 0.3
_RIM_MARGIN = 0.1  # In disc diameters. The mask of a truncated disc can end before the rim.
_MAX_OUTSIDE_FRACTION = 0.15  # Of the outline at that margin
_FOVEA_DISTANCES = 1.5, 4.5  # In disc diameters
_VESSEL_WIDTHS_PER_DISC = 4.5, 26
# Relative to the maximum over the image. A second disc, as in a stereo pair, has a lower peak.
_MIN_CONVERGENCE, _MIN_SECOND_CONVERGENCE = 0.96, 0.5
_CONVERGENCE_SIZE = 256  # The diameter of the field of view at which orientations are estimated
_DISC_SIZE = 128  # The diameter of the disc at which vessel widths are estimated


@dataclass(frozen=True)
class Disc:
    """A component of a mask, with its holes filled.

    Attributes:
        contour: Its (n, 2) boundary pixels, as (x, y).
        center: The (x, y) centroid.
        diameter: The diameter of the circle of equal area.
        is_truncated: Whether the edge of the field of view cuts it.
    """

    contour: ImageArray
    center: Point
    diameter: float
    is_truncated: bool


def find_disc(mask: Mask, vessel: Mask | None, fov: Mask, fovea: Point | None = None) -> Disc | str:
    """Return the only plausible component of `mask`, or the reason why there is none.

    A plausible disc is roughly round, has a credible size beside the vessels and the fovea, and
    lies where the vessels converge. A test is skipped if its input is None or empty.
    """
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return "no optic disc was found"
    largest = sorted(contours, key=cv2.contourArea, reverse=True)[:_MAX_CANDIDATE_COUNT]
    candidates = [_measure_contour(contour[:, 0], fov) for contour in largest]
    fov_diameter = compute_equivalent_diameter(fov)
    tree = _VesselTree(vessel, fov_diameter) if vessel is not None and vessel.any() else None
    defects = [_find_shape_defect(disc, tree, fov_diameter) for disc in candidates]
    discs = [disc for disc, defect in zip(candidates, defects, strict=True) if defect is None]
    if not discs:
        return f"{_IMPLAUSIBLE}: {defects[0]}"
    convergences = [tree.compute_convergence(disc) if tree else 1 for disc in discs]
    disc = discs[int(np.argmax(convergences))]
    if max(convergences) < _MIN_CONVERGENCE:
        return f"{_IMPLAUSIBLE}: the vessels do not converge on it"
    if any(
        other is not disc
        and convergence >= _MIN_SECOND_CONVERGENCE
        and other.diameter > 0.6 * disc.diameter
        for other, convergence in zip(discs, convergences, strict=True)
    ):
        return "there is more than one optic disc"
    if fovea is not None and not disc.is_truncated:
        distance = math.dist(disc.center, fovea) / disc.diameter
        if not _FOVEA_DISTANCES[0] <= distance <= _FOVEA_DISTANCES[1]:
            return f"{_IMPLAUSIBLE}: it is {distance:.1f} disc diameters from the fovea"
    return disc


def _measure_contour(contour: ImageArray, fov: Mask) -> Disc:
    left, top, width, height = cv2.boundingRect(contour)
    filled = cv2.fillPoly(np.zeros((height, width), np.uint8), [contour - [left, top]], [1])
    moments = cv2.moments(filled, binaryImage=True)
    center = left + moments["m10"] / moments["m00"], top + moments["m01"] / moments["m00"]
    outline = center + (contour - center) * (1 + 2 * _RIM_MARGIN)
    is_truncated = bool(1 - sample_mask(fov, outline).mean() > _MAX_OUTSIDE_FRACTION)
    return Disc(contour, center, compute_equivalent_diameter(filled.view(np.bool_)), is_truncated)


def _find_shape_defect(disc: Disc, tree: _VesselTree | None, fov_diameter: float) -> str | None:
    if disc.diameter < _MIN_DIAMETER * fov_diameter:
        return f"its diameter is {disc.diameter / fov_diameter:.1%} of the field of view"
    roundness = (disc.diameter / (2 * cv2.minEnclosingCircle(disc.contour)[1] + 1)) ** 2
    if roundness < (_MIN_TRUNCATED_ROUNDNESS if disc.is_truncated else _MIN_ROUNDNESS):
        return "it is not round"
    if tree is not None:
        ratio = disc.diameter / tree.estimate_trunk_width(disc)
        if not _VESSEL_WIDTHS_PER_DISC[0] <= ratio <= _VESSEL_WIDTHS_PER_DISC[1]:
            return f"it is {ratio:.1f} times as wide as the vessels around it"
    return None


class _VesselTree:
    """Coarse statistics of a vessel mask, which require no centerlines."""

    def __init__(self, mask: Mask, fov_diameter: float) -> None:
        self._mask = mask
        self._scale = min(1, _CONVERGENCE_SIZE / fov_diameter)

    @cached_property
    def _orientations(self) -> ImageArray:
        """(h, w, 2) of cos 2θ and sin 2θ of the mask's gradient, weighted by its magnitude."""
        coverage = reduce_to_coverage(self._mask, self._scale)
        dx, dy = (cv2.Scharr(coverage, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
        magnitude = cv2.magnitude(dx, dy) + 1
        return cv2.pyrDown(cv2.merge([(dx * dx - dy * dy) / magnitude, 2 * dx * dy / magnitude]))

    def compute_convergence(self, disc: Disc) -> float:
        """Return the radial vessel length around `disc`, relative to its maximum over all centers.

        The length around a center c is the sum of `cos 2(θ - φ) / r` over the vessels' edges at
        polar coordinates (r, φ) from c, with direction θ, and r from 0.5 to 2.5 disc diameters.
        """
        scale = self._scale / 2
        diameter = min(max(disc.diameter * scale, 2), _CONVERGENCE_SIZE / 4)
        extent = math.ceil(2.5 * diameter)
        y, x = np.mgrid[-extent : extent + 1, -extent : extent + 1].astype(np.float32)
        radii = np.hypot(x, y).clip(min=0.1)
        weights = ((radii >= diameter / 2) & (radii <= extent)) / radii**3
        cosine, sine = (
            cv2.filter2D(plane, -1, kernel * weights, borderType=cv2.BORDER_CONSTANT)
            for plane, kernel in zip(
                cv2.split(self._orientations), (y * y - x * x, -2 * x * y), strict=True
            )
        )
        convergence = cosine + sine
        rows, columns = _get_box(np.multiply(disc.center, scale), diameter / 2)
        return float(convergence[rows, columns].max()) / max(float(convergence.max()), 1e-6)

    def estimate_trunk_width(self, disc: Disc) -> float:
        """Return the width of the wider vessels within 1.5 diameters of the disc's center."""
        scale = min(1, _DISC_SIZE / disc.diameter)
        region = reduce_to_coverage(self._mask[_get_box(disc.center, 1.5 * disc.diameter)], scale)
        radii = cv2.distanceTransform((region > 127).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        ridge = radii[(radii >= cv2.dilate(radii, np.ones((3, 3), np.uint8))) & (radii > 0)]
        return (2 * float(np.percentile(ridge, 85)) - 0.5 if len(ridge) else 1) / scale


def _get_box(center: Point | ImageArray, radius: float) -> tuple[slice, slice]:
    columns, rows = (slice(max(0, int(c - radius)), int(c + radius) + 1) for c in center)
    return rows, columns
