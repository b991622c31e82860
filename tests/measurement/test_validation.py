"""Invalid masks and arguments of `measure_masks`."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import expit

from retina_nets import RetinaNetsError, measure_masks

ROWS, COLUMNS = np.indices((200, 200))
LOGITS = np.maximum(8 - 2 * np.abs((ROWS - 60) * np.cos(0.3) - COLUMNS * np.sin(0.3)), -20)
MASK, FOV = LOGITS > 0, np.hypot(ROWS - 100, COLUMNS - 100) < 98


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"artery": LOGITS}, "artery is not a binary mask.*logits"),
        ({"vein": torch.tensor(LOGITS).sigmoid()}, "vein is not.*probabilities > 0.5"),
        ({"optic_disc": 0.01 * MASK}, "probabilities > 0.5"),
        ({"artery": np.uint8(90 * expit(LOGITS))}, "probabilities"),
        ({"artery": ~MASK}, "artery is inverted"),
        ({"vessel": np.uint8(255) * (FOV & ~MASK)}, "vessel is inverted"),
        ({"artery": MASK, "fov": ~FOV}, "fov is inverted"),
        ({"artery": MASK, "fov": FOV, "visible": ~FOV}, "visible is inverted"),
        ({"artery": MASK, "fov": FOV & ~FOV}, "fov is empty"),
        ({"fov": FOV}, "requires artery"),
        ({"artery": MASK, "fovea": (1, 2, 3)}, "fovea must be"),
        ({"artery": MASK, "fovea": (np.nan, 2)}, "fovea must be"),
        ({"artery": MASK, "laterality": "R"}, "laterality must be"),
        *(
            ({"artery": MASK, "microns_per_pixel": scale}, "must be positive")
            for scale in (0, -1, np.nan, np.inf, "5")
        ),
    ],
)
def test_invalid_input_names_its_cause(arguments, message):
    with pytest.raises(RetinaNetsError, match=message):
        measure_masks(**arguments)


def test_photo_is_not_a_mask(photo):
    with pytest.raises(RetinaNetsError, match="color photo"):
        measure_masks(artery=photo)
    with pytest.raises(RetinaNetsError, match="grayscale photo"):
        measure_masks(artery=photo.getchannel("G"))


def test_encodings_of_one_mask_agree(tmp_path):
    pixels = MASK * np.uint8(255)
    Image.fromarray(pixels).save(tmp_path / "mask.jpg", quality=75)
    red = np.dstack([pixels, 0 * pixels, 0 * pixels])
    for source in (tmp_path / "mask.jpg", cv2.blur(pixels, (3, 3)), red, torch.tensor(1.0 * MASK)):
        assert measure_masks(artery=source).artery_width == pytest.approx(8, rel=0.02)


def test_noise_is_not_traced():
    result = measure_masks(artery=np.random.default_rng(0).random((512, 512)) < 0.4)
    assert "is noise" in result.reasons["artery_width"]
