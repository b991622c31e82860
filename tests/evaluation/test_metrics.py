"""The metrics against scikit-learn's."""

import numpy as np
import pytest
from scipy import ndimage
from sklearn import metrics as reference
from support.synthetic import make_noisy_prediction

from retina_nets.evaluation import SegmentationCounts, compute_counts
from retina_nets.evaluation.bootstrap import compute_confidence_interval, resample_metrics


def count_case(probability, label, fov):
    return compute_counts(probability > 0.5, probability, label, fov, fov.sum())


@pytest.mark.parametrize("sharpness", [0.05, 2, 7])
@pytest.mark.parametrize("levels", [None, 255, 1])
def test_pooled_metrics_match_scikit_learn(sharpness, levels):
    cases = [make_noisy_prediction(seed, sharpness) for seed in range(3)]
    if levels:
        cases = [(np.rint(p * levels) / levels, *rest) for p, *rest in cases]
    truth, scores = (np.concatenate([case[part][case[2]] for case in cases]) for part in (1, 0))
    mask = scores > 0.5
    expected = {
        "f1": reference.f1_score(truth, mask),
        "auc": reference.roc_auc_score(truth, scores),
        "pr_auc": reference.average_precision_score(truth, scores),
        "accuracy": reference.accuracy_score(truth, mask),
        "precision": reference.precision_score(truth, mask),
        "sensitivity": reference.recall_score(truth, mask),
        "specificity": reference.recall_score(~truth, ~mask),
        "mcc": reference.matthews_corrcoef(truth, mask),
        "iou": reference.jaccard_score(truth, mask),
    }
    actual = SegmentationCounts.aggregate(count_case(*case) for case in cases).compute_metrics()
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_centerline_metrics():
    label = np.zeros((100, 1000), bool)
    label[20], label[60:69] = True, True
    wide_only = label & (np.arange(100) > 40)[:, None]
    metrics = count_case(np.float32(wide_only), label, np.ones_like(label)).compute_metrics()
    assert (metrics["sensitivity"], metrics["thin_recall"]) == (0.9, 0)
    assert metrics["cl_dice"] == pytest.approx(2 / 3, abs=0.01)


def test_thin_width_follows_the_fov_and_not_the_frame():
    label = np.zeros((1000, 1000), bool)
    label[20, 10:290], label[60:63, 10:290] = True, True
    wide_only = label & (np.arange(1000) > 40)[:, None]
    counts = compute_counts(wide_only, None, label, np.ones_like(label), fov_area=300**2)
    assert counts.compute_metrics()["thin_recall"] < 0.02


@pytest.mark.parametrize(
    ("predicted", "truth", "expected"),
    [
        (0, False, {"accuracy": 1, "specificity": 1}),
        (
            1,
            False,
            {"accuracy": 0, "specificity": 0, "f1": 0, "iou": 0, "precision": 0, "cl_dice": 0},
        ),
    ],
)
def test_undefined_metrics_are_none(predicted, truth, expected):
    label = np.full((9, 9), truth)
    metrics = count_case(np.full((9, 9), predicted, np.float32), label, ~label).compute_metrics()
    assert {name: value for name, value in metrics.items() if value is not None} == expected | {
        "betti0_error": predicted
    }


def test_intervals_match_a_plain_bootstrap():
    cases = map(make_noisy_prediction, range(8))
    counts = [count_case(np.roll(p, index % 2, 0), *rest) for index, (p, *rest) in enumerate(cases)]
    rng = np.random.default_rng(1)
    resamples = [
        SegmentationCounts.aggregate(rng.choice(counts, 8)).compute_metrics() for _ in range(300)
    ]
    for name in ("f1", "auc"):
        expected = np.quantile([metrics[name] for metrics in resamples], [0.025, 0.975])
        actual = compute_confidence_interval(resample_metrics(counts)[name])
        assert actual == pytest.approx(expected, abs=np.ptp(expected) / 6)


def test_betti0_error_matches_scipy():
    cases = [make_noisy_prediction(seed) for seed in range(3)]
    cases.append((np.zeros_like(cases[0][0]), *cases[0][1:]))  # It has too few components.
    errors = [
        abs(np.subtract(*(ndimage.label(x & fov, np.ones((3, 3)))[1] for x in (p > 0.5, label))))
        for p, label, fov in cases
    ]
    actual = SegmentationCounts.aggregate(count_case(*case) for case in cases).compute_metrics()
    assert actual["betti0_error"] == pytest.approx(np.mean(errors))


def test_interval_covers_95_percent_of_the_defined_values():
    values = np.append(np.arange(1001.0), np.nan)
    assert compute_confidence_interval(values) == pytest.approx([25, 975])
