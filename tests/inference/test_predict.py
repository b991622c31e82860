"""`predict` on one photo."""

import copy

import cv2
import numpy as np
import pytest
import torch
from support.synthetic import (
    compute_dice,
)

import retina_nets
from retina_nets import RetinaNetsError, predict
from retina_nets.data.decoding import DecodedImage
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.inference.options import Options


def test_result(reference_prediction):
    assert (
        reference_prediction.mask.shape
        == reference_prediction.probability.shape
        == reference_prediction.fov.shape
        == (540, 560)
    )
    assert (
        reference_prediction.mask.dtype,
        reference_prediction.probability.dtype,
        reference_prediction.fov.dtype,
    ) == (bool, np.float32, bool)
    assert np.array_equal(reference_prediction.mask, reference_prediction.probability > 0.5)
    assert not reference_prediction.probability[~reference_prediction.fov].any()
    assert 0.06 < reference_prediction.vessel_density < 0.16


def test_vessels_are_darker_than_their_surroundings(photo, reference_prediction):
    green = np.asarray(photo)[..., 1]
    darker = green < cv2.medianBlur(green, 21)
    assert (
        darker[reference_prediction.mask].mean()
        > 0.85
        > 0.5
        > darker[reference_prediction.fov & ~reference_prediction.mask].mean()
    )


def test_the_rim_is_not_a_vessel(reference_prediction):
    rim = reference_prediction.fov & ~cv2.erode(
        reference_prediction.fov.view(np.uint8), np.ones((7, 7))
    ).view(bool)
    assert reference_prediction.mask[rim].mean() < 0.06


@pytest.mark.parametrize("name", ["dt_net.general", "ma_dunet.general", "dunet.drive"])
@pytest.mark.parametrize("convert", [np.asarray, lambda x: x[..., 1], lambda x: x * np.uint16(16)])
def test_saturated_glare_has_no_vessel(name, convert, photo):
    y, x = np.indices((540, 560))
    glare = 600 * np.exp(-((np.hypot(y - 200, x - 250) / 110) ** 2))
    corrupted = (np.asarray(photo) + glare[..., None]).clip(0, 255).astype(np.uint8)
    mask = predict(retina_nets.create_model(name), convert(corrupted)).mask
    assert not mask[glare > 255].any()
    assert mask[glare < 20].mean() > 0.04


