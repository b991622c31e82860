"""The normalization methods, against their definitions."""

import cv2
import numpy as np
import pytest
from support.synthetic import make_fundus_sample
from torchvision.transforms.functional import normalize, to_tensor

from retina_nets.data import normalization
from retina_nets.data.geometry import FovCrop

RGB, VESSEL, FOV = make_fundus_sample(0)


def create_crop(pixels, fov=FOV):
    return FovCrop.from_working_size(pixels, fov, len(fov))


def test_log_contrast_ignores_exposure_and_background():
    expected = normalization.normalize_log_contrast(create_crop(RGB))
    changed = np.where(FOV[..., None], RGB * np.uint16(40), np.uint16(9000))
    actual = normalization.normalize_log_contrast(create_crop(changed))
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert not expected[~FOV].any()
    green = expected[..., 1]
    assert np.abs(green[green != 0]).mean() == pytest.approx(1 / 1.5, rel=0.01)
    assert green[VESSEL].mean() < -0.5


def test_clahe_is_followed_by_the_papers_gamma():
    gray = cv2.normalize(RGB[..., 1] * FOV, None, 0, 255, cv2.NORM_MINMAX)
    expected = (cv2.createCLAHE(2.0, (8, 8)).apply(gray) / 255) ** (1 / 1.2) * FOV
    actual = normalization.normalize_clahe(create_crop(np.dstack([gray] * 3)))
    np.testing.assert_allclose(actual[..., 0], expected, atol=1e-6)


def test_imagenet_matches_torchvision():
    rgb = cv2.normalize(RGB, None, 0, 255, cv2.NORM_MINMAX)
    expected = normalize(to_tensor(rgb), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    actual = normalization.normalize_imagenet(create_crop(rgb, np.ones_like(FOV)))
    np.testing.assert_allclose(actual, expected.permute(1, 2, 0), atol=1e-5)
