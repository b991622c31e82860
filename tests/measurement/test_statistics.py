"""The statistics behind the repeatability table and the quality calibration."""

import numpy as np
import pytest
from scipy.special import expit
from support.synthetic import REPOSITORY_ROOT

from retina_nets.inference.quality_score import estimate_f1


@pytest.fixture(autouse=True)
def add_benchmarks_to_path(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY_ROOT)


def test_icc_of_the_example_of_shrout_and_fleiss():
    from benchmarks.accuracy.deepdrid import compute_icc

    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert compute_icc(np.array(ratings)) == pytest.approx(0.29, abs=0.005)


def test_calibration_recovers_the_f1_and_follows_the_grades():
    from benchmarks.accuracy.calibration import fit_calibration

    values = np.random.default_rng(0).normal(0, 2, 50)
    terms = [{"1": 1, "a": value, "b": 0} for value in values]
    graded = [({"1": 1, "a": 0, "b": int(is_good)}, is_good) for is_good in (True, False)]
    calibration = fit_calibration(terms, expit(1 + 0.3 * values), graded)
    assert estimate_f1({"1": 1, "a": 2, "b": 0}, calibration) == pytest.approx(expit(1.6), abs=0.01)
    assert calibration["b"] > 0.1
