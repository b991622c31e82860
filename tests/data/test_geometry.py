"""Cropping and resizing, against exact block means and known positions."""

import numpy as np
import pytest

from retina_nets.data.geometry import crop_to_fov
from retina_nets.errors import ImageError

IMAGE = np.random.default_rng(0).integers(200, size=(100, 140, 3), dtype=np.uint8)
FOV = np.zeros((100, 140), bool)
FOV[10:90, 30:130] = True
FOV[10:22, 30:42] = False


def test_reduction_is_a_block_mean_with_16_bits():
    crop = crop_to_fov(IMAGE, FOV, diameter=100, working_diameter=25)
    expected = IMAGE[10:90, 30:130].reshape(20, 4, 25, 4, 3).mean((1, 3)) * 257
    assert np.abs(crop.pixels - expected).max() <= 1
    assert np.array_equal(crop.fov_mask, FOV[10:90:4, 30:130:4])
    assert (crop.diameter, crop.scale_to_original) == (25, 4)


def test_nearly_equal_diameter_is_not_resampled():
    crop = crop_to_fov(IMAGE, FOV, diameter=100, working_diameter=103)
    assert np.array_equal(crop.pixels, IMAGE[10:90, 30:130])
    assert crop.diameter == 100


def test_mask_returns_to_its_position_inside_the_fov():
    crop, mask = crop_to_fov(IMAGE, FOV, 100, 50), np.zeros_like(FOV)
    mask[:, 36:60] = True
    restored = crop.resize_to_original(crop.resize_mask(mask) / np.float32(255))
    assert np.array_equal(restored > 0.5, mask & FOV)
    assert (restored.min(), restored.max()) == (0, 1)


def test_only_wide_white_regions_are_saturated():
    image, expected = IMAGE.copy(), np.zeros_like(FOV)
    expected[40:50, 60:70] = True
    image[expected] = image[70:72] = 255
    crop = crop_to_fov(image, FOV, 100, 100)
    assert np.array_equal(crop.find_saturated_pixels(), expected[crop.box])


def test_excessive_enlargement_raises():
    with pytest.raises(ImageError, match="would enlarge"):
        crop_to_fov(IMAGE, FOV, diameter=5, working_diameter=540)
