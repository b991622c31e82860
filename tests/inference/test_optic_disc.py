"""Selection of the optic disc among reflections."""

import numpy as np
import pytest
from support.shapes import draw_circle, draw_curves, sample_line

from retina_nets.inference.optic_disc import select_disc

DISC = draw_circle(55, (200, 450))
VESSEL = draw_curves([(sample_line((200, 100), (200, 800)), 25)])
ARTIFACTS = {
    "larger reflection": draw_circle(90, (600, 450)),
    "bright rim": draw_circle(440) & ~draw_circle(440, (450, 420)),
    "speck on a vessel": draw_circle(12, (200, 200)),
}


@pytest.mark.parametrize("name", ARTIFACTS)
@pytest.mark.parametrize("has_disc", [True, False])
def test_an_artifact_is_never_the_disc(name, has_disc):
    expected = DISC & has_disc
    mask = expected | ARTIFACTS[name]
    np.testing.assert_array_equal(select_disc(mask, mask * 0.9, VESSEL, 880), expected)


def test_without_a_vessel_class_the_round_component_is_selected_and_filled():
    mask = DISC & ~draw_circle(20, (200, 450)) | ARTIFACTS["bright rim"]
    np.testing.assert_array_equal(select_disc(mask, mask * 0.9, None, 880), DISC)
