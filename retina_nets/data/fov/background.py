"""Separation of the retina from the background that surrounds it, on a float32 thumbnail."""

__lazy_modules__ = ["cv2"]

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray

_OPENING_KERNEL = np.ones((5, 5), np.uint8)

# A blank image's range of values is below a multiple of its noise, or a fraction of its maximum.
_BLANK_BLUR_SIZE = 9, 9
_NOISE_ROW_STEP = 4
_NOISE_FACTORS = {
    1: 8,
    8: 4,
}  # By pixel distance. Compression removes the noise at a distance of 1.
_MIN_RELATIVE_RANGE = 0.015

# Colors, relative to the thumbnail's maximum
_MAX_DARK_VALUE = 0.2
_UNIFORM_COLOR_TOLERANCE = 0.01
_MIN_COLOR_DIFFERENCE = 3 * _UNIFORM_COLOR_TOLERANCE
_MIN_FOREGROUND_DISTANCE = 0.02

_CORNERS_PER_SIDE = 40  # The shorter side of the thumbnail over the side of a corner
_MIN_UNIFORM_FRACTION = 0.55

_CONTRAST_QUANTILE = 0.9
_THRESHOLDS = 0.035, 0.1, 0.18, 0.28  # Relative to the contrast between retina and background
_MIN_CONTOUR_AREA = 150

_MIN_BACKGROUND_FRACTION = 0.002
_MIN_EDGE_TO_BACKGROUND_RATIO = 5
_MIN_EDGE_TO_INTERIOR_RATIO = 0.4
# A background that is not dark must meet stricter limits.
_MAX_BRIGHT_BACKGROUND_DISTANCE = 0.005
_MIN_BRIGHT_EDGE_DISTANCE = 0.08


def is_blank(thumbnail: ImageArray) -> bool:
    """Return whether there is only a flat color or noise, apart from strokes as thin as text."""
    brightness = cv2.transform(thumbnail, np.ones((1, 3)))
    opened = cv2.morphologyEx(brightness, cv2.MORPH_OPEN, _OPENING_KERNEL, iterations=2)
    rows = brightness[::_NOISE_ROW_STEP]
    noise_limits = (
        factor * float(np.median(np.abs(rows[:, shift:] - rows[:, :-shift])))
        for shift, factor in _NOISE_FACTORS.items()
    )
    value_range = float(np.ptp(cv2.blur(opened, _BLANK_BLUR_SIZE)))
    return value_range <= max(*noise_limits, _MIN_RELATIVE_RANGE * float(brightness.max()))


def is_dark(color: ImageArray, thumbnail: ImageArray) -> bool:
    """Return whether `color` is much darker than the brightest pixel."""
    return bool(color.max() <= _MAX_DARK_VALUE * thumbnail.max())


def list_background_colors(thumbnail: ImageArray) -> list[ImageArray]:
    """Return the distinct colors of the dark or uniform corners, the most likely one first."""
    size, max_value = max(2, min(thumbnail.shape[:2]) // _CORNERS_PER_SIDE), thumbnail.max()
    ends = np.s_[1 : 1 + size], np.s_[-1 - size : -1]
    corners = np.array([thumbnail[y, x].reshape(-1, 3) for y in ends for x in ends])
    medians = np.median(corners, axis=1)
    # A corner may hold text or the retina itself, so prefer the one that two others resemble.
    disagreement = [np.sort(np.abs(medians - color).max(1))[:3].sum() for color in medians]
    colors: list[ImageArray] = []
    for index in np.argsort(disagreement, kind="stable"):
        color = medians[index]
        is_similar = np.abs(corners[index] - color).max(1) <= _UNIFORM_COLOR_TOLERANCE * max_value
        is_uniform = is_similar.mean() > _MIN_UNIFORM_FRACTION
        is_new = all(np.abs(color - c).max() > _MIN_COLOR_DIFFERENCE * max_value for c in colors)
        if is_new and (is_uniform or is_dark(color, thumbnail)):
            colors.append(color)
    return sorted(colors, key=lambda color: not is_dark(color, thumbnail))


def compute_color_distance(thumbnail: ImageArray, color: ImageArray) -> ImageArray:
    """Return each pixel's largest difference from `color` in any channel."""
    red, green, blue = (np.abs(c - v) for c, v in zip(cv2.split(thumbnail), color, strict=True))
    return np.asarray(np.maximum(np.maximum(red, green), blue))


def find_contours(distance: ImageArray, max_value: float) -> list[ImageArray]:
    """Return the (x, y) outline of the largest foreground region at increasing thresholds."""
    foreground = distance[::2, ::2]
    foreground = foreground[foreground > _MIN_FOREGROUND_DISTANCE * max_value]
    contrast = float(np.quantile(foreground, _CONTRAST_QUANTILE)) if foreground.size else max_value
    contours = []
    for threshold in _THRESHOLDS:
        mask = (distance > threshold * contrast).view(np.uint8)
        opened = cv2.morphologyEx(mask, cv2.MORPH_OPEN, _OPENING_KERNEL)
        regions, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        largest = max(regions, key=cv2.contourArea, default=None)
        if largest is not None and cv2.contourArea(largest) > _MIN_CONTOUR_AREA:
            contours.append(largest[:, 0])
    return contours


def is_fov_boundary(distance: ImageArray, hull: ImageArray) -> bool:
    """Return whether `hull` is a step from a flat background, and not shading within a crop."""
    outside, edge, inside = _partition_values(distance, hull)
    if outside.size < _MIN_BACKGROUND_FRACTION * distance.size or not edge.size:
        return False
    min_step = max(
        _MIN_EDGE_TO_BACKGROUND_RATIO * np.median(outside),
        _MIN_EDGE_TO_INTERIOR_RATIO * np.median(inside),
    )
    return bool(np.median(edge) > min_step)


def is_flat_outside(distance: ImageArray, contour: ImageArray, max_value: float) -> bool:
    """Return whether a bright background is uniform up to a sharp step, as retina never is."""
    outside, edge, _ = _partition_values(distance, contour)
    return bool(
        outside.size
        and edge.size
        and np.median(outside) < _MAX_BRIGHT_BACKGROUND_DISTANCE * max_value
        and np.median(edge) > _MIN_BRIGHT_EDGE_DISTANCE * max_value
    )


def _partition_values(distance: ImageArray, polygon: ImageArray) -> tuple[ImageArray, ...]:
    """Return the values outside `polygon`, along its inner edge, and inside it."""
    mask = cv2.fillPoly(np.zeros(distance.shape, np.uint8), [polygon], [1])
    is_edge = mask > cv2.erode(mask, _OPENING_KERNEL)
    return distance[mask == 0], distance[is_edge], distance[mask > 0]
