"""The artifacts that are added to training photos."""

import cv2
import numpy as np
import pytest

from retina_nets.data.geometry import FovCrop
from retina_nets.training import Augmentation, augmentation

VESSELS = np.zeros((200, 200), np.uint8)
VESSELS[60:71], VESSELS[140] = 255, 255
PIXELS = np.dstack([np.where(VESSELS, 0.4, 0.6).astype(np.float32)] * 3)
FOV_MASK = cv2.circle(np.zeros_like(VESSELS), (100, 100), 95, 1, -1) > 0


@pytest.mark.parametrize("seed", range(5))
def test_wide_reflex_brightens_only_the_center_of_wide_vessels(seed):
    result = augmentation._add_wide_reflex(VESSELS, PIXELS, np.random.default_rng(seed))
    change = (result - PIXELS)[..., 1].mean(1)
    assert change.argmax() == 65
    assert change[65] > 0.02
    assert np.abs(np.delete(change, range(61, 70))).max() < 1e-3


@pytest.mark.parametrize("seed", range(5))
def test_rim_ring_changes_only_the_rim(seed):
    result = augmentation._add_rim_ring(FOV_MASK, PIXELS, np.random.default_rng(seed))
    rows, columns = np.nonzero((result != PIXELS).any(2) & FOV_MASK)
    assert 78 < np.hypot(rows - 100, columns - 100).min() < 93


def test_defocus_follows_the_diameter():
    small, large = (
        augmentation._apply_defocus(diameter, PIXELS, np.random.default_rng(0))[..., 1].mean(1)
        for diameter in (540, 1080)
    )
    # The depth of a line under a Gaussian blur is inversely proportional to sigma.
    assert (0.6 - small[140]) / (0.6 - large[140]) == pytest.approx(2, rel=0.05)
    assert (0.6 - large[130:150]).sum() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("setting", ["camera", "lesions", "artifacts"])
def test_each_setting_changes_a_copy_of_the_photo(setting):
    pixels = PIXELS / PIXELS.max()
    crop, rng = FovCrop.from_working_size(pixels.copy(), FOV_MASK, 190), np.random.default_rng(0)
    result = augmentation.augment_image(crop, VESSELS, Augmentation(**{setting: 1}), rng)
    assert np.abs(result.pixels - pixels).max() > 0.05
    assert 0 <= result.pixels.min() < result.pixels.max() <= 1
    np.testing.assert_array_equal(crop.pixels, pixels)
    assert augmentation.augment_image(crop, VESSELS, Augmentation(), rng) is crop
