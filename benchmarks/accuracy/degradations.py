"""Labelled photos, and copies of them with blur, haze, darkness or occlusion."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.accuracy.workspace import Workspace
from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.datasets import Split

ORIGINAL = "none"
MAX_COPY_WIDTH = 1024


class LabelledPhoto(NamedTuple):
    """A photo of a public set, and the degradation that was applied to it."""

    dataset: str
    name: str
    degradation: str
    photo: ImageArray
    label: Mask
    fov: Mask


def _blur_photo(
    pixels: ImageArray, fov: Mask, severity: float, _: np.random.Generator
) -> ImageArray:
    weights = np.dstack([fov.astype(np.float32)] * 3)
    sigma = (0.001 + 0.009 * severity) * pixels.shape[1]
    blurred, coverage = (cv2.GaussianBlur(x, (0, 0), sigma) for x in (pixels * weights, weights))
    return blurred / np.maximum(coverage, 1e-3)


def _add_haze(
    pixels: ImageArray, fov: Mask, severity: float, rng: np.random.Generator
) -> ImageArray:
    color = pixels[fov].mean(0)
    transmission = 0.5 * 0.15**severity * np.exp(0.7 * _sample_ramp(fov, rng))
    return pixels * transmission + (0.7 * color + 0.4 * color.max()) * (1 - transmission)


def _darken_photo(
    pixels: ImageArray, fov: Mask, severity: float, rng: np.random.Generator
) -> ImageArray:
    return pixels * (0.4 * 0.12**severity * np.exp(0.7 * _sample_ramp(fov, rng)))


def _occlude_photo(
    pixels: ImageArray, fov: Mask, severity: float, rng: np.random.Generator
) -> ImageArray:
    """Cover 10% to 60% of the field of view with a shadow, an eyelid or glare."""
    ramp, color = _sample_ramp(fov, rng), pixels[fov].mean(0)
    edge = np.quantile(ramp[fov], 0.9 - 0.5 * severity)
    opacity = np.clip((ramp - edge) / rng.uniform(0.1, 0.5) + 0.5, 0, 1)
    cover = (0.05 * color, color, np.float32([255, 245, 225]))[rng.integers(3)]
    return pixels * (1 - opacity) + cover * opacity


def _sample_ramp(fov: Mask, rng: np.random.Generator) -> ImageArray:
    """Return an (H, W, 1) gradient in a random direction, from about -1 to 1."""
    angle = rng.uniform(0, 2 * np.pi)
    y, x = (np.linspace(-1, 1, length, dtype=np.float32) for length in fov.shape)
    return (x * float(np.cos(angle)) + y[:, None] * float(np.sin(angle)))[..., None]


DEGRADATIONS: dict[str, Callable[[ImageArray, Mask, float, np.random.Generator], ImageArray]] = {
    "blur": _blur_photo,
    "haze": _add_haze,
    "darkness": _darken_photo,
    "occlusion": _occlude_photo,
}


def reduce_sample(sample: LabelledPhoto) -> LabelledPhoto:
    """Return `sample` with a width of at most `MAX_COPY_WIDTH`."""
    scale = min(1, MAX_COPY_WIDTH / sample.photo.shape[1])
    photo, label, fov = (
        cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for pixels in (sample.photo, sample.label * np.uint8(255), sample.fov * np.uint8(255))
    )
    return sample._replace(photo=photo, label=label > 127, fov=fov > 127)


def degrade_sample(sample: LabelledPhoto) -> Iterator[LabelledPhoto]:
    """Yield a reduced copy with each degradation and sensor noise. The name seeds the severity."""
    sample = reduce_sample(sample)
    rng = np.random.default_rng(zlib.crc32(sample.name.encode()))
    for degradation, degrade in DEGRADATIONS.items():
        pixels = degrade(sample.photo.astype(np.float32), sample.fov, rng.random(), rng)
        pixels += rng.uniform(0.3, 1.5) * rng.standard_normal(pixels.shape, np.float32)
        photo = (np.rint(pixels).clip(0, 255) * sample.fov[..., None]).astype(np.uint8)
        yield sample._replace(degradation=degradation, photo=photo)


def list_photos(
    workspace: Workspace, split: Split, counts: Mapping[str, int | None]
) -> Iterator[LabelledPhoto]:
    """Yield `counts[name]` evenly spaced photos of each set, or all for None."""
    for name, count in counts.items():
        dataset = workspace.open_dataset(name, split)
        for index in np.linspace(0, len(dataset) - 1, count or len(dataset)).round().astype(int):
            stem = dataset.files[index].photo.stem
            yield LabelledPhoto(name, stem, ORIGINAL, *dataset[int(index)])
