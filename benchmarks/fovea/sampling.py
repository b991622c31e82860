"""Random views of a thumbnail, as other cameras would frame and expose it."""

import cv2
import numpy as np
from numpy.random import Generator

from benchmarks.fovea.labels import Example
from retina_nets.data.arrays import ImageArray
from retina_nets.inference.fovea import THUMBNAIL_SIZE, compute_fovea_input
from retina_nets.models.fovea import INPUT_SIZE

_EXACT_SIGMA = 1.2  # In input pixels
_ESTIMATE_SIGMA = 0.25  # Relative to the distance between the disc and the fovea
_CENTER = (THUMBNAIL_SIZE - 1) / 2


def sample_view(example: Example, rng: Generator) -> tuple[ImageArray, ImageArray]:
    """Return an input of the network, and its (2, S·S + 1) target distributions."""
    points = cv2.transform(
        example.points[None], cv2.invertAffineTransform(example.thumbnail.matrix)
    )
    planes, matrix = _sample_framing(example.thumbnail.planes, points[0, 1], rng)
    image = compute_fovea_input(_vary_appearance(planes, rng))
    fovea, disc = (cv2.transform(points, matrix)[0] - 0.5) / 2
    sigma = _EXACT_SIGMA if example.is_exact else _ESTIMATE_SIGMA * np.hypot(*(fovea - disc))
    targets = (
        _create_target(fovea, sigma, image[..., 3]),
        _create_target(disc, _EXACT_SIGMA, image[..., 3]),
    )
    return image, np.array(targets, np.float32)


def _create_target(point: ImageArray, sigma: float, mask: ImageArray) -> ImageArray:
    x, y = np.exp(-(((np.arange(INPUT_SIZE) - point[:, None]) / sigma) ** 2) / 2)
    inside = np.outer(y, x) * mask / (2 * np.pi * sigma**2)
    return np.append(inside, max(0, 1 - inside.sum()))


def _sample_framing(
    planes: ImageArray, disc: ImageArray, rng: Generator
) -> tuple[ImageArray, ImageArray]:
    """Return a rotated and mirrored circle or rectangle of the planes, and the map into it."""
    angle = rng.uniform(0, 360) if rng.random() < 0.25 else rng.normal(0, 10)
    fraction, center = rng.uniform(0.95, 1.25), np.full(2, _CENTER)
    if (choice := rng.random()) < 0.2:  # Centered on the disc, often without the fovea
        fraction, center = rng.uniform(0.45, 0.95), disc + rng.normal(0, 0.1 * _CENTER, 2)
    elif choice < 0.68:  # A narrower field of view, anywhere in the photo
        fraction, direction = rng.uniform(0.5, 1), rng.uniform(0, 2 * np.pi)
        distance = _CENTER * (1.15 - fraction) * np.sqrt(rng.random())
        center += distance * np.array([np.cos(direction), 0.7 * np.sin(direction)])
    matrix = cv2.getRotationMatrix2D(center.tolist(), angle, 1 / fraction)
    matrix[:, 2] -= center
    matrix *= [[rng.choice([-1, 1])], [1 if rng.random() < 0.8 else -1]]
    matrix[:, 2] += _CENTER
    y, x = np.abs(np.indices(planes.shape[:2], np.float32) - _CENTER) / _CENTER
    mask = np.hypot(x, y) <= 1
    if rng.random() < 0.4:
        corner = rng.uniform(0.55, 1, 2)
        mask = (x <= corner[0]) & (y <= corner[1])
    return cv2.warpAffine(planes, matrix, planes.shape[:2]) * mask[..., None], matrix


def _vary_appearance(planes: ImageArray, rng: Generator) -> ImageArray:
    def generate_noise(cell_count: int) -> ImageArray:
        coarse = rng.standard_normal((cell_count,) * 2, np.float32)
        return cv2.resize(coarse, planes.shape[:2], interpolation=cv2.INTER_CUBIC)

    red, green, vessel, mask = cv2.split(planes)
    red, green = (np.power(color, 1.6 ** rng.uniform(-1, 1)) for color in (red, green))
    gain = np.exp(rng.uniform(0, 0.3) * generate_noise(int(rng.integers(3, 7))))
    if rng.random() < 0.5:  # Shadows, flares and lesions, which resemble a fovea or a disc
        spots = generate_noise(int(rng.integers(6, 20)))
        gain *= np.exp(rng.uniform(0, 0.8) * (spots - spots.clip(-1.4, 1.4)))
    if rng.random() < 0.3:  # Haze hides vessels.
        vessel *= (generate_noise(5) + 1.5).clip(0, 1)
    red = green if rng.random() < 0.15 else red
    return cv2.merge([red * gain, green * gain, vessel * rng.uniform(0.7, 1.3), mask])
