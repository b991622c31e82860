"""The files from which the review page draws one photo."""

__lazy_modules__ = ["cv2"]

import json
from pathlib import Path

import cv2
import numpy as np

from retina_nets.batch.saved_files import get_class_suffixes
from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.inference.predict import Prediction
from retina_nets.inference.visualization import overlay
from retina_nets.measurement import Features
from retina_nets.utils.formatting import format_csv_line

PREVIEW_SUFFIX, GEOMETRY_SUFFIX = "_preview.jpg", "_geometry.js"
_PREVIEW_SIZE, _PREVIEW_QUALITY = 1200, 75
# A page on the file system cannot fetch JSON, but it can load a script.
_GEOMETRY_START, _GEOMETRY_END = b"showGeometry(", b");\n"


def encode_preview(photo: ImageArray, fov: Mask) -> bytes:
    """Return a JPEG of the field of view's bounding box. Any text around the field is black."""
    left, top, width, height = cv2.boundingRect(fov.view(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    scale = min(1, _PREVIEW_SIZE / max(width, height))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    pixels = photo[box]
    while pixels.shape[1] > 2 * size[0]:  # This is several times as fast as INTER_AREA.
        pixels = cv2.resize(pixels, ((pixels.shape[1] + 1) // 2, (pixels.shape[0] + 1) // 2))
    small_fov = cv2.resize(fov[box].view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    image = overlay(cv2.resize(pixels, size), {}, small_fov.view(np.bool_))
    options = [cv2.IMWRITE_JPEG_QUALITY, _PREVIEW_QUALITY]
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def encode_geometry(prediction: Prediction, features: Features) -> bytes:
    """Return a script with the photo's frame, its masks' suffixes, its regions and its vessels.

    Each vessel has its line of `vessels.csv`, and its centerline as an SVG path.
    """
    box = cv2.boundingRect(prediction.fov.view(np.uint8))
    tolerance = max(box[2:]) / _PREVIEW_SIZE
    geometry = {
        "size": prediction.fov.shape[::-1],
        "box": box,
        "masks": get_class_suffixes(list(prediction.masks)),
        "regions": {
            name: "".join(
                f"{_format_path(line, tolerance / 4)}Z" for line in region.compute_outlines()
            )
            for name, region in features.regions.items()
        },
        "vessels": [
            format_csv_line(vessel.to_row(prediction.microns_per_pixel).values())
            for vessel in features.vessels
        ],
        "centerlines": [_format_path(vessel.points, tolerance) for vessel in features.vessels],
    }
    return _GEOMETRY_START + json.dumps(geometry, separators=(",", ":")).encode() + _GEOMETRY_END


def read_vessel_csv(directory: Path, prefix: str) -> list[str]:
    """Return a photo's lines of `vessels.csv`, without the column `name`."""
    content = (directory / (prefix + GEOMETRY_SUFFIX)).read_bytes()
    return list(json.loads(content[len(_GEOMETRY_START) : -len(_GEOMETRY_END)])["vessels"])


def _format_path(points: ImageArray, tolerance: float) -> str:
    vertices = cv2.approxPolyDP(points.astype(np.float32), tolerance, closed=False)
    return "M" + " ".join(f"{value:.1f}" for value in vertices.ravel().tolist())
