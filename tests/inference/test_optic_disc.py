"""The plausibility check of the optic disc."""

import numpy as np
import pytest
from support.shapes import CENTER, draw_circle, draw_curves, rotate_points, sample_line

from retina_nets.inference.optic_disc import find_disc

FOV, DISC = draw_circle(440), draw_circle(55)
VESSELS = draw_curves(
    [(rotate_points(sample_line((20, 0), (430, 0)), angle), 9) for angle in np.arange(8) * 0.79]
)
ARTIFACTS = {
    "larger reflection on a vessel": draw_circle(80, (720, 450)),
    "bright rim": FOV & ~draw_circle(440, (450, 420)),
    "speck": draw_circle(8, (450, 330)),
}


@pytest.mark.parametrize("name", ARTIFACTS)
def test_an_artifact_is_never_the_disc(name):
    assert "implausible" in find_disc(ARTIFACTS[name], VESSELS, FOV)
    disc = find_disc(DISC & ~draw_circle(20) | ARTIFACTS[name], VESSELS, FOV)
    assert [*disc.center, disc.diameter] == pytest.approx([*CENTER, 110], abs=0.2)


@pytest.mark.parametrize(
    ("mask", "fovea", "reason"),
    [
        (draw_circle(140), None, "times as wide as the vessels"),
        (draw_circle(15), None, "times as wide as the vessels"),
        (DISC & (np.abs(np.arange(900) - 450) < 15), None, "not round"),
        (DISC, CENTER + np.array([110, 0]), "1.0 disc diameters from the fovea"),
        (DISC, CENTER + np.array([0, 550]), "5.0 disc diameters from the fovea"),
    ],
)
def test_incredible_size_or_shape(mask, fovea, reason):
    assert reason in find_disc(mask, VESSELS, FOV, fovea)


def test_stereo_pair_has_no_disc():
    mask, vessels, fov = (np.hstack([image, image]) for image in (DISC, VESSELS, FOV))
    assert find_disc(mask, vessels, fov) == "there is more than one optic disc"


@pytest.mark.parametrize(("x", "expected"), [(90, False), (30, True)])
def test_disc_whose_mask_ends_before_the_rim_is_truncated(x, expected):
    mask = draw_circle(60, (x, 450)) & draw_circle(434)
    assert find_disc(mask, None, FOV).is_truncated == expected
