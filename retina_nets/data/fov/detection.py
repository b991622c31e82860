"""The steps of field-of-view detection.

The background has the color of a corner. The pixels that differ from it give a contour at each of
several thresholds. An ellipse through most of a contour restores dark parts, and excludes text and
flares. The ellipse on the sharpest edge is the rim.
"""

__lazy_modules__ = ["cv2"]

import math
from typing import NamedTuple

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.fov import background
from retina_nets.data.fov.drawing import draw_fov
from retina_nets.data.fov.ellipse import Rim, find_sharpest_rim
from retina_nets.errors import BlankImageError, ImageError

_THUMBNAIL_SIZE = 360
_MIN_SIDE_LENGTH = 16
_BLANK_MESSAGE = "the image is blank: it shows no retina"

# Lengths are in thumbnail pixels.
_BOX_MARGIN = 4
_MIN_OUTLINE_AREA_RATIO = 0.95  # Relative to the contour that the rim was fitted to
_MIN_RECTANGLE_FILL = 0.985
_MIN_RECTANGLE_SIDE = 20

_MAX_OUTSIDE_FRACTION = 0.15  # More of a contour may be outside a rim that it still follows:
_MAX_RIM_GAP = 3
_MIN_FOLLOWED_FRACTION = 0.5
_RIM_POINT_COUNT = 60

# A second field of view, relative to the first
_MIN_REMAINDER_FRACTION = 0.15
_MIN_RADIUS_RATIO = 0.5
_MIN_CENTER_DISTANCE = 0.5


class FieldOfView(NamedTuple):
    """A mask of the image's size, and the diameter of the entire circle if the rim is visible."""

    mask: Mask
    diameter: float | None


def find_fov(image: ImageArray) -> FieldOfView:
    """Return the field of view of an (H, W, 3) image. A crop without background is all retina.

    Raises:
        BlankImageError: The image is blank.
        ImageError: The image is too small, or shows several fields of view.
    """
    height, width = image.shape[:2]
    if min(height, width) < _MIN_SIDE_LENGTH:
        raise ImageError(f"{width}x{height} is too small: a side needs {_MIN_SIDE_LENGTH} pixels")
    step = math.ceil(max(height, width) / _THUMBNAIL_SIZE)
    step = min(step, min(height, width) // _MIN_SIDE_LENGTH)
    thumbnail = cv2.medianBlur(image[step // 2 :: step, step // 2 :: step].astype(np.float32), 3)
    if background.is_blank(thumbnail):
        raise BlankImageError(_BLANK_MESSAGE)
    for color in background.list_background_colors(thumbnail):
        if fov := _find_on_background(image, thumbnail, step, color):
            return fov
    return FieldOfView(np.ones((height, width), np.bool_), None)


def _find_on_background(
    image: ImageArray, thumbnail: ImageArray, step: int, color: ImageArray
) -> FieldOfView | None:
    """Return the field of view, or None if `color` is not that of a background."""
    max_value, is_dark = float(thumbnail.max()), background.is_dark(color, thumbnail)
    distance = background.compute_color_distance(thumbnail, color)
    contours = background.find_contours(distance, max_value)
    if not contours and is_dark:
        raise BlankImageError(_BLANK_MESSAGE)
    if not contours or not (
        is_dark or background.is_flat_outside(distance, contours[0], max_value)
    ):
        return None
    rim = _select_rim(distance, contours, max_value)
    if max(cv2.boundingRect(contours[0])[2:]) < max(distance.shape) / 2 and step > 1:
        return _find_in_box(image, contours[0], step, margin=_BOX_MARGIN * step)  # At a finer step
    if rim:
        # At a low threshold, the glow around a bright retina moves cuts and tabs outward.
        min_area = _MIN_OUTLINE_AREA_RATIO * cv2.contourArea(rim.contour)
        contour = [contour for contour in contours if cv2.contourArea(contour) > min_area][-1]
        mask = draw_fov(image.shape[:2], distance, rim.ellipse, contour, step)
        return FieldOfView(mask.view(np.bool_), 2 * (rim.ellipse.radius + 0.5) * step)
    hulls = (cv2.convexHull(contour) for contour in contours)
    hull = next((h for h in hulls if not is_dark or background.is_fov_boundary(distance, h)), None)
    if hull is None:
        return None
    width, height = cv2.boundingRect(hull)[2:]
    is_rectangle = cv2.contourArea(hull) > _MIN_RECTANGLE_FILL * (width - 1) * (height - 1)
    if is_rectangle and min(width, height) > _MIN_RECTANGLE_SIDE:
        # The background was a margin, which may hide another background.
        has_margin = (height, width) != distance.shape
        return _find_in_box(image, hull, step, margin=1 - step) if has_margin else None
    mask = np.zeros(image.shape[:2], np.uint8)
    cv2.fillConvexPoly(mask, hull * step + step // 2, [1])
    return FieldOfView(mask.view(np.bool_), float(max(width, height) * step))


def _find_in_box(image: ImageArray, contour: ImageArray, step: int, margin: int) -> FieldOfView:
    left, top, width, height = (length * step for length in cv2.boundingRect(contour))
    rows = slice(max(0, top - margin), top + height + margin)
    columns = slice(max(0, left - margin), left + width + margin)
    inner = find_fov(image[rows, columns])
    mask = np.zeros(image.shape[:2], np.bool_)
    mask[rows, columns] = inner.mask
    return FieldOfView(mask, inner.diameter)


def _select_rim(distance: ImageArray, contours: list[ImageArray], max_value: float) -> Rim | None:
    rim = find_sharpest_rim(distance, contours, _MAX_OUTSIDE_FRACTION)
    candidate = rim or find_sharpest_rim(distance, contours)
    if candidate is None:
        return None
    _check_single_rim(distance, candidate, max_value)
    if rim:
        return rim
    # A flare adds much to the contour, which then still follows most of the rim.
    points = candidate.ellipse.sample_rim(_RIM_POINT_COUNT).tolist()
    gaps = np.abs([cv2.pointPolygonTest(candidate.contour, point, True) for point in points])
    return candidate if (gaps < _MAX_RIM_GAP).mean() > _MIN_FOLLOWED_FRACTION else None


def _check_single_rim(distance: ImageArray, rim: Rim, max_value: float) -> None:
    """Raise if what remains outside `rim` has a rim of a similar size."""
    remainder = distance.copy()
    polygon = np.rint(rim.ellipse.sample_rim(_RIM_POINT_COUNT, _MAX_RIM_GAP)).astype(np.int32)
    cv2.fillConvexPoly(remainder, polygon, [0])
    if remainder.sum() < _MIN_REMAINDER_FRACTION * distance.sum():
        return
    other = find_sharpest_rim(distance, background.find_contours(remainder, max_value))
    if (
        other
        and other.ellipse.radius > _MIN_RADIUS_RATIO * rim.ellipse.radius
        and rim.ellipse.compute_relative_radii(other.ellipse.center[None])[0] > _MIN_CENTER_DISTANCE
    ):
        raise ImageError("it shows more than one field of view: crop it to one, or pass a fov mask")
