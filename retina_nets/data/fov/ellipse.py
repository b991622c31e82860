"""Fitting of the rim of the field of view: a circle, or an ellipse after a non-uniform resize."""

__lazy_modules__ = ["cv2"]

import math
from typing import NamedTuple

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask

# Lengths are in thumbnail pixels.
_AXIS_NORMALS = np.array([[-1.0, 0], [1, 0], [0, -1], [0, 1]])
_MIN_STRAIGHT_LENGTH = 60  # A circle stays within one pixel of its tangent for about 40 pixels.
_MIN_OBLIQUE_SINE = 0.03

# Sharpness is the step across the rim. Its limits are relative to the value inside the rim.
_SHARPNESS_POINT_COUNT = 180
_SHARPNESS_MARGINS = -2, 2.5
_MIN_SHARPNESS, _SUFFICIENT_SHARPNESS = 0.35, 0.9
_MIN_SHARPNESS_GAIN = 1.05

_MIN_TOLERANCE, _WIDTH_PER_TOLERANCE = 1.2, 200
_MIN_FIT_POINT_COUNT, _FIT_POINT_COUNT = 12, 240
_CIRCLE_TRIAL_COUNT, _ELLIPSE_TRIAL_COUNT = 96, 200
_MIN_INLIER_FRACTION = 0.35
_OUTSIDE_RELATIVE_RADIUS = 1.05

# An ellipse replaces a circle that fits poorly, if it fits clearly better.
_SUFFICIENT_CIRCLE_INLIER_FRACTION = 0.85
_MIN_ELLIPSE_INLIER_FRACTION, _MIN_ELLIPSE_INLIER_GAIN = 0.6, 1.15
_MIN_AXIS_RATIO, _MAX_AXIS_RATIO = 1.03, 3.0
_MAX_ANISOTROPY = 0.9  # At 1, the conic is a parabola.


class Ellipse(NamedTuple):
    """A center, and the symmetric matrix that maps the unit circle to the ellipse."""

    center: ImageArray
    axes: ImageArray

    @property
    def radius(self) -> float:
        """The radius of the circle of equal area."""
        return math.sqrt(np.linalg.det(self.axes))

    @property
    def axis_ratio(self) -> float:
        """The major axis over the minor axis."""
        return float(np.linalg.cond(self.axes))

    def compute_relative_radii(self, points: ImageArray) -> ImageArray:
        """Return the distance of (x, y) `points` from the center, where the rim is at 1."""
        return np.asarray(np.hypot(*np.linalg.solve(self.axes, (points - self.center).T)))

    def sample_rim(self, count: int, margin: float = 0) -> ImageArray:
        """Return (count, 2) points that are about `margin` pixels outside the rim."""
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        return np.asarray(self.center + directions @ self.axes + margin * directions)


class Rim(NamedTuple):
    """An ellipse, the contour that it was fitted to, and the fraction of that far outside it."""

    ellipse: Ellipse
    contour: ImageArray
    outside_fraction: float


def list_side_normals(contour: ImageArray) -> ImageArray:
    """Return the outward normals of the image's axes, and of the long oblique edges of the hull."""
    hull = cv2.approxPolyDP(cv2.convexHull(contour), 1, closed=True)[:, 0]
    edges = np.roll(hull, -1, axis=0) - hull
    lengths = np.hypot(*edges.T)
    is_oblique = np.abs(edges).min(1) > _MIN_OBLIQUE_SINE * lengths
    is_oblique &= lengths > _MIN_STRAIGHT_LENGTH
    normals = edges[is_oblique, ::-1] * [1, -1] / lengths[is_oblique, None]
    positions = contour @ normals.T
    point_counts = (positions > positions.max(0) - 1).sum(0)
    is_straight = point_counts > _MIN_STRAIGHT_LENGTH * np.abs(normals).max(1)
    return np.vstack([_AXIS_NORMALS, normals[is_straight]])


def find_sharpest_rim(
    distance: ImageArray, contours: list[ImageArray], max_outside_fraction: float = 1
) -> Rim | None:
    """Fit an ellipse to each contour, and return the one on the sharpest edge of `distance`."""
    best_rim, best_sharpness = None, 0.0
    for contour in contours:
        if (rim := _fit_rim(contour)) is None or rim.outside_fraction >= max_outside_fraction:
            continue
        rings = [rim.ellipse.sample_rim(_SHARPNESS_POINT_COUNT, m) for m in _SHARPNESS_MARGINS]
        points = np.rint(rings).astype(int)
        is_visible = ((points >= 0) & (points < distance.shape[::-1])).all((0, 2))
        if not is_visible.any():
            continue
        inner, outer = distance[points[:, is_visible, 1], points[:, is_visible, 0]]
        sharpness = float((inner - outer).mean())
        # A lower threshold keeps more of a dark side, so a higher one must be clearly better.
        if sharpness > max(_MIN_SHARPNESS_GAIN * best_sharpness, _MIN_SHARPNESS * inner.mean()):
            best_rim, best_sharpness = rim, sharpness
            if sharpness > _SUFFICIENT_SHARPNESS * inner.mean():
                break
    return best_rim


