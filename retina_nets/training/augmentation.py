"""Simulation of other cameras and of diseased eyes, on an entire photo at working size."""

import dataclasses
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.geometry import FovCrop
from retina_nets.training.recipe import Augmentation

type Transform = Callable[[ImageArray, Generator], ImageArray]


def augment_image(
    crop: FovCrop, vessels: ImageArray, settings: Augmentation, rng: Generator
) -> FovCrop:
    """Return a randomly altered crop. `vessels` is the vessel target, from 0 to 255."""
    lesion_transforms: tuple[Transform, ...] = (
        _add_dark_spots,
        _add_bright_spots,
        _add_reflections,
        _add_choroidal_bands,
        partial(_add_central_reflex, vessels),
    )
    transforms = [transform for transform in lesion_transforms if rng.random() < settings.lesions]
    if settings.artifacts:  # Otherwise, skip the draws to preserve the RNG sequence.
        artifact_transforms: tuple[Transform, ...] = (
            partial(_add_wide_reflex, vessels),
            partial(_add_rim_ring, crop.fov_mask),
            partial(_apply_defocus, crop.diameter),
        )
        transforms += [t for t in artifact_transforms if rng.random() < settings.artifacts]
    transforms += [transform for transform in _CAMERA_TRANSFORMS if rng.random() < settings.camera]
    if not transforms:
        return crop
    pixels = crop.pixels * np.float32(1 / max(crop.pixels.max(), 1e-6))
    for transform in transforms:
        pixels = transform(pixels, rng).clip(0, 1)
    return dataclasses.replace(crop, pixels=pixels)


