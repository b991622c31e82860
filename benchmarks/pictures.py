"""Draw the manual's pictures from the sample photo: `python -m benchmarks.pictures`."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import retina_nets
from benchmarks.storage import RESULTS_DIRECTORY, save_rows
from retina_nets.data.arrays import ImageArray
from retina_nets.data.reading import read_photo
from retina_nets.inference.visualization import draw_error_map
from retina_nets.measurement import analyze_prediction

_REPOSITORY_ROOT = Path(__file__).parents[1]
_STUDY_COLUMNS = (
    "eye",
    "temporal_vein_width",
    "temporal_avr",
    "temporal_artery_tortuosity",
    "temporal_density",
    "fractal_dimension",
)


def _concatenate_images(images: Iterable[ImageArray], size: int) -> ImageArray:
    return np.hstack(
        [cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA) for image in images]
    )


def _add_glare(photo: ImageArray) -> ImageArray:
    y, x = np.indices(photo.shape[:2])
    glare = 260 * np.exp(-((np.hypot(y - 450, x - 600) / 200) ** 2))
    return (photo + glare[..., None]).clip(0, 255).astype(np.uint8)


def _add_streaks(photo: ImageArray) -> ImageArray:
    streaks = np.zeros(photo.shape[:2], np.float32)
    for x, y, angle in ((480, 520, 150), (640, 300, 20), (700, 560, 170), (560, 640, 10)):
        cv2.ellipse(streaks, (x, y), (70, 7), angle, 0, 360, [1], cv2.FILLED)
    attenuation = 1 - cv2.GaussianBlur(streaks, (0, 0), 2)[..., None] * (0.12, 0.35, 0.25)
    return (photo * attenuation).astype(np.uint8)


def _draw_failures(model: retina_nets.SegmentationModel, photo: ImageArray) -> ImageArray:
    reference = retina_nets.predict(model, photo)
    degraded = [cv2.GaussianBlur(photo, (0, 0), 6), _add_glare(photo), _add_streaks(photo)]
    errors = [
        draw_error_map(retina_nets.predict(model, p).mask, reference.mask, reference.fov)
        for p in degraded
    ]
    return np.vstack(
        [_concatenate_images((p[200:760, 320:880] for p in row), 360) for row in (degraded, errors)]
    )


def main() -> None:
    """Write the pictures, and the sample photo's row of a study table."""
    general, anatomy = (retina_nets.create_model(f"dt_net.{tag}") for tag in ("general", "anatomy"))
    photo, directory = (
        read_photo(_REPOSITORY_ROOT / "examples" / "retina.jpg"),
        _REPOSITORY_ROOT / "docs" / "images",
    )
    result = retina_nets.predict(anatomy, photo)
    overlays = (
        retina_nets.overlay(photo, masks)
        for masks in (retina_nets.predict(general, photo).masks, result.masks)
    )
    Image.fromarray(_concatenate_images([photo, *overlays], 480)).save(
        directory / "result.jpg", quality=88
    )
    Image.fromarray(_draw_failures(general, photo)).save(directory / "failures.jpg", quality=88)
    features = analyze_prediction(result)
    measurements, image = features.measurements, retina_nets.overlay(photo, result.masks)
    for region in features.regions.values():
        outlines = [np.rint(outline).astype(np.int32) for outline in region.compute_outlines()]
        cv2.polylines(image, outlines, True, (255, 255, 255), 2, cv2.LINE_AA)
    Image.fromarray(_concatenate_images([image], 640)).save(directory / "measurement.jpg")
    row = {"gradable": result.quality.gradable} | {
        name: getattr(measurements, name) for name in _STUDY_COLUMNS
    }
    save_rows("study", {"retina.jpg": row}, RESULTS_DIRECTORY)


if __name__ == "__main__":
    main()
