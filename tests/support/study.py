"""Studies of drawn photos, whose colors give their masks without a network."""

import csv
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from retina_nets import Prediction, Quality
from retina_nets.data.reading import read_photo
from support.synthetic import save_image

SIZE, DISC_CENTER, FOVEA_CENTER = 240, (70, 120), (150.0, 122.0)
_COLORS = {"artery": (150, 60, 30), "vein": (90, 30, 30), "optic_disc": (250, 220, 150)}


def write_photo(path, seed):
    """Write a photo in which arteries and veins radiate from a disc."""
    rng, photo = np.random.default_rng(seed), np.zeros((SIZE, SIZE, 3), np.uint8)
    cv2.circle(photo, (SIZE // 2,) * 2, SIZE // 2 - 2, (200, 110, 50), -1)
    fov = photo.any(2, keepdims=True)
    for index, angle in enumerate(np.linspace(0, 2 * np.pi, 12, endpoint=False)):
        direction = np.exp(1j * (angle + rng.uniform(-0.05, 0.05))) * rng.uniform(80, 130)
        end = np.rint(np.add(DISC_CENTER, (direction.real, direction.imag))).astype(int).tolist()
        cv2.line(photo, DISC_CENTER, end, _COLORS["vein" if index % 2 else "artery"], 2)
    cv2.circle(photo, DISC_CENTER, 16, _COLORS["optic_disc"], -1)
    return save_image(Path(path), photo * fov)


def segment_by_color(_predictor, image, *_):
    """Replace `segment_image` for the photos of `write_photo`."""
    photo = read_photo(image)
    masks = {name: (photo == color).all(2) for name, color in _COLORS.items()}
    masks = {"vessel": masks["artery"] | masks["vein"]} | masks
    visible = photo.any(2)
    visible[:, -30:] = False
    return Prediction(masks, {}, photo.any(2), visible, Quality(True, None, 0.8), FOVEA_CENTER)


def read_table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_saved_mask(path):
    return np.asarray(Image.open(path)) > 0