def _generate_smooth_noise(pixels: ImageArray, rng: Generator, size: float) -> ImageArray:
    """Return noise of about unit variance, with a correlation length of `size` pixels."""
    height, width = pixels.shape[:2]
    coarse = rng.standard_normal((int(height / size) + 2, int(width / size) + 2), np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def _generate_spots(pixels: ImageArray, rng: Generator, size: float) -> ImageArray:
    """Return clusters of irregular spots, from 0 to 1."""
    field = _generate_smooth_noise(pixels, rng, size) + 0.4 * _generate_smooth_noise(
        pixels, rng, size / 2.5
    )
    field += 0.7 * _generate_smooth_noise(pixels, rng, 120)
    return ((field - rng.uniform(2.2, 2.8)) * rng.uniform(1, 3)).clip(0, 1)


def _apply_tint(
    pixels: ImageArray, amount: ImageArray, color: tuple[float, float, float]
) -> ImageArray:
    return cv2.multiply(
        pixels, cv2.merge([1 + amount * channel_weight for channel_weight in color])
    )


def _add_dark_spots(pixels: ImageArray, rng: Generator) -> ImageArray:
    spots = _generate_spots(pixels, rng, rng.uniform(7, 28)) * rng.uniform(0.15, 0.5)
    return _apply_tint(pixels, spots, (-rng.uniform(0.2, 0.6), -1, -0.7))


def _add_bright_spots(pixels: ImageArray, rng: Generator) -> ImageArray:
    spots = _generate_spots(pixels, rng, rng.uniform(4, 16)) * rng.uniform(0.2, 0.8)
    return _apply_tint(pixels, spots, (0.4, 1, 0.6))


def _add_reflections(pixels: ImageArray, rng: Generator) -> ImageArray:
    reflection = (_generate_smooth_noise(pixels, rng, rng.uniform(8, 30)) - 0.5).clip(0)
    reflection *= _generate_smooth_noise(pixels, rng, 150).clip(0) * rng.uniform(0.05, 0.2)
    return _apply_tint(pixels, reflection, (0.5, 1, 1.5))


def _add_choroidal_bands(pixels: ImageArray, rng: Generator) -> ImageArray:
    """Add the wide choroidal vessels that are visible through a lightly pigmented retina."""
    bands = (1 - np.abs(_generate_smooth_noise(pixels, rng, rng.uniform(14, 40))) * 1.3).clip(0)
    bands *= (_generate_smooth_noise(pixels, rng, 200) + 0.7).clip(0) * rng.uniform(0.02, 0.08)
    return _apply_tint(pixels, bands, (rng.uniform(0.3, 2), rng.uniform(0.3, 1), 0.3))


def _add_central_reflex(vessels: ImageArray, pixels: ImageArray, rng: Generator) -> ImageArray:
    """Add the bright line along the wide vessels of a young eye."""
    smoothed = cv2.GaussianBlur(vessels.astype(np.float32), (0, 0), 2)
    ridge = (cv2.dilate(smoothed, np.ones((3, 3))) - smoothed) * (-1 / rng.uniform(12, 25)) + 1
    line = (
        ridge.clip(0)
        * (smoothed / 50 - 2.8).clip(0, 1)
        * (_generate_smooth_noise(pixels, rng, 80) + 1).clip(0)
    )
    green = pixels[..., 1]
    contrast = 1 - green / (cv2.GaussianBlur(green, (0, 0), 5) + 1e-3)
    return _apply_tint(pixels, line * contrast.clip(0, 0.5) * rng.uniform(0.4, 1.3), (0.5, 1, 1))


def _add_wide_reflex(vessels: ImageArray, pixels: ImageArray, rng: Generator) -> ImageArray:
    """Brighten up to half of a wide vessel's width, so that it resembles two thin vessels."""
    depth = cv2.distanceTransform((vessels > 127).view(np.uint8), cv2.DIST_L2, 3)
    depth = cv2.GaussianBlur(depth, (0, 0), 0.8)
    radius = cv2.blur(cv2.dilate(depth, np.ones((5, 5))), (3, 3)) + 1e-3
    band = (1 - (1 - depth / radius) / rng.uniform(0.2, 0.55)).clip(0, 1)
    band *= (radius - rng.uniform(1.3, 2.5)).clip(0, 1)
    band *= (0.8 + 0.5 * _generate_smooth_noise(pixels, rng, 80)).clip(0, 1.2)
    green = cv2.blur(pixels[..., 1], (3, 3)) + 1e-3
    background = cv2.blur(cv2.morphologyEx(green, cv2.MORPH_CLOSE, np.ones((19, 19))), (9, 9))
    contrast = (background / green - 1).clip(0, 0.6)
    return _apply_tint(pixels, band * contrast * rng.uniform(0.4, 1.1), (0.5, 1, 0.7))


def _add_rim_ring(fov_mask: Mask, pixels: ImageArray, rng: Generator) -> ImageArray:
    """Add bright and dark arcs inside the rim, whose inner edge resembles a vessel."""
    depth = cv2.distanceTransform(np.pad(fov_mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    ring = ((rng.uniform(4, 16) - depth) / rng.uniform(1, 5)).clip(0, 1)
    ring *= _generate_smooth_noise(pixels, rng, 300) * rng.uniform(0.05, 0.25)
    return _apply_tint(pixels, ring, (0.7, 1, 1))


def _apply_defocus(diameter: float, pixels: ImageArray, rng: Generator) -> ImageArray:
    """Blur in proportion to `diameter`, and restore the sensor noise that the blur removes."""
    blurred = cv2.GaussianBlur(pixels, (0, 0), diameter * rng.uniform(0.0006, 0.0023))
    noise = cv2.GaussianBlur(rng.standard_normal(pixels.shape, np.float32), (0, 0), 0.9)
    return np.asarray(blurred + noise * (pixels[..., 1].mean() * rng.uniform(0, 0.04)))


def _apply_gamma(pixels: ImageArray, rng: Generator) -> ImageArray:
    powers = np.array([2.2, 1.5, 2]) ** rng.uniform(-1, 1, 3)
    return cv2.merge([cv2.pow(c, p) for c, p in zip(cv2.split(pixels), powers, strict=True)])


def _add_haze(pixels: ImageArray, rng: Generator) -> ImageArray:
    """Apply uneven illumination, and additive haze that reduces contrast."""
    illumination = np.exp(0.3 * _generate_smooth_noise(pixels, rng, 300)) * 0.7
    haze = (_generate_smooth_noise(pixels, rng, 250) + 0.5).clip(0) * rng.uniform(0, 0.2)
    return np.asarray(cv2.merge([channel * illumination + haze for channel in cv2.split(pixels)]))


def _blur_or_sharpen(pixels: ImageArray, rng: Generator) -> ImageArray:
    blurred = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.5, 1.4))
    return blurred if rng.random() < 0.7 else cv2.addWeighted(pixels, 2, blurred, -1, 0)


def _add_noise(pixels: ImageArray, rng: Generator) -> ImageArray:
    noise = rng.random(pixels.shape, np.float32) - 0.5
    if rng.random() < 0.5:  # Demosaicing and resampling correlate the noise.
        noise = 2.5 * cv2.GaussianBlur(noise, (0, 0), rng.uniform(0.6, 1))
    return np.asarray(pixels + noise * rng.uniform(0.005, 0.05))


def compress_as_jpeg(pixels: ImageArray, rng: Generator) -> ImageArray:
    """Return `pixels`, from 0 to 1, after JPEG compression at a random quality."""
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 95))]
    encoded = cv2.imencode(".jpg", cv2.convertScaleAbs(pixels[..., ::-1], alpha=255), quality)[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB), np.float32) / 255


def _convert_to_gray(pixels: ImageArray, rng: Generator) -> ImageArray:
    gray = pixels[..., 1] if rng.random() < 0.7 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return cv2.merge([gray] * 3)


_CAMERA_TRANSFORMS = (
    _apply_gamma,
    _add_haze,
    _blur_or_sharpen,
    _add_noise,
    compress_as_jpeg,
    _convert_to_gray,
)
