"""The fovea network of `dt_net.anatomy`, on the sample photo."""

import math

import cv2
import numpy as np
import pytest
import torch

import retina_nets


@pytest.fixture(scope="module")
def anatomy():
    return retina_nets.create_model("dt_net.anatomy")


def find_macula(pixels):
    """Return the (x, y) of the darkest region in the central half of a photo."""
    margin = len(pixels) // 4
    green = cv2.GaussianBlur(pixels[..., 1].astype(np.float32), (0, 0), 8)
    return np.add(cv2.minMaxLoc(green[margin:-margin, margin:-margin])[2], margin)


@pytest.mark.parametrize("change", [np.asarray, np.fliplr, np.rot90])
def test_fovea_is_at_the_darkest_point(anatomy, photo, change):
    pixels = change(np.asarray(photo))
    assert math.dist(retina_nets.predict(anatomy, pixels).fovea_center, find_macula(pixels)) < 10


def test_fovea_off_center(anatomy, photo):
    pixels = np.asarray(photo)
    actual = retina_nets.predict(anatomy, pixels[30:360, :350]).fovea_center
    assert math.dist(actual, find_macula(pixels) - (0, 30)) < 10


def test_no_fovea_in_a_crop_without_it(anatomy, photo):
    assert retina_nets.predict(anatomy, np.asarray(photo)[80:440, :230]).fovea_center is None


def test_fovea_is_no_class(anatomy):
    assert anatomy(torch.zeros(1, 3, 32, 32)).shape[1] == len(anatomy.class_names) == 4
