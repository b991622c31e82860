"""Targets, the validation split, and patches."""

import dataclasses
import itertools

import cv2
import numpy as np
import pytest
import torch
from support.synthetic import (
    TINY_RECIPE,
    make_artery_vein_sample,
    make_fundus_sample,
    save_image,
    write_artery_vein_dataset,
    write_dataset,
)
from torch.utils.data import DataLoader

from retina_nets import PatchDataset
from retina_nets.data.datasets import STARE, VesselDataset, open_dataset
from retina_nets.data.reading import hash_pixels
from retina_nets.training import Augmentation, Recipe
from retina_nets.training.sampler import PatchSampler
from retina_nets.training.splits import load_training_split

RECIPE = Recipe().replace(**TINY_RECIPE).replace(preprocessing={"reduction": 1})
PARENTS = {"artery": "vessel", "vein": "vessel"}


def load_split(datasets, recipe=RECIPE, class_names=("vessel",), parents=None):
    return load_training_split(datasets, recipe, recipe.preprocessing, class_names, parents or {})


@pytest.mark.parametrize(
    ("settings", "thin_profile", "second_value", "edge_weight"),
    [
        ({}, [0, 1, 0], 0, 255),
        ({"second_observer": True}, [0, 1, 0], 0.5, 255),
        ({"widen": ["HRF"]}, [0, 1, 0], 0, 255),
        ({"widen": ["STARE"]}, [0.41, 1, 0.41], 0, 255),
        ({"ignore_edges": ["STARE"]}, [0, 1, 0], 0, 0),
    ],
)
def test_vessel_targets(settings, thin_profile, second_value, edge_weight, tmp_path):
    first = np.zeros((128, 128), bool)
    first[30, 40:90] = first[60:67, 40:90] = True
    second = first.copy()
    second[90, 40:90] = True
    for seed in range(20):
        images = {
            "stare-images": make_fundus_sample(seed)[0],
            "labels-ah": first,
            "labels-vk": second,
        }
        for directory, pixels in images.items():
            save_image(tmp_path / directory / f"{seed}.png", pixels)
    training, validation = load_split([STARE(tmp_path)], RECIPE.replace(**settings))
    (target, weight), (unaltered, _) = (e[0].targets[0, :, 60].T for e in (training, validation))
    top = 30 - target.argmax()
    expected = np.zeros(128)
    expected[29:32], expected[60:67], expected[90] = thin_profile, 1, second_value
    np.testing.assert_allclose(target / 255, expected[top:][: len(target)], atol=0.03)
    assert weight[np.array([30, 59, 60, 61]) - top].tolist() == [255, 255, edge_weight, 255]
    assert unaltered.sum() == 8 * 255
    assert training[0].targets[0, 0, 0].tolist() == [0, 16]


def test_ignore_vessels_removes_only_the_vessel_loss(tmp_path):
    photo, vessels, _ = make_fundus_sample(0)
    save_image(tmp_path / "images" / "0.png", photo)
    for name in ("vessel", "artery"):
        save_image(tmp_path / "labels" / name / "0.png", vessels)
    (expected,), (actual,) = (
        load_split([VesselDataset(tmp_path)], recipe, ("vessel", "artery"), {"artery": "vessel"})[0]
        for recipe in (RECIPE, RECIPE.replace(ignore_vessels=["custom"]))
    )
    assert expected.targets[0, ..., 1][expected.crop.fov_mask].all()
    assert not actual.targets[0, ..., 1][actual.crop.fov_mask].any()
    np.testing.assert_array_equal(actual.targets[1], expected.targets[1])


def test_child_classes_count_only_on_vessels_and_missing_labels_not_at_all(tmp_path):
    write_artery_vein_dataset(tmp_path, 2)
    for name in PARENTS:
        (tmp_path / "labels" / name / "1.png").unlink()
    recipe = RECIPE.replace(validation_share=0)
    (full, partial), _ = load_split([open_dataset(tmp_path)], recipe, ["vessel", *PARENTS], PARENTS)
    assert np.array_equal(full.targets[1, ..., 1], full.targets[0, ..., 0])
    assert np.array_equal(full.targets[1:, ..., 0].max(0), full.targets[0, ..., 0])
    assert partial.targets[0].any()
    assert not partial.targets[1:].any()


@pytest.mark.parametrize("kind", ["distinct", "identical", "recompressed", "flipped", "other eye"])
def test_related_photo_never_validates(kind, photo, reference_prediction, tmp_path):
    write_dataset(tmp_path / "other", 1)
    rgb, label = np.asarray(photo), reference_prediction.mask
    rotated = [
        cv2.warpAffine(np.uint8(x), cv2.getRotationMatrix2D((280, 270), 40, 1), (560, 540))
        for x in (rgb, label)
    ]
    name, pair = {
        "distinct": ("2_L.png", rotated),
        "identical": ("2_L.png", (rgb, label)),
        "recompressed": (
            "2_L.jpg",
            [cv2.resize(np.uint8(x), None, fx=0.7, fy=0.7) for x in (rgb, label)],
        ),
        "flipped": ("2_L.png", (rgb[:, ::-1], label[:, ::-1])),
        "other eye": ("1_R.png", rotated),
    }[kind]
    for filename, (pixels, mask) in {"1_L.png": (rgb, label), name: pair}.items():
        save_image(tmp_path / "images" / filename, pixels)
        save_image((tmp_path / "labels" / filename).with_suffix(".png"), mask > 0)
    training, validation = load_split([open_dataset(tmp_path)])
    assert (len(training), len(validation)) == ((1, 1) if kind == "distinct" else (2, 0))


