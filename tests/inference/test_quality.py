"""The quality flag, and the exclusion of glare and shadow from the density."""

import copy
import csv

import cv2
import numpy as np
import pytest
import skimage.data
from support.synthetic import compute_dice, save_image

import retina_nets
from retina_nets import QualityWarning, predict
from retina_nets.inference.quality_score import compute_soft_dice


def darken_photo(photo):
    noise = np.random.default_rng(0).normal(0, 3, photo.shape) * (photo.max(2, keepdims=True) > 20)
    return (photo * 0.08 + noise).clip(0, 255).astype(np.uint8)


def blur_retina(photo, sigma):
    inside = cv2.erode((photo[..., 0] > 20).view(np.uint8), np.ones((25, 25)))
    return np.where(inside[..., None], cv2.GaussianBlur(photo, (0, 0), sigma), photo)


@pytest.mark.parametrize(
    "name",
    [
        "astronaut",
        "camera",
        "chelsea",
        "clock",
        "coffee",
        "coins",
        "logo",
        "moon",
        "page",
        "rocket",
        "text",
    ],
)
def test_other_picture_is_not_gradable(name, model):
    with pytest.warns(QualityWarning, match="not gradable"):
        assert not predict(model, getattr(skimage.data, name)()).quality.gradable


@pytest.mark.parametrize(
    ("degrade", "reason"),
    [
        (darken_photo, "too dark"),
        (lambda photo: blur_retina(photo, 6), "blurred"),
        (lambda photo: cv2.circle(photo.copy(), (280, 270), 200, (255, 255, 255), -1), "glare"),
        (lambda photo: (255 - photo[..., 1]) * (photo[..., 0] > 20), "not a color or red-free"),
        (lambda photo: photo[..., ::-1], "BGR"),
    ],
)
def test_degraded_photo_has_a_reason(degrade, reason, model, photo):
    assert reason in predict(model, degrade(np.asarray(photo))).quality.reason


@pytest.mark.parametrize(
    "change", [np.asarray, lambda photo: photo[..., 1], lambda photo: photo // 4]
)
def test_usable_photo_is_gradable(change, model, photo):
    quality = predict(model, change(np.asarray(photo))).quality
    assert (quality.gradable, quality.reason) == (True, None)


def test_ruled_page_is_not_gradable(model):
    page = np.full((600, 600, 3), 235, np.uint8)
    for y in range(40, 600, 45):
        cv2.putText(page, "Patient record, first sheet", (10, y), 0, 1.4, (40, 40, 40), 2)
        cv2.line(page, (0, y + 8), (600, y + 8), (90, 90, 90), 3)
    assert not predict(model, page).quality.gradable


def test_lesions_do_not_exclude_an_eye(model, photo):
    pixels, rng = np.array(photo), np.random.default_rng(0)
    for index, center in enumerate(rng.integers(120, 440, (60, 2)).tolist()):
        cv2.circle(
            pixels, center, int(rng.integers(2, 8)), [(150, 45, 35), (245, 200, 90)][index % 2], -1
        )
    assert predict(model, pixels).quality.gradable


def test_estimated_f1_falls_with_the_agreement(model, photo, reference_prediction):
    pixels = np.asarray(photo)
    results = [predict(model, x) for x in (pixels, darken_photo(pixels), blur_retina(pixels, 14))]
    agreements = [compute_dice(result.mask, reference_prediction.mask) for result in results]
    estimates = [result.quality.estimated_f1 for result in results]
    assert np.argsort(estimates).tolist() == np.argsort(agreements).tolist() == [2, 1, 0]


@pytest.mark.parametrize("hidden_columns", [0, 280])
def test_estimate_follows_the_f1_of_an_obscured_photo(
    hidden_columns, model, photo, reference_prediction
):
    pixels = np.array(photo)
    pixels[:, 560 - hidden_columns :] = blur_retina(pixels, 30)[:, 560 - hidden_columns :]
    result = predict(model, pixels)
    expected = 0.9 * compute_dice(result.mask, reference_prediction.mask)
    assert result.quality.estimated_f1 == pytest.approx(expected, abs=0.1)


def test_calibration_belongs_to_the_weights(model, photo, reference_prediction):
    changed = copy.deepcopy(model)
    changed.fuse.bias.data += 1e-3
    quality = predict(changed, photo).quality
    assert reference_prediction.quality.calibrated
    assert (quality.gradable, quality.calibrated) == (True, False)
    changed.quality_calibration = {"1": np.log(0.6 / 0.4)}
    quality = predict(changed, photo).quality
    assert (quality.gradable, quality.calibrated) == (False, True)
    assert quality.estimated_f1 == pytest.approx(0.6)


def test_soft_dice():
    assert compute_soft_dice(np.array([0.9, 0.7, 0.4, 0])) == pytest.approx(2 * 1.6 / (2 + 2))


@pytest.mark.parametrize("color", [(255, 255, 255), (12, 6, 3)])
def test_glare_and_shadow_leave_the_denominator(color, model, photo, reference_prediction):
    region = (
        cv2.circle(np.zeros(reference_prediction.fov.shape, np.uint8), (300, 150), 90, 1, -1) > 0
    )
    result = predict(model, np.where(region[..., None], np.uint8(color), np.asarray(photo)))
    assert result.visible[region].mean() < 0.15
    expected = reference_prediction.mask[result.visible].mean()
    assert result.vessel_density == pytest.approx(expected, rel=0.08)


def test_table_has_no_density_for_an_ungradable_photo(model, photo, tmp_path):
    save_image(tmp_path / "input" / "cat.png", skimage.data.chelsea())
    save_image(tmp_path / "input" / "eye.png", np.asarray(photo))
    retina_nets.predict_files(model, tmp_path / "input", tmp_path)
    cat, eye = csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines())
    assert (cat["gradable"], cat["vessel_density"], eye["gradable"]) == ("False", "", "True")
    assert 0.05 < float(eye["vessel_density"]) < 0.2
