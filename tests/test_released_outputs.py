"""Regression tests against outputs that earlier releases computed. Never regenerate them."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import retina_nets
from retina_nets.data.preprocessing import Preprocessing

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
SAMPLE_PATH = Path(__file__).parents[1] / "examples" / "retina.jpg"


@pytest.mark.parametrize("method", ["log_contrast", "clahe"])
@pytest.mark.parametrize("architecture", ["unet", "dunet", "ma_dunet", "dt_net"])
@pytest.mark.parametrize("version", [1, 2])
def test_probability_matches_release(version, architecture, method):
    directory = FIXTURE_DIRECTORY / f"format_{version}"
    model = retina_nets.create_model(directory / architecture)
    model.preprocessing = Preprocessing(method, 96, 200, 8.0)
    expected = load_file(directory / "probabilities.safetensors")
    actual = retina_nets.predict(model, SAMPLE_PATH).probability[::29, ::29]
    np.testing.assert_allclose(actual, expected[f"{architecture}.{method}"], rtol=0, atol=2e-5)
