"""The error of the fovea on IDRiD's test photos, entire and in crops."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

import retina_nets
from benchmarks.fovea.labels import list_idrid_landmarks
from benchmarks.storage import Rows
from retina_nets.data.arrays import ImageArray
from retina_nets.data.reading import read_photo

_CROP_SIZE = 1.6  # Relative to the distance between the disc and the fovea


def _iterate_views(
    photo: ImageArray, fovea: ImageArray, disc: ImageArray, rng: Generator
) -> Iterator[tuple[str, ImageArray, ImageArray]]:
    """Yield the name, the pixels and the fovea's position of each view."""
    yield "entire", photo, fovea
    size = _CROP_SIZE * math.dist(fovea, disc)
    angle = rng.uniform(0, 2 * np.pi)
    centers = {
        "cropped off center": fovea + 0.3 * size * np.array([np.cos(angle), np.sin(angle)]),
        "cropped without the fovea": disc,
    }
    for name, center in centers.items():
        corners = np.rint([center - size / 2, center + size / 2]).astype(int).clip(0)
        (left, top), (right, bottom) = corners
        yield name, photo[top:bottom, left:right], fovea - corners[0]


def _summarize_errors(errors: Sequence[float]) -> dict[str, float]:
    """An error is infinite if no fovea was given."""
    row = {"photos": len(errors), "given": float(np.isfinite(errors).mean())}
    if row["given"] > 0.5:
        row["median error"] = float(np.median(errors))
        row["within 0.2"] = float(np.mean(np.less_equal(errors, 0.2)))
    return row


def score_fovea(model: retina_nets.SegmentationModel, data: Path, excluded: set[Path]) -> Rows:
    """Return each view's errors, relative to the distance between the disc and the fovea."""
    errors: dict[str, list[float]] = {}
    rng = np.random.default_rng(0)
    for path, (fovea, disc) in list_idrid_landmarks(data, "test").items():
        if path in excluded:
            continue
        for name, pixels, expected in _iterate_views(read_photo(path), fovea, disc, rng):
            actual = retina_nets.predict(model, pixels).fovea_center
            error = math.dist(actual, expected) / math.dist(fovea, disc) if actual else math.inf
            errors.setdefault(name, []).append(error)
    return {name: _summarize_errors(values) for name, values in errors.items()}