@pytest.mark.parametrize(
    ("transform", "inverse", "min_dice"),
    [
        (
            lambda x: cv2.resize(x, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC),
            lambda m: m[::2, ::2],
            0.85,
        ),
        (lambda x: np.pad(x, [(300, 0), (500, 0), (0, 0)]), lambda m: m[300:, 500:], 0.93),
        (np.fliplr, np.fliplr, 0.9),
        (lambda x: x // 2, lambda m: m, 0.95),
        (lambda x: x[..., 1], lambda m: m, 0.9),
    ],
    ids=["enlarged", "padded", "mirrored", "dim", "green"],
)
def test_mask_is_invariant(transform, inverse, min_dice, model, photo, reference_prediction):
    assert (
        compute_dice(
            inverse(predict(model, transform(np.asarray(photo))).mask), reference_prediction.mask
        )
        > min_dice
    )


@pytest.mark.parametrize("scale", [0.8, 1.3])
@pytest.mark.parametrize("unit", [np.uint16(16), np.float32(1 / 255)])
def test_resampling_is_independent_of_bit_depth(scale, unit, model, photo):
    dark = cv2.resize(np.asarray(photo), None, fx=scale, fy=scale) // 2
    assert compute_dice(predict(model, dark).mask, predict(model, dark * unit).mask) > 0.995


def test_a_crop_with_its_scale(model, photo, reference_prediction):
    box = np.s_[120:400, 100:380]
    doubled = cv2.resize(np.asarray(photo)[box], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    result = predict(model, doubled, diameter=1110, working_diameter=555)
    assert result.fov.all()
    assert compute_dice(result.mask[::2, ::2], reference_prediction.mask[box]) > 0.85


def test_explicit_fov_mask(model, photo, reference_prediction):
    half = reference_prediction.fov & (np.arange(560) < 250)
    result = predict(model, photo, fov=half)
    assert np.array_equal(result.fov, half)
    assert compute_dice(result.mask, reference_prediction.mask & half) > 0.93
    with pytest.raises(RetinaNetsError, match="shape"):
        predict(model, photo, fov=half[1:])


def test_flips_make_the_result_symmetric(model, photo):
    crop = np.asarray(photo)[150:278, 150:278]
    mirrored = predict(model, np.fliplr(crop), flips=True).probability
    np.testing.assert_allclose(
        np.fliplr(mirrored), predict(model, crop, flips=True).probability, atol=1e-3
    )


@pytest.mark.parametrize("name", ["dunet", "ma_dunet", "dt_net"])
def test_predict_folds_batch_norm(name, photo):
    model = retina_nets.create_model(name, pretrained=True)
    with torch.autograd.profiler.profile() as profiler:
        predict(model, np.asarray(photo)[150:278, 150:278])
    call_count = sum(event.name == "aten::batch_norm" for event in profiler.function_events)
    assert call_count == (4 if name == "dt_net" else 0)  # The norms in front of attention


def test_transparent_pixels_are_outside_the_fov(model, photo, reference_prediction):
    alpha = np.full((540, 560), 255, np.uint8)
    alpha[200:300, 300:400] = 0
    result = predict(model, np.dstack([photo, alpha]))
    assert np.array_equal(result.fov, reference_prediction.fov & (alpha > 0))


def test_preprocess_aligns_a_label_and_restores_it(model, photo, reference_prediction):
    padding = [(300, 20), (50, 400)]
    label = np.pad(reference_prediction.mask.repeat(2, 0).repeat(2, 1), padding)
    enlarged = np.pad(cv2.resize(np.asarray(photo), None, fx=2, fy=2), [*padding, (0, 0)])
    sample = retina_nets.preprocess(model, enlarged, label=label)
    probability = model(sample.image[None]).sigmoid()
    assert sample.label.shape == sample.fov.shape == probability.shape[1:]
    assert compute_dice(probability[0].detach().numpy() > 0.5, sample.label.numpy() > 0.5) > 0.8
    assert compute_dice(sample.restore(sample.label)[0] > 0.5, label) > 0.9
    np.testing.assert_allclose(
        sample.restore(probability)[0, 0], predict(model, enlarged).probability, atol=1e-4
    )
    with pytest.raises(RetinaNetsError, match="apply a sigmoid"):
        sample.restore(model(sample.image[None]))


def test_transform_is_what_predict_uses(model, photo, reference_prediction):
    x = retina_nets.create_transform(model)(photo)
    rows, columns = reference_prediction.fov.any(1), reference_prediction.fov.any(0)
    inside = reference_prediction.fov[rows][:, columns]
    probability = model(x[None]).sigmoid()[0, 0].detach().numpy()
    np.testing.assert_allclose(
        probability[inside], reference_prediction.probability[reference_prediction.fov], atol=1e-5
    )


def test_model_is_unchanged_and_its_changes_are_used(model, photo, reference_prediction):
    model_copy = copy.deepcopy(model).double().train()
    model_copy.encoder[0].eval()
    before, modes = (
        copy.deepcopy(model_copy.state_dict()),
        [m.training for m in model_copy.modules()],
    )
    crop = np.asarray(photo)[150:278, 150:278]
    np.testing.assert_allclose(
        predict(model_copy, crop).probability, predict(model, crop).probability, atol=1e-3
    )
    torch.testing.assert_close(model_copy.state_dict(), before, rtol=0, atol=0)
    assert [m.training for m in model_copy.modules()] == modes
    model_copy.fuse.bias.data += 100
    assert predict(model_copy.eval(), crop).mask.all()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, False), ({"remove_glare": False}, True), ({"domain": "generic"}, True)],
)
def test_saturated_pixels_follow_the_preprocessing(settings, expected, model, photo):
    model = copy.deepcopy(model)
    model.preprocessing = Preprocessing(**settings)
    model.fuse.bias.data += 100
    pixels = np.array(photo)[150:278, 150:278]
    pixels[40:80, 40:80] = 255
    result = predict(model, pixels)
    assert result.mask[60, 60] == result.visible[60, 60] == expected
    assert result.quality.gradable == ("domain" in settings)


def test_generic_domain_refuses_a_working_diameter():
    with pytest.raises(RetinaNetsError, match="working_diameter=64"):
        Options(working_diameter=64).adjust_preprocessing(Preprocessing(domain="generic"))


def test_laterality_and_scale_come_from_the_file(model, photo):
    image = DecodedImage(
        np.asarray(photo)[150:278, 150:278], laterality="right", microns_per_pixel=7
    )
    result = predict(model, image)
    assert (result.laterality, retina_nets.measure(result).microns_per_pixel) == ("right", 7)


def test_an_untrained_network_is_refused(photo):
    with pytest.raises(RetinaNetsError, match="pretrained=True"):
        predict(retina_nets.create_model("dt_net"), photo)


@pytest.mark.parametrize(
    "settings", [{"diameter": 2}, {"threshold": 50}, {"working_diameter": 10**5}]
)
def test_invalid_settings_raise(settings, model, photo):
    with pytest.raises(RetinaNetsError, match=next(iter(settings))):
        predict(model, photo, **settings)
