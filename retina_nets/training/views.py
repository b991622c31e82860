"""Pairs of views of one patch, and the loss that makes a network's outputs on them equal.

The second view is mirrored, rotated and shifted by whole pixels, so that the two outputs align
without interpolation. Its photo is also blurred and compressed.
"""

import dataclasses

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from retina_nets.data.arrays import ImageArray
from retina_nets.data.geometry import FovCrop
from retina_nets.training.augmentation import compress_as_jpeg

_MAX_SHIFT = 4  # In pixels. It moves the patch relative to the pooling grid.
_BLUR_PROBABILITY, _COMPRESSION_PROBABILITY = 0.75, 0.25
_SIGMA_RANGE = 1 / 1800, 1 / 480  # Relative to the diameter of the field of view


def degrade_photo(crop: FovCrop, rng: Generator) -> FovCrop:
    """Return `crop` with a random slight blur and JPEG compression."""
    pixels: ImageArray = crop.pixels * np.float32(1 / max(crop.pixels.max(), 1e-6))
    if rng.random() < _BLUR_PROBABILITY:
        pixels = cv2.GaussianBlur(pixels, (0, 0), crop.diameter * rng.uniform(*_SIGMA_RANGE))
    if rng.random() < _COMPRESSION_PROBABILITY:
        # A photo is usually compressed at a larger size than the working size.
        height, width = pixels.shape[:2]
        scale = rng.uniform(1, 2)
        pixels = compress_as_jpeg(cv2.resize(pixels, None, fx=scale, fy=scale), rng)
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    return dataclasses.replace(crop, pixels=pixels)


def sample_view_matrix(size: int, rng: Generator) -> ImageArray:
    """Return a 3x3 integer map from (x, y, 1) in the second view to the same point in the first."""
    matrix = np.eye(3)
    matrix[:2, :2] = rng.permutation(np.eye(2)) * rng.choice([-1, 1], 2)
    center = np.full(2, (size - 1) / 2)
    matrix[:2, 2] = center - matrix[:2, :2] @ center + rng.integers(-_MAX_SHIFT, _MAX_SHIFT + 1, 2)
    return matrix


def compute_correspondence(matrix: ImageArray, size: int) -> ImageArray:
    """Return, for each pixel of the second view, its flat index in the first view, or -1."""
    y, x = np.indices((size, size)).reshape(2, -1)
    first_x, first_y = (matrix[:2] @ [x, y, np.ones_like(x)]).astype(np.int64)
    is_inside = (np.minimum(first_x, first_y) >= 0) & (np.maximum(first_x, first_y) < size)
    return np.where(is_inside, first_y * size + first_x, -1)


def compute_consistency_loss(logits: Tensor, correspondence: Tensor, parents: Tensor) -> Tensor:
    """Return each class's symmetric Kullback-Leibler divergence, `(p - q)(logit p - logit q) / 2`.

    Args:
        logits: (2B, classes, S, S): the first views, and then the second views.
        correspondence: (B, S·S), from `compute_correspondence`.
        parents: The index of each class's parent, or -1. A child has a loss on its parent only.
    """
    first, second = logits.float().flatten(2).chunk(2)
    first = first.gather(2, correspondence.clamp(min=0)[:, None].expand_as(second))
    divergence = (first.sigmoid() - second.sigmoid()) * (first - second) / 2
    weight = torch.where(parents[:, None] < 0, 1, first.detach()[:, parents].sigmoid())
    weight = weight * (correspondence >= 0)[:, None]
    return (divergence * weight).sum((0, 2)) / weight.sum((0, 2)).clamp(min=1)
