"""The targets of classes that have no label, and runs that preserve those classes."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.synthetic import (
    compute_dice,
    make_artery_vein_sample,
    save_image,
    write_artery_vein_dataset,
)
from support.training import (
    RECIPE,
    SHORT_RECIPE,
    assert_same_weights,
    create_small_network,
    interrupt_training,
    run_training,
)

import retina_nets
from retina_nets import RetinaNetsError, create_model
from retina_nets.data.datasets import AVRDB, VesselDataset
from retina_nets.training import load_recipe
from retina_nets.training.model_labels import Teacher, list_teacher_classes
from retina_nets.training.splits import load_training_split

NAMES = ["vessel", "artery", "vein", "optic_disc"]
PARENTS = {"artery": "vessel", "vein": "vessel"}
OUTPUTS = {"vessel": 102, "artery": 51, "vein": 204, "optic_disc": 153}
TARGET_RECIPE = RECIPE.replace(preprocessing={"reduction": 1})
TUNING_RECIPE = TARGET_RECIPE.replace(
    epochs=1, steps_per_epoch=60, patch_size=32, adamw_multiplier=1
)


def write_labels(root, class_names, seeds=(0,)):
    for seed in seeds:
        photo, indices, _ = make_artery_vein_sample(seed)
        masks = {"vessel": indices > 0, "artery": indices == 1, "vein": indices == 2}
        save_image(root / "images" / f"{seed}.png", photo)
        for name in class_names:
            save_image(root / "labels" / name / f"{seed}.png", masks.get(name, masks["artery"]))
    return VesselDataset(root)


def load_targets(datasets, recipe=TARGET_RECIPE, trained_classes=NAMES):
    """Return the (target, weight) of each class in the field of view, for a constant teacher."""

    def predict_sigmoids(crop):
        return np.stack([np.full(crop.fov_mask.shape, OUTPUTS[name] / 255) for name in NAMES[::-1]])

    model = SimpleNamespace(class_names=NAMES[::-1])
    predictor = SimpleNamespace(model=model, predict_sigmoids=predict_sigmoids)
    classes = list_teacher_classes(datasets, recipe, NAMES, PARENTS, trained_classes)
    teachers = [Teacher(predictor, names) for names in classes]
    examples, _ = load_training_split(
        datasets, recipe, recipe.preprocessing, NAMES, PARENTS, teachers
    )
    return [dict(zip(NAMES, e.targets[:, e.crop.fov_mask].mT, strict=True)) for e in examples]


def assert_planes(planes, target, weight):
    np.testing.assert_array_equal(planes[0], target)
    np.testing.assert_array_equal(planes[1], weight)


@pytest.fixture
def complete(tmp_path):
    """The targets of the photo with vessel, artery and vein labels."""
    return load_targets([write_labels(tmp_path / "complete", NAMES[:3])])[0]


def test_unlabelled_classes_have_the_starting_output_as_target(complete, tmp_path):
    (targets,) = load_targets([write_labels(tmp_path / "data", ["vessel"])])
    assert_planes(targets["vessel"], *complete["vessel"])
    assert_planes(targets["optic_disc"], OUTPUTS["optic_disc"], 255)
    for name in PARENTS:
        assert_planes(targets[name], OUTPUTS[name], complete["vessel"][0])


@pytest.mark.parametrize("trained_classes", [NAMES, []])
def test_children_supervise_their_parent(trained_classes, complete, tmp_path):
    (targets,) = load_targets(
        [write_labels(tmp_path / "data", PARENTS)], TARGET_RECIPE, trained_classes
    )
    for name in NAMES[:3]:
        assert_planes(targets[name], *complete[name])


@pytest.mark.parametrize("kind", ["AVRDB", "ignore_vessels", "ignored vessel label"])
def test_strokes_of_another_width_do_not_supervise_the_parent(kind, complete, tmp_path):
    if kind == "AVRDB":
        photo, indices, _ = make_artery_vein_sample(0)
        save_image(tmp_path / "images/IM000001.png", photo)
        colors = np.uint8([(0, 0, 0), (255, 0, 0), (0, 0, 255)])
        save_image(tmp_path / "av/IM000001.png", colors[indices])
        (targets,) = load_targets([AVRDB(tmp_path)])
    else:
        dataset = write_labels(
            tmp_path / "data", PARENTS if kind == "ignore_vessels" else NAMES[:3]
        )
        (targets,) = load_targets([dataset], TARGET_RECIPE.replace(ignore_vessels=["data"]))
    assert_planes(targets["vessel"], OUTPUTS["vessel"], 255)
    assert_planes(targets["artery"], *complete["artery"])


def test_a_single_child_is_absent_from_the_rest_of_its_parent(complete, tmp_path):
    (targets,) = load_targets([write_labels(tmp_path / "data", ["artery"])])
    vessel = np.maximum(complete["artery"][0], OUTPUTS["vessel"])
    assert_planes(targets["vessel"], vessel, 255)
    assert_planes(targets["artery"], complete["artery"][0], vessel)
    assert_planes(targets["vein"], OUTPUTS["vein"], vessel)


def test_model_labels_extend_to_classes_that_other_sets_label(complete, tmp_path):
    classes = {"listed": ["optic_disc"], "other": ["vessel"], "full": NAMES[:3]}
    datasets = [write_labels(tmp_path / name, classes[name]) for name in classes]
    listed, other, full = load_targets(
        datasets, TARGET_RECIPE.replace(model_labels=["listed", "full"])
    )
    assert_planes(listed["vessel"], OUTPUTS["vessel"], 255)
    assert_planes(listed["vein"], OUTPUTS["vein"], OUTPUTS["vessel"])
    assert_planes(listed["optic_disc"], complete["artery"][0], 255)
    assert not np.any([other[name] for name in NAMES[1:]])
    np.testing.assert_equal(full, complete)


@pytest.mark.parametrize(
    ("preserve_classes", "trained_classes"), [(False, NAMES), (True, ["vessel"])]
)
def test_other_classes_have_no_loss(preserve_classes, trained_classes, tmp_path):
    recipe = TARGET_RECIPE.replace(preserve_classes=preserve_classes)
    (targets,) = load_targets([write_labels(tmp_path, ["vessel"])], recipe, trained_classes)
    assert not np.any([targets[name] for name in NAMES[1:]])


@pytest.fixture(scope="module")
def trained_network(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    data = write_artery_vein_dataset(root / "data", 3)
    recipe = TUNING_RECIPE.replace(steps_per_epoch=200)
    return run_training(create_small_network(class_names=NAMES[:3]), data, root / "run", recipe)


@pytest.mark.filterwarnings("ignore::retina_nets.QualityWarning")
@pytest.mark.parametrize("labelled", [["vessel"], ["artery", "vein"], ["artery"]])
def test_fine_tuning_preserves_the_other_classes(labelled, trained_network, tmp_path):
    data = write_labels(tmp_path / "data", labelled, seeds=(10, 11))
    tuned = run_training(copy.deepcopy(trained_network), data, tmp_path / "run", TUNING_RECIPE)
    photo = make_artery_vein_sample(20)[0]
    before, after = (retina_nets.predict(model, photo).masks for model in (trained_network, tuned))
    assert min(compute_dice(before[name], after[name]) for name in before) > 0.9


@pytest.mark.parametrize(
    ("labelled", "classes", "expected"),
    [
        (["vessel"], None, (0.001, 1, True)),
        (NAMES[:3], None, (0.004, 4, False)),
        (["lesion"], ["vessel", "lesion"], (0.004, 4, False)),
    ],
)
def test_preservation_settings(labelled, classes, expected, trained_network, tmp_path):
    trained_network.save_pretrained(tmp_path / "start")
    recipe = load_recipe("fine_tune").replace(
        epochs=1, steps_per_epoch=1, patch_size=40, classes=classes
    )
    data = write_labels(tmp_path / "data", labelled)
    run = run_training(tmp_path / "start", data, tmp_path / "run", recipe).config.history.runs[-1]
    assert (
        tuple(run.recipe[key] for key in ("learning_rate", "batch_size", "freeze_norms"))
        == expected
    )
    assert run.recipe["patch_size"] == 40
    assert (
        run.model_labelled_classes
        == {"vessel": ["artery", "vein"], "vein": [], "lesion": ["vessel"]}[labelled[-1]]
    )


def test_resume_takes_model_labels_from_the_starting_weights(
    trained_network, dataset, monkeypatch, tmp_path
):
    expected = run_training(
        copy.deepcopy(trained_network), dataset, tmp_path / "whole", SHORT_RECIPE
    )
    assert expected.config.history.runs[-1].model_labelled_classes == ["artery", "vein"]
    assert "Run 2 also used model-labelled targets" in (tmp_path / "whole/README.md").read_text()
    control_recipe = SHORT_RECIPE.replace(preserve_classes=False)
    control = run_training(
        copy.deepcopy(trained_network), dataset, tmp_path / "control", control_recipe
    )
    assert not torch.equal(control.head.weight[1], expected.head.weight[1])
    arguments = copy.deepcopy(trained_network), dataset, tmp_path / "resumed", SHORT_RECIPE
    interrupt_training(monkeypatch, 3, *arguments)
    assert_same_weights(run_training(*arguments, resume=True), expected)


@pytest.mark.parametrize("source", ["unet", "dt_net.general"])
def test_model_labels_require_trained_classes(source, artery_vein_dataset, tmp_path):
    recipe = SHORT_RECIPE.replace(model_labels=["custom"])
    with pytest.raises(RetinaNetsError, match="model_labels requires a network that is trained"):
        run_training(source, artery_vein_dataset, tmp_path, recipe)


@pytest.mark.parametrize("freeze_norms", [False, True])
def test_fovea_network_is_unchanged(freeze_norms, dataset, tmp_path):
    arguments = {"widths": [8, 8], "attention_levels": [], "fovea_network": True}
    model = run_training(
        create_model("dt_net", **arguments), dataset, tmp_path / "first", SHORT_RECIPE
    )
    expected = copy.deepcopy(model.fovea_network)
    run_training(
        model, dataset, tmp_path / "second", SHORT_RECIPE.replace(freeze_norms=freeze_norms)
    )
    assert_same_weights(model.fovea_network, expected)
    assert not any(parameter.requires_grad for parameter in model.fovea_network.parameters())
