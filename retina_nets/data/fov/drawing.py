"""Rasterization of a rim that was found on a thumbnail, at the size of the image."""

__lazy_modules__ = ["cv2"]

import math

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray
from retina_nets.data.fov.ellipse import Ellipse, list_side_normals

_SUBPIXEL_BITS = 4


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
    if ellipse.axis_ratio < 1.001:
        center = np.rint((ellipse.center * step + step // 2) * unit).astype(int).tolist()
        radius = round((ellipse.radius + 0.5) * step * unit)
        cv2.circle(mask, center, radius, [1], cv2.FILLED, shift=_SUBPIXEL_BITS)
    else:
        polygon = np.rint((ellipse.sample_rim(720, 0.5) * step + step // 2) * unit)
        cv2.fillConvexPoly(mask, polygon.astype(np.int32), [1], shift=_SUBPIXEL_BITS)
    # The tab that marks the top of the frame also shows retina.
    is_near_rim = ellipse.compute_relative_radii(contour) < 1.09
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
    side = contour[positions >= positions.max() - 3]
    if len(side) / np.abs(normal).max() > 0.6 * chord > 30:
        return True
    # A side that other cuts have shortened is recognized by its sharp step.
    side = contour[positions >= positions.max() - 1.5]
    points = np.rint([side - 2 * normal, side + 2 * normal]).astype(int)
    points = points.clip(0, np.array(distance.shape[::-1]) - 1)
    inner, outer = np.median(distance[points[..., 1], points[..., 0]], axis=1)
    return bool(offset < support - 4 and len(side) > 12 and inner > 8 * outer + distance.max() / 8)


def _clear_half_plane(mask: ImageArray, position: float, normal: ImageArray, step: int) -> None:
    origin = (position * step + (step + 1) / 2) * normal + (step - 1) / 2
    tangent = np.array([-normal[1], normal[0]])
    corners = np.array([tangent, -tangent, normal - tangent, normal + tangent])
    cv2.fillConvexPoly(mask, np.rint(origin + 2 * sum(mask.shape) * corners).astype(np.int32), [0])
