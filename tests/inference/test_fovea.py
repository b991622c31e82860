"""The geometry of fovea localization, with a stand-in for the trained network."""

import cv2
import numpy as np
import pytest
import torch
from torch import nn

import retina_nets
from retina_nets.data.geometry import crop_to_fov
from retina_nets.inference.fovea import Thumbnail, locate_fovea


class VesselCentroid(nn.Module):
    """Distributes the probability `inside` in proportion to the vessel channel."""

    def __init__(self, inside=1.0):
        super().__init__()
        self.inside = nn.Parameter(torch.tensor(inside))

    def forward(self, image):
        weights = image[:, 2:3].flatten(2)
        inside = self.inside * weights / weights.sum(2, keepdim=True)
        return torch.cat([inside, (1 - self.inside).expand(len(image), 1, 1)], 2).log()


def create_thumbnail(*points, height=801, diameter=900):
    y, x = np.indices((height, 1300))
    fov = np.hypot(x - 700, y - 380) < 450
    spots = sum(np.exp(-((x - px) ** 2 + (y - py) ** 2) / 200) for px, py in points)
    crop = crop_to_fov(np.full((*fov.shape, 3), 99, np.uint8), fov, diameter, diameter * 0.6)
    vessel = cv2.resize(spots[crop.box].astype(np.float32), crop.fov_mask.shape[::-1])
    return Thumbnail.from_crop(crop, vessel)


@pytest.mark.parametrize("seed", range(6))
def test_point_is_in_the_pixels_of_the_photo(seed):
    rng = np.random.default_rng(seed)
    expected = rng.uniform((450, 130), (950, 600))
    thumbnail = create_thumbnail(
        expected, height=rng.integers(700, 900), diameter=rng.uniform(800, 1200)
    )
    assert locate_fovea(VesselCentroid(), thumbnail) == pytest.approx(expected, abs=0.5)


def test_no_point_if_it_is_probably_outside():
    assert locate_fovea(VesselCentroid(0.45), create_thumbnail((700, 400))) is None


def test_no_point_between_two_candidates():
    assert locate_fovea(VesselCentroid(0.9), create_thumbnail((500, 400), (900, 400))) is None


def test_only_a_trained_fovea_network_is_used(photo, monkeypatch):
    monkeypatch.setattr("retina_nets.inference.predictor.locate_fovea", lambda *_: (1.0, 2.0))
    model = retina_nets.DTNet(widths=[4, 4], fovea_network=True)
    model(torch.randn(2, 3, 16, 16))
    assert retina_nets.predict(model, photo, working_diameter=96).fovea_center is None
    model.fovea_network(torch.randn(2, 4, 32, 32))
    assert retina_nets.predict(model, photo, working_diameter=96).fovea_center == (1, 2)
