"""Separation of the retina from the background that surrounds it, on a float32 thumbnail."""

__lazy_modules__ = ["cv2"]

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray

OPENING_KERNEL = np.ones((5, 5), np.uint8)
_THRESHOLDS = 0.035, 0.1, 0.18, 0.28  # Relative to the contrast between retina and background
_MIN_CONTOUR_AREA = 150


def is_blank(thumbnail: ImageArray) -> bool:
    """Return whether there is only a flat color or noise, apart from strokes as thin as text."""
    brightness = cv2.transform(thumbnail, np.ones((1, 3)))
    opened = cv2.morphologyEx(brightness, cv2.MORPH_OPEN, OPENING_KERNEL, iterations=2)
    noise_level = float(np.median(np.abs(np.diff(brightness[::4]))))
    # JPEG and the median filter smooth noise, so that it also has to be measured at a distance.
    coarse_noise_level = float(np.median(np.abs(brightness[::4, 8:] - brightness[::4, :-8])))
    value_range = float(np.ptp(cv2.blur(opened, (9, 9))))
    limits = 8 * noise_level, 4 * coarse_noise_level, 0.015 * float(brightness.max())
    return value_range <= max(limits)


def is_dark(color: ImageArray, thumbnail: ImageArray) -> bool:
    """Return whether `color` is much darker than the brightest pixel."""
    return bool(color.max() <= 0.2 * thumbnail.max())


def list_background_colors(thumbnail: ImageArray) -> list[ImageArray]:
    """Return the distinct colors of the dark or uniform corners, the most likely one first."""
    size, tolerance = max(2, min(thumbnail.shape[:2]) // 40), 0.01 * thumbnail.max()
    ends = np.s_[1 : 1 + size], np.s_[-1 - size : -1]
    corners = np.array([thumbnail[y, x].reshape(-1, 3) for y in ends for x in ends])
    medians = np.median(corners, axis=1)
    # A corner may hold text or the retina itself, so prefer the one that two others resemble.
    disagreement = [np.sort(np.abs(medians - color).max(1))[:3].sum() for color in medians]
    colors: list[ImageArray] = []
    for index in np.argsort(disagreement, kind="stable"):
        color = medians[index]
        is_uniform = (np.abs(corners[index] - color).max(1) <= tolerance).mean() > 0.55
        is_new = all(np.abs(color - other).max() > 3 * tolerance for other in colors)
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
    foreground = foreground[foreground > 0.02 * max_value]
    contrast = float(np.quantile(foreground, 0.9)) if foreground.size else max_value
    contours = []
    for threshold in _THRESHOLDS:
        mask = (distance > threshold * contrast).view(np.uint8)
        opened = cv2.morphologyEx(mask, cv2.MORPH_OPEN, OPENING_KERNEL)
        regions, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        largest = max(regions, key=cv2.contourArea, default=None)
        if largest is not None and cv2.contourArea(largest) > _MIN_CONTOUR_AREA:
            contours.append(largest[:, 0])
    return contours


def is_fov_boundary(distance: ImageArray, hull: ImageArray) -> bool:
    """Return whether `hull` is a step from a flat background, and not shading within a crop."""
    inside = np.zeros(distance.shape, np.uint8)
    cv2.fillConvexPoly(inside, hull, [1])
    outside, edge = distance[inside == 0], distance[inside > cv2.erode(inside, OPENING_KERNEL)]
    if outside.size < 0.002 * distance.size or not edge.size:
        return False
    min_step = max(5 * np.median(outside), 0.4 * np.median(distance[inside > 0]))
    return bool(np.median(edge) > min_step)
