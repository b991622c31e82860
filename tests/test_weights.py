"""Properties that the default weights must have."""

import cv2
import numpy as np
import pytest
from PIL import Image
from support.synthetic import SAMPLE_PATH

import retina_nets

pytestmark = pytest.mark.parametrize("name", ["dunet", "ma_dunet", "dt_net", "dt_net.anatomy"])


def test_halving_a_large_photo_keeps_the_density(name):
    model = retina_nets.create_model(name, pretrained=True)
    large = np.asarray(Image.open(SAMPLE_PATH).resize((2000, 2000), Image.Resampling.LANCZOS))
    halved = cv2.resize(large, (1000, 1000), interpolation=cv2.INTER_AREA)
    expected = retina_nets.predict(model, large).vessel_density
    assert retina_nets.predict(model, halved).vessel_density == pytest.approx(expected, rel=0.05)


def test_raw_output_is_background_outside_the_field_of_view(name, photo):
    model = retina_nets.create_model(name, pretrained=True)
    sample = retina_nets.preprocess(model, photo)
    assert (model(sample.image[None])[0, :1][sample.fov == 0] > 0).float().mean() <= 0.005