def test_sampling_weights_set_the_frequency(tmp_path):
    for seed, name in enumerate(("rare", "frequent")):
        write_dataset(tmp_path / name, 1, seed)
    recipe = RECIPE.replace(sampling_weights={"frequent": 3})
    examples, _ = load_split(
        [open_dataset(tmp_path / name) for name in ("rare", "frequent")], recipe
    )
    sampler = PatchSampler(examples, recipe.preprocessing, 3, 48, 4, Augmentation(), [0])
    hashes = [
        hash_pixels(sampler._prepare_photo(slot % 8, slot // 8).targets) for slot in range(200)
    ]
    assert hashes.count(examples[1].target_hash) == pytest.approx(150, abs=4)


def test_narrow_removes_width_but_no_vessel(tmp_path):
    label = np.zeros((128, 128), bool)
    label[40, 40:90] = label[60:67, 40:90] = True
    save_image(tmp_path / "images" / "0.png", make_fundus_sample(0)[0])
    save_image(tmp_path / "labels" / "0.png", label)
    (example,), _ = load_split([VesselDataset(tmp_path)], RECIPE.replace(narrow=["custom"]))
    profile = example.targets[0, :, 60, 0] / 255
    np.testing.assert_allclose(profile[profile > 0], [1, 0.65, 1, 1, 1, 1, 1, 0.65], atol=0.01)


def test_a_thin_vessel_survives_reduced_resolution(tmp_path):
    label = np.zeros((128, 128), bool)
    label[64, 30:100] = True
    save_image(tmp_path / "images" / "0.png", make_fundus_sample(0)[0])
    save_image(tmp_path / "labels" / "0.png", label)
    preprocessing = dataclasses.replace(RECIPE.preprocessing, smallest_diameter=75)
    examples, _ = load_split([VesselDataset(tmp_path)], RECIPE.replace(preprocessing=preprocessing))
    sampler = PatchSampler(examples, preprocessing, 3, 128, 1, Augmentation(resolution=1), [0])
    _, targets = sampler.sample_patch(0, upright=True)
    assert 25 < np.count_nonzero(targets[0, ..., 0] > 200) < 70


@pytest.mark.parametrize("resolution", [0, 1])
def test_patches_are_aligned_with_their_labels(dataset, resolution):
    augmentation = Augmentation(warp=1, resolution=resolution)
    patches = PatchDataset(
        dataset, RECIPE.preprocessing, 48, augmentation=augmentation, in_channels=1
    )
    image, label, weight = next(iter(DataLoader(patches, batch_size=16)))
    assert image.shape == label.shape == weight.shape == (16, 1, 48, 48)

    def compute_correlation(shift):
        shifted = label.roll(shift, dims=(2, 3))
        return np.corrcoef(image[weight == 1], shifted[weight == 1])[0, 1]

    # Vessels are dark, so the correlation is most negative where the label is aligned.
    assert min(itertools.product((-1, 0, 1), repeat=2), key=compute_correlation) == (0, 0)
    assert compute_correlation((0, 0)) < (-0.8, -0.6)[resolution]


def test_patches_differ_between_epochs_unless_seeded(artery_vein_dataset):
    def read_epoch(patches, **options):
        return next(iter(DataLoader(patches, batch_size=4, **options)))

    def get_label(patch):
        return patch.label

    unseeded, seeded = (
        PatchDataset(artery_vein_dataset, RECIPE.preprocessing, 32, get_label, seed=seed)
        for seed in (None, 1)
    )
    assert read_epoch(seeded).shape == (4, 3, 32, 32)
    for options in ({}, {"num_workers": 1, "multiprocessing_context": "fork"}):
        assert not torch.equal(read_epoch(unseeded, **options), read_epoch(unseeded, **options))
        assert torch.equal(read_epoch(seeded, **options), read_epoch(seeded))


def test_focus_puts_the_smallest_class_in_the_patch(tmp_path):
    write_artery_vein_dataset(tmp_path, 1)
    disc = cv2.circle(np.zeros((128, 128), np.uint8), (30, 64), 4, 255, -1)
    save_image(tmp_path / "labels" / "optic_disc" / "0.png", disc)
    for focus in (0, 1):
        patches = PatchDataset(
            tmp_path, RECIPE.preprocessing, 32, augmentation=Augmentation(focus=focus), length=30
        )
        assert all(patch.label[3].any() for patch in patches) == bool(focus)


def test_gain_scales_each_patch_within_its_bounds(dataset):
    varied, constant = (
        PatchDataset(dataset, RECIPE.preprocessing, 32, augmentation=settings, length=20, seed=0)
        for settings in (Augmentation(gain=2, colour=0), Augmentation(gain=1, colour=0))
    )
    gains = [a.image.norm() / b.image.norm() for a, b in zip(varied, constant, strict=True)]
    assert 0.5 <= min(gains) < 0.8 < 1.25 < max(gains) <= 2


def test_ignored_label_values_have_no_weight(tmp_path):
    photo, indices, _ = make_artery_vein_sample(0)
    save_image(tmp_path / "images/0.png", photo)
    save_image(tmp_path / "labels/0.png", indices)
    data = VesselDataset(tmp_path, label_values={"vessel": [1], "ignore": [2]})
    (example,), _ = load_split([data])
    weights = example.targets[0, ..., 1][example.crop.fov_mask]
    assert np.count_nonzero(weights == 0) == np.count_nonzero(indices == 2)
