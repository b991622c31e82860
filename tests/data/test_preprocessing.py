"""The generic domain, and a `fov` mask on an image that is no fundus photo."""

import numpy as np
import pytest

from retina_nets.data.preprocessing import Preprocessing, frame_photo, normalize
from retina_nets.errors import ImageError, RetinaNetsError

GENERIC = Preprocessing(domain="generic")


@pytest.fixture
def gravel():
    image = np.random.default_rng(0).normal(150, 25, (768, 1024)).clip(0, 255).astype(np.uint8)
    image[382:385, 300:700] = 20
    return image


def test_generic_image_is_neither_cropped_nor_resized(photo, gravel):
    for image in (np.array(photo), np.dstack([gravel] * 3), np.zeros((5, 900, 3), np.uint8)):
        crop = frame_photo(image, GENERIC)
        np.testing.assert_array_equal(crop.pixels, image)
        assert crop.fov.all()
        assert np.isfinite(normalize(crop, GENERIC)).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_generic_image_is_standardized_inside_its_mask(dtype):
    image = np.random.default_rng(0).integers(0, [200, 1, 50], (30, 40, 3)).astype(dtype)
    mask = np.tri(30, 40, 10, dtype=bool)
    centered = (image - image[mask].mean(0, np.float64)) * mask[..., None]
    expected = centered / centered[mask].std()
    crop = frame_photo(image, GENERIC, fov=mask)
    np.testing.assert_allclose(normalize(crop, GENERIC), expected, atol=1e-5)
    np.testing.assert_allclose(normalize(crop, GENERIC, 1)[..., 0], expected.mean(2), atol=1e-5)


def test_generic_defaults():
    assert (GENERIC.method, GENERIC.remove_glare) == ("standardize", False)
    assert Preprocessing("clahe", domain="generic").method == "clahe"


def test_invalid_generic_input_is_named(gravel):
    with pytest.raises(RetinaNetsError, match="domain 'genric'"):
        Preprocessing(domain="genric")
    with pytest.raises(RetinaNetsError, match="diameter=500"):
        frame_photo(gravel, GENERIC, diameter=500)
    with pytest.raises(ImageError, match=r"4097x4096 exceeds.*tiles"):
        frame_photo(np.zeros((4096, 4097), np.uint8), GENERIC)


def test_texture_with_a_fov_mask_is_not_blank_but_a_constant_image_is(gravel):
    mask = np.ones(gravel.shape, bool)
    assert frame_photo(gravel, Preprocessing(), fov=mask).fov.all()
    with pytest.raises(ImageError, match="blank"):
        frame_photo(np.full_like(gravel, 150), Preprocessing(), fov=mask)
