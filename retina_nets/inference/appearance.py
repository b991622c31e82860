"""Statistics of a photo that do not depend on a network: glare, shadow, exposure and texture."""

__lazy_modules__ = ["cv2"]

from dataclasses import dataclass

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.geometry import FovCrop, resize_image

_ANALYSIS_DIAMETER = 256  # The kernel sizes below are in pixels at this size.
_SHADOW_LEVEL = 0.2  # Of the 90th percentile of brightness. Below it, vessels are mostly missed.
_GLARE_LEVEL = 0.96  # Of the maximum, in the green channel


@dataclass(frozen=True)
class Appearance:
    """The statistics of one photo. Contrasts are differences of log brightness.

    Attributes:
        visible: The field of view without glare and shadow, at the photo's size.
        glare_fraction: The fraction of the field of view in glare.
        shadow_fraction: The fraction in shadow.
        exposure: The 90th percentile of brightness, relative to the range of an integer type.
        edge_contrast: The RMS gradient after thin lines and spots have been removed.
        texture_contrast: The mean absolute difference from the local mean.
        color_fractions: The fractions of the field of view that are clearly red, green and blue.
    """

    visible: Mask
    glare_fraction: float
    shadow_fraction: float
    exposure: float
    edge_contrast: float
    texture_contrast: float
    color_fractions: list[float]

    @property
    def hidden_fraction(self) -> float:
        """The fraction of the field of view in glare or shadow."""
        return min(1, self.glare_fraction + self.shadow_fraction)


def measure_appearance(crop: FovCrop, find_glare: bool = True) -> Appearance:
    """Measure a reduced copy of the field of view. Without `find_glare`, no pixel is glare."""
    scale = min(1, _ANALYSIS_DIAMETER / crop.diameter)
    shape = tuple(max(1, round(length * scale)) for length in crop.fov_mask.shape)
    pixels = resize_image(crop.pixels, shape).astype(np.float32).clip(min=0)
    fov = resize_image(crop.fov_mask * np.uint8(255), shape) > 0
    red, green, blue = cv2.split(pixels)
    brightness = red + green + blue
    brightest = np.maximum(np.maximum(red, green), blue)
    coverage = cv2.blur(fov.astype(np.float32), (9, 9))
    illumination = cv2.blur(brightest * fov, (9, 9)) / np.maximum(coverage, 1e-3)
    bright_level = float(np.percentile(illumination[fov], 90))
    shadow = fov & (illumination < _SHADOW_LEVEL * bright_level)
    is_clipped = (green >= _GLARE_LEVEL * brightest[fov].max()).view(np.uint8)
    glare = fov & (cv2.dilate(cv2.erode(is_clipped, np.ones((5, 5))), np.ones((11, 11))) > 0)
    glare &= find_glare
    hidden = glare | shadow
    interior = cv2.erode((fov & ~glare).view(np.uint8), np.ones((15, 15)), borderValue=[0]) > 0
    edge_contrast, texture_contrast = _measure_contrasts(
        brightness, interior if interior.any() else fov
    )
    median = brightness - brightest - np.minimum(np.minimum(red, green), blue)
    dominance_threshold = 1.2 * median + 0.05 * bright_level
    return Appearance(
        crop.fov & ~_restore_mask(crop, hidden) if hidden.any() else crop.fov,
        float(glare[fov].mean()),
        float(shadow[fov].mean()),
        bright_level / np.iinfo(crop.pixels.dtype).max if crop.pixels.dtype.kind == "u" else 1.0,
        edge_contrast,
        texture_contrast,
        [float((channel > dominance_threshold)[fov].mean()) for channel in (red, green, blue)],
    )


def _measure_contrasts(brightness: ImageArray, region: Mask) -> tuple[float, float]:
    logarithm = np.log(brightness + (0.1 * brightness[region].mean() or 1))
    smooth, square = logarithm, np.ones((7, 7), np.uint8)
    for operation in (cv2.MORPH_CLOSE, cv2.MORPH_OPEN):
        smooth = cv2.morphologyEx(smooth, operation, square)
    edges = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, square[:3, :3])[region]
    texture = (logarithm - cv2.GaussianBlur(logarithm, (0, 0), 2.5))[region]
    return float(np.sqrt(np.mean(edges**2))), float(np.abs(texture).mean())


def _restore_mask(crop: FovCrop, mask: Mask) -> Mask:
    restored = np.zeros_like(crop.fov)
    size = restored[crop.box].shape[::-1]
    restored[crop.box] = cv2.resize(
        mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT
    )
    return restored
