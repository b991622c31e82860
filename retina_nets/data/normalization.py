"""The normalization methods. Each maps a crop to (h, w, 3) float32, zero outside the FOV."""

__lazy_modules__ = ["cv2"]

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray
from retina_nets.data.geometry import FovCrop

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


def normalize_log_contrast(crop: FovCrop) -> ImageArray:
    """Return log-RGB minus its local mean, divided by the scale of the green channel."""
    # The rim fades to the background over a few pixels, and would resemble a vessel.
    mask: ImageArray = crop.fov_mask.view(np.uint8)
    if not mask.all():
        mask = cv2.erode(mask, np.ones((7, 7), np.uint8), borderValue=[0])
    weights = cv2.merge([mask] * 3)
    values = crop.pixels.astype(np.float32)
    brightness = sum(cv2.mean(crop.pixels, mask)) / 3
    np.maximum(values, 0, out=values)
    values += 0.1 * brightness or 1  # Bounds the noise of a dark channel, at any exposure.
    np.log(values, out=values)
    values *= weights
    sigma = crop.diameter / 40
    coverage = _blur_at_quarter_size(mask.astype(np.float32), sigma)[..., None]
    local_mean = _blur_at_quarter_size(values, sigma) / np.maximum(coverage, 1e-6)
    values -= cv2.resize(local_mean, mask.shape[::-1])
    values *= weights
    # Estimate the scale as 1.5 * mean(abs(green)), which is less sensitive to outliers than the
    # standard deviation.
    scale = 1.5 * float(np.abs(values[..., 1]).sum()) / max(1, cv2.countNonZero(mask))
    values *= 1 / max(scale, 1e-3)
    return np.clip(values, -10, 10, out=values)


def normalize_clahe(crop: FovCrop) -> ImageArray:
    """Apply the papers' steps: grayscale, min-max scaling, CLAHE and gamma."""
    gray = cv2.cvtColor(crop.pixels.astype(np.float32), cv2.COLOR_RGB2GRAY) * crop.fov_mask
    stretched = np.rint((gray - gray.min()) * (255 / (np.ptp(gray) or 1))).astype(np.uint8)
    equalized = cv2.createCLAHE(2.0, (8, 8)).apply(stretched)
    return np.dstack([np.asarray((equalized / 255) ** (1 / 1.2) * crop.fov_mask, np.float32)] * 3)


def normalize_imagenet(crop: FovCrop) -> ImageArray:
    """Scale the brightest value to 1, and standardize with the ImageNet statistics."""
    scaled = crop.pixels * np.float32(1 / (float(crop.pixels.max()) or 1))
    return np.asarray((scaled - _IMAGENET_MEAN) / _IMAGENET_STD * crop.fov_mask[..., None])


def standardize_channels(crop: FovCrop) -> ImageArray:
    """Subtract each channel's mean, and divide by the channels' pooled standard deviation."""
    values = crop.pixels.astype(np.float32)
    means, deviations = cv2.meanStdDev(values, mask=crop.fov_mask.view(np.uint8))
    values -= means.ravel()
    values *= crop.fov_mask[..., None] / np.float32(np.sqrt(np.square(deviations).mean()) or 1)
    return values


def _blur_at_quarter_size(pixels: ImageArray, sigma: float) -> ImageArray:
    for _ in range(2):
        pixels = cv2.resize(pixels, ((pixels.shape[1] + 1) // 2, (pixels.shape[0] + 1) // 2))
    return cv2.GaussianBlur(pixels, (0, 0), sigma / 4, borderType=cv2.BORDER_CONSTANT)
