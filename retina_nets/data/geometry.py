"""Cropping of an image to its field of view at working size, and the inverse."""

__lazy_modules__ = ["cv2"]

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.errors import ImageError

MAX_DIAMETER = 4096
_SCALE_TOLERANCE = 0.04  # Within this, the blur of resampling costs more than the scale error.


@dataclass(frozen=True)
class FovCrop:
    """The bounding box of an image's field of view, at working size.

    Attributes:
        pixels: (h, w, 3) RGB.
        fov_mask: The (h, w) field of view.
        diameter: The diameter of the field of view at working size.
        box: The rows and columns of the crop in the original image.
        fov: The (H, W) field of view in the original image.
    """

    pixels: ImageArray
    fov_mask: Mask
    diameter: float
    box: tuple[slice, slice]
    fov: Mask

    @classmethod
    def from_working_size(cls, pixels: ImageArray, fov_mask: Mask, diameter: float) -> Self:
        """Return a crop that has no reference to an original image."""
        return cls(
            pixels, fov_mask, diameter, np.s_[0 : len(pixels), 0 : pixels.shape[1]], fov_mask
        )

    @property
    def scale_to_original(self) -> float:
        """Pixels of the original image per working pixel."""
        return float((self.box[0].stop - self.box[0].start) / len(self.pixels))

    def resize_mask(self, mask: Mask) -> ImageArray:
        """Return the coverage of each working pixel by an (H, W) mask, from 0 to 255."""
        return resize_image(mask[self.box].astype(np.uint8) * 255, self.fov_mask.shape)

    def resize_to_original(self, probability: ImageArray) -> ImageArray:
        """Return an (h, w) probability at the original size, zero outside the field of view."""
        restored = np.zeros(self.fov.shape, np.float32)
        region = restored[self.box]
        np.clip(resize_image(probability, region.shape), 0, 1, out=region)
        region *= self.fov[self.box]
        return restored

    def restore(self, probability: ImageArray) -> ImageArray:
        """Return `resize_to_original` of a vessel probability that is zero in saturated glare."""
        return self.resize_to_original(np.where(self.find_saturated_pixels(), 0, probability))

    def find_saturated_pixels(self) -> Mask:
        """Return the white regions that are wider than a vessel's central reflex.

        Local contrast normalization makes their interior appear dark, like a vessel.
        """
        maximum = float(self.pixels.max())
        is_white = cv2.inRange(self.pixels, np.full(3, 0.98 * maximum), np.full(3, maximum))
        return np.asarray(cv2.morphologyEx(is_white, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)) > 0)


def crop_to_fov(image: ImageArray, fov: Mask, diameter: float, working_diameter: float) -> FovCrop:
    """Crop `image` to `fov`, and scale it by `working_diameter / diameter`."""
    left, top, width, height = cv2.boundingRect(fov.view(np.uint8))
    scale = working_diameter / diameter
    scale = 1 if abs(scale - 1) < _SCALE_TOLERANCE else scale
    shape = max(1, round(height * scale)), max(1, round(width * scale))
    if shape[0] * shape[1] > (MAX_DIAMETER * (1 + _SCALE_TOLERANCE)) ** 2:
        raise ImageError(f"a diameter of {diameter:g} pixels would enlarge it to {shape}")
    box = np.s_[top : top + height, left : left + width]
    mask = cv2.resize(fov[box].view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    pixels = image[box]
    if pixels.dtype == np.uint8 and pixels.shape[:2] != shape:
        pixels = pixels * np.uint16(257)  # Rounding the result to 8 bits would alter faint vessels.
    return FovCrop(resize_image(pixels, shape), mask.view(np.bool_), diameter * scale, box, fov)


def resize_image(pixels: ImageArray, shape: tuple[int, ...]) -> ImageArray:
    """Resize to (height, width): by area when reducing, and bicubically when enlarging."""
    if pixels.shape[:2] == shape:
        return pixels
    method = cv2.INTER_AREA if shape[0] < pixels.shape[0] else cv2.INTER_CUBIC
    return cv2.resize(pixels, (shape[1], shape[0]), interpolation=method)
