"""Sampling and reduction of boolean masks."""

__lazy_modules__ = ["cv2"]

import math

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask


def sample_mask(mask: Mask, points: ImageArray) -> Mask:
    """Return `mask` at (n, 2) `points`, as (x, y). It is false outside the image."""
    x, y = np.rint(points).astype(np.intp).T
    is_in_image = (x >= 0) & (x < mask.shape[1]) & (y >= 0) & (y < mask.shape[0])
    return np.asarray(is_in_image & mask[y * is_in_image, x * is_in_image])


def compute_equivalent_diameter(mask: Mask) -> float:
    """Return the diameter of the circle whose area is that of `mask`."""
    return math.sqrt(4 / math.pi * np.count_nonzero(mask))


def reduce_to_coverage(mask: Mask, scale: float) -> ImageArray:
    """Return the coverage, from 0 to 255, of each pixel of `mask` reduced by `scale`."""
    height, width = (max(1, round(length * scale)) for length in mask.shape)
    pixels: ImageArray = mask.view(np.uint8) * np.uint8(255)
    # Bilinear steps of at most 2 read every pixel, and are faster than one step of INTER_AREA.
    while pixels.shape != (height, width):
        size = max(width, (pixels.shape[1] + 1) // 2), max(height, (len(pixels) + 1) // 2)
        pixels = cv2.resize(pixels, size)
    return pixels


def reduce_mask(mask: Mask, scale: float) -> Mask:
    """Return `mask` reduced by `scale`. A third of a pixel suffices, which keeps thin vessels."""
    return reduce_to_coverage(mask, scale) > 85
