"""The HTML report of a study, and its thumbnails."""

__lazy_modules__ = ["cv2", "jinja2"]

import base64
from collections.abc import Sequence
from pathlib import Path

import cv2
import jinja2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.classes import OPTIC_DISC
from retina_nets.data.geometry import resize_image
from retina_nets.inference.batch.records import Row
from retina_nets.inference.predict import Prediction
from retina_nets.inference.visualization import overlay
from retina_nets.measurement.records import Measurements

THUMBNAIL_SUFFIX = "_thumbnail.jpg"
MAX_EMBEDDED_THUMBNAILS = 1000  # Per section of the report
_PHOTOS_PER_PAGE = 100
_TEMPLATE_PATH = Path(__file__).with_name("report.html.jinja")


def render_thumbnail(
    photo: ImageArray, prediction: Prediction, measurements: Measurements, size: int = 320
) -> bytes:
    """Return a JPEG of the field of view, with the vessels, the disc and the measuring zone."""
    left, top, width, height = cv2.boundingRect(prediction.fov.view(np.uint8))
    box, scale = (
        np.s_[top : top + height, left : left + width],
        size / max(width, height),
    )
    shape = max(1, round(height * scale)), max(1, round(width * scale))

    def reduce_mask(mask: Mask) -> Mask:
        return resize_image(mask[box].view(np.uint8) * np.uint8(255), shape) > 80

    masks = {n: reduce_mask(m) for n, m in prediction.masks.items() if prediction.quality.gradable}
    disc = masks.pop(OPTIC_DISC, None)
    image = overlay(resize_image(photo[box], shape), masks, reduce_mask(prediction.fov))
    if disc is not None:
        contours, _ = cv2.findContours(
            disc.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
        )
        cv2.polylines(image, contours, True, (0, 255, 0), 1, cv2.LINE_AA)
    if measurements.disc_center and measurements.disc_diameter:
        center = np.rint((np.array(measurements.disc_center) - (left, top)) * scale).astype(int)
        for radius in np.array([1, 1.5]) * measurements.disc_diameter * scale:
            cv2.circle(image, center.tolist(), round(radius), (255, 255, 255), 1, cv2.LINE_AA)
    return cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes()


def render_report(rows: Sequence[Row], directory: Path) -> str:
    """Return one self-contained page: failed, excluded and measured photos, the worst first."""
    ordered = sorted(rows, key=lambda row: row["estimated_f1"] or 0)
    sections = {
        "Failed": [row for row in ordered if row["error"]],
        "Excluded": [row for row in ordered if row["gradable"] is False],
        "Measured": [row for row in ordered if row["gradable"]],
    }
    thumbnails = {
        row["thumbnail"]: base64.b64encode(path.read_bytes()).decode()
        for section in sections.values()
        for row in section[:MAX_EMBEDDED_THUMBNAILS]
        if row["thumbnail"] and (path := directory / row["thumbnail"]).is_file()
    }
    template = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True
    ).from_string(_TEMPLATE_PATH.read_text("utf-8"))
    return template.render(
        sections=sections,
        page_size=_PHOTOS_PER_PAGE,
        thumbnails=thumbnails,
        provenances=sorted(
            {(row["model"], row["weights"], row["version"], row["settings"]) for row in rows}
        ),
    )
