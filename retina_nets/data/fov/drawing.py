"""Rasterization of a rim that was found on a thumbnail, at the size of the image."""

__lazy_modules__ = ["cv2"]

import math

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray
from retina_nets.data.fov.ellipse import Ellipse, list_side_normals

_SUBPIXEL_BITS = 4
_MAX_CIRCLE_AXIS_RATIO = 1.001
_POLYGON_VERTEX_COUNT = 720
_MAX_TAB_RELATIVE_RADIUS = 1.09

# Lengths are in thumbnail pixels. A long cut spans most of the ellipse's chord.
_LONG_CUT_DEPTH = 3
_MIN_CHORD_FRACTION = 0.6
_MIN_LONG_CUT_LENGTH = 30
# A short cut lies well inside the ellipse, and has a sharp step.
_SHORT_CUT_DEPTH = 1.5
_MIN_SHORT_CUT_LENGTH = 12
_MIN_CUT_INSET = 4
_STEP_HALF_WIDTH = 2
_MIN_STEP_RATIO = 8


def draw_fov(
    shape: tuple[int, ...], distance: ImageArray, ellipse: Ellipse, contour: ImageArray, step: int
) -> ImageArray:
    """Return the uint8 mask of `ellipse`, with the tabs and straight cuts that `contour` shows.

    Args:
        shape: The (height, width) of the image.
        distance: The thumbnail's distance from the background color.
        ellipse: The rim, in thumbnail pixels.
        contour: The (x, y) outline of the retina, in thumbnail pixels.
        step: Image pixels per thumbnail pixel.
    """
    mask, unit = np.zeros(shape, np.uint8), 2**_SUBPIXEL_BITS
    if ellipse.axis_ratio < _MAX_CIRCLE_AXIS_RATIO:
        center = np.rint((ellipse.center * step + step // 2) * unit).astype(int).tolist()
        radius = round((ellipse.radius + 0.5) * step * unit)
        cv2.circle(mask, center, radius, [1], cv2.FILLED, shift=_SUBPIXEL_BITS)
    else:
        vertices = ellipse.sample_rim(_POLYGON_VERTEX_COUNT, margin=0.5)
        polygon = np.rint((vertices * step + step // 2) * unit)
        cv2.fillConvexPoly(mask, polygon.astype(np.int32), [1], shift=_SUBPIXEL_BITS)
    # The tab that marks the top of the frame also shows retina.
    is_near_rim = ellipse.compute_relative_radii(contour) < _MAX_TAB_RELATIVE_RADIUS
    cv2.fillPoly(mask, [contour[is_near_rim] * step + step // 2], [1])
    for normal in list_side_normals(contour):
        if _is_straight_cut(distance, ellipse, contour, normal):
            _clear_half_plane(mask, (contour @ normal).max(), normal, step)
    return mask


def _is_straight_cut(
    distance: ImageArray, ellipse: Ellipse, contour: ImageArray, normal: ImageArray
) -> bool:
    """Return whether the side of `contour` along `normal` is a cut, and not a shadow."""
    positions, support = contour @ normal, np.linalg.norm(ellipse.axes @ normal)
    offset = positions.max() - ellipse.center @ normal
    chord = 2 * ellipse.radius**2 / support * math.sqrt(max(0, 1 - (offset / support) ** 2))
    side = contour[positions >= positions.max() - _LONG_CUT_DEPTH]
    if len(side) / np.abs(normal).max() > _MIN_CHORD_FRACTION * chord > _MIN_LONG_CUT_LENGTH:
        return True
    # A side that other cuts have shortened is recognized by its sharp step.
    side = contour[positions >= positions.max() - _SHORT_CUT_DEPTH]
    if offset >= support - _MIN_CUT_INSET or len(side) <= _MIN_SHORT_CUT_LENGTH:
        return False
    points = np.rint([side - _STEP_HALF_WIDTH * normal, side + _STEP_HALF_WIDTH * normal]).astype(
        int
    )
    points = points.clip(0, np.array(distance.shape[::-1]) - 1)
    inner, outer = np.median(distance[points[..., 1], points[..., 0]], axis=1)
    return bool(inner > _MIN_STEP_RATIO * outer + distance.max() / _MIN_STEP_RATIO)


def _clear_half_plane(mask: ImageArray, position: float, normal: ImageArray, step: int) -> None:
    origin = (position * step + (step + 1) / 2) * normal + (step - 1) / 2
    tangent = np.array([-normal[1], normal[0]])
    corners = np.array([tangent, -tangent, normal - tangent, normal + tangent])
    cv2.fillConvexPoly(mask, np.rint(origin + 2 * sum(mask.shape) * corners).astype(np.int32), [0])
