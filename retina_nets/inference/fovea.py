"""The input of `FoveaNetwork`, and the conversion of its output to a point."""

__lazy_modules__ = ["cv2"]

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import torch
from torch import nn

from retina_nets.data.arrays import ImageArray
from retina_nets.data.geometry import FovCrop, resize_image
from retina_nets.data.preprocessing import to_chw_tensor
from retina_nets.models.fovea import INPUT_SIZE

THUMBNAIL_SIZE = 2 * INPUT_SIZE
_WINDOW_RADIUS = 7  # In input pixels. It is about half of the disc's diameter.
_MIN_PROBABILITY = 0.5  # Of the window around the peak


@dataclass(frozen=True)
class Thumbnail:
    """A field of view in the center of a square of `THUMBNAIL_SIZE` pixels.

    Attributes:
        planes: Red, green, the vessel probability and the field of view, from 0 to 1.
        matrix: The 2x3 map from (x, y) in the thumbnail to (x, y) in the photo.
    """

    planes: ImageArray
    matrix: ImageArray

    @classmethod
    def from_crop(cls, crop: FovCrop, vessel: ImageArray) -> Self:
        """Reduce a crop and its (h, w) vessel probability."""
        size = np.array(crop.fov_mask.shape[::-1])
        # With even lengths the margins are equal, and a mirrored photo has a mirrored thumbnail.
        lengths = 2 * np.rint(size * INPUT_SIZE / max(crop.diameter, *size)).clip(1).astype(int)
        (left, top), shape = (THUMBNAIL_SIZE - lengths) // 2, tuple(lengths[::-1])
        colors = crop.pixels[..., :2] * np.float32(1 / max(crop.pixels.max(), 1e-6))
        planes = np.dstack([colors, vessel, crop.fov_mask]) * crop.fov_mask[..., None]
        planes = np.pad(resize_image(planes, shape).clip(0, 1), [(top, top), (left, left), (0, 0)])
        start, stop = np.array([(axis.start, axis.stop) for axis in crop.box[::-1]]).T
        scale = (stop - start) / lengths
        offset = start + (0.5 - np.array([left, top])) * scale - 0.5
        return cls(planes, np.column_stack([np.diag(scale), offset]))


def compute_fovea_input(planes: ImageArray) -> ImageArray:
    """Halve a thumbnail's planes, and replace each color by its logarithm minus its local mean."""
    planes = resize_image(planes, (INPUT_SIZE, INPUT_SIZE))
    mask = (planes[..., 3:] > 0.99).astype(np.float32)
    colors = planes[..., :2] * mask
    pixel_count = max(1.0, float(mask.sum()))
    logs = np.log(colors + 0.05 * colors.sum() / pixel_count + 1e-6) * mask
    blurred = cv2.GaussianBlur(np.dstack([logs, mask]), (0, 0), INPUT_SIZE / 10)
    contrast = (logs - blurred[..., :2] / (blurred[..., 2:] + 1e-6)) * mask
    contrast /= 1.5 * np.abs(contrast).sum((0, 1)) / pixel_count + 0.02
    return np.dstack([contrast.clip(-6, 6), 5 * planes[..., 2:3] * mask, mask])


@torch.inference_mode()
def locate_fovea(network: nn.Module, thumbnail: Thumbnail) -> tuple[float, float] | None:
    """Return the fovea's (x, y) in the photo, or None if it is outside or uncertain."""
    image = compute_fovea_input(thumbnail.planes)
    batch = to_chw_tensor(np.stack([image, image[:, ::-1]])).to(next(network.parameters()))
    plain, mirrored = network(batch)[:, 0, :-1].exp().view(2, *image.shape[:2]).numpy(force=True)
    probability = (plain + mirrored[:, ::-1]) / 2 * image[..., 3]
    points = np.indices(probability.shape)[::-1]
    peak = points.reshape(2, -1)[:, cv2.GaussianBlur(probability, (0, 0), 2).argmax()]
    weights = probability * (np.hypot(*(points - peak[:, None, None])) <= _WINDOW_RADIUS)
    if not weights.sum() > _MIN_PROBABILITY:
        return None
    center = (points * weights).sum((1, 2)) / weights.sum()
    x, y = thumbnail.matrix @ [*(2 * center + 0.5), 1]
    # Further digits depend on the thread count, and would make a table unrepeatable.
    return round(float(x), 1), round(float(y), 1)