def _fit_rim(contour: ImageArray) -> Rim | None:
    tolerance = max(_MIN_TOLERANCE, np.ptp(contour[:, 0]) / _WIDTH_PER_TOLERANCE)
    points = contour[:: max(1, len(contour) // _FIT_POINT_COUNT)].astype(np.float64)
    # The points on straight sides are the image border, or cuts of the camera.
    positions = points @ list_side_normals(contour).T
    curved = points[(positions < positions.max(0) - tolerance).all(1)]
    if len(curved) < _MIN_FIT_POINT_COUNT:
        return None
    ellipse, inlier_fraction = _fit_conic(curved, tolerance, is_circle=True)
    if inlier_fraction < _SUFFICIENT_CIRCLE_INLIER_FRACTION:
        candidate, candidate_fraction = _fit_conic(curved, tolerance, is_circle=False)
        is_better = candidate_fraction > max(
            _MIN_ELLIPSE_INLIER_GAIN * inlier_fraction, _MIN_ELLIPSE_INLIER_FRACTION
        )
        if candidate and is_better and _MIN_AXIS_RATIO < candidate.axis_ratio < _MAX_AXIS_RATIO:
            ellipse, inlier_fraction = candidate, candidate_fraction
    if ellipse is None or inlier_fraction < _MIN_INLIER_FRACTION:
        return None
    is_outside = ellipse.compute_relative_radii(points) > _OUTSIDE_RELATIVE_RADIUS
    is_plausible = ellipse.radius < np.hypot(*np.ptp(points, axis=0))
    return Rim(ellipse, contour, float(is_outside.mean())) if is_plausible else None


def _fit_conic(
    points: ImageArray, tolerance: float, is_circle: bool
) -> tuple[Ellipse | None, float]:
    """Fit `x² + y² = 2ax + 2by + c + d(x² - y²) + 2exy` by seeded RANSAC. A circle has d = e = 0.

    Returns:
        The ellipse, and the fraction of `points` within `tolerance` of it.
    """
    x, y = points.T
    design = np.column_stack([2 * x, 2 * y, np.ones_like(x), x * x - y * y, 2 * x * y])
    design, targets = design[:, : 3 if is_circle else 5], x * x + y * y
    trial_count = _CIRCLE_TRIAL_COUNT if is_circle else _ELLIPSE_TRIAL_COUNT
    samples = np.random.default_rng(0).integers(len(x), size=(trial_count, design.shape[1]))
    samples = samples[np.abs(np.linalg.det(design[samples])) > 1]
    solutions = np.linalg.solve(design[samples], targets[samples, None])[..., 0]
    centers, shapes, is_valid = _to_quadratic_forms(solutions)
    if not is_valid.any():
        return None, 0.0
    offsets = points - centers[is_valid, None]
    relative_radii = np.sqrt((offsets @ shapes[is_valid] * offsets).sum(2)).clip(min=1e-9)
    errors = np.hypot(*offsets.T).T * (1 - 1 / relative_radii)
    is_inlier = np.abs(errors) < tolerance
    inliers = is_inlier[np.argmax(is_inlier.sum(1) - (errors > tolerance).sum(1) / 2)]
    solution = np.linalg.lstsq(design[inliers], targets[inliers])[0]
    (center,), (shape,), (is_ellipse,) = _to_quadratic_forms(solution[None])
    if not is_ellipse:
        return None, 0.0
    eigenvalues, eigenvectors = np.linalg.eigh(shape)
    return Ellipse(center, eigenvectors * eigenvalues**-0.5 @ eigenvectors.T), float(inliers.mean())


def _to_quadratic_forms(solutions: ImageArray) -> tuple[ImageArray, ImageArray, Mask]:
    """Return centers c and matrices M with `(p - c)ᵀ M (p - c) = 1`, and which are ellipses."""
    a, b, c, d, e = np.pad(solutions, [(0, 0), (0, 5 - solutions.shape[1])]).T
    is_valid = np.hypot(d, e) < _MAX_ANISOTROPY
    d, e = d * is_valid, e * is_valid
    matrices, linear = np.array([[1 - d, -e], [-e, 1 + d]]).T, np.column_stack([a, b])
    centers = np.linalg.solve(matrices, linear[..., None])[..., 0]
    scales = c + (centers * linear).sum(1)
    return centers, matrices / scales.clip(min=1)[:, None, None], is_valid & (scales > 1)
