"""A user's own loss, callbacks, data set and domain."""

import csv
import re
import sys
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.synthetic import (
    REPOSITORY_ROOT,
    make_angiogram_sample,
    make_artery_vein_sample,
    make_fundus_sample,
    write_artery_vein_dataset,
)
from support.training import (
    RECIPE,
    SHORT_RECIPE,
    assert_same_weights,
    create_small_network,
    run_training,
)
from torch import nn
from torch.utils.data import (
    ChainDataset,
    ConcatDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)

import retina_nets
from retina_nets import RetinaNetsError, create_model
from retina_nets.data.datasets import VesselDataset, open_dataset
from retina_nets.data.datasets.adapter import list_datasets, open_sample
from retina_nets.training import Augmentation, Recipe, VesselLoss, dice_loss
from retina_nets.training.objective import Objective

PHOTO, LABEL, FOV = make_fundus_sample(0)
pytestmark = pytest.mark.filterwarnings("ignore::retina_nets.QualityWarning")


class ListDataset(torch.utils.data.Dataset):
    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


class DoubledLoss(VesselLoss):
    def __call__(self, *arguments):
        return 2 * super().__call__(*arguments)


def compute_scaled_loss(scale, logits, target, weight):
    return scale * F.binary_cross_entropy_with_logits(logits, target, weight)


def read_log(directory):
    with (directory / "log.csv").open() as file:
        return [{key: float(row[key]) for key in row} for row in csv.DictReader(file)]


def test_loss_function_replaces_the_recipe_loss(dataset, tmp_path):
    recipe = SHORT_RECIPE.replace(loss={"bce": 0, "dice": 1})
    expected = run_training(create_small_network(), dataset, tmp_path / "recipe", recipe)
    actual = run_training(
        create_small_network(), dataset, tmp_path / "run", SHORT_RECIPE, loss=dice_loss
    )
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=1e-3)
    for key in ("loss", "validation_loss"):
        first, second = (read_log(tmp_path / name)[-1][key] for name in ("recipe", "run"))
        assert first == pytest.approx(second, abs=1e-4)
    assert create_model(tmp_path / "run").config.history.runs[0].loss == "dice_loss"


def test_loss_subclass_is_called_and_class_weights_scale_its_weight():
    network = create_small_network(class_names=["a", "b"]).eval()
    images, (labels, weights) = torch.randn(2, 3, 16, 16), torch.rand(2, 2, 2, 16, 16)
    objective = Objective(network, Recipe(class_weights={"b": 4}), DoubledLoss())
    scaled_weights = weights * torch.tensor([0.25, 1])[:, None, None]
    expected = 2 * VesselLoss()(network(images), labels, scaled_weights)
    torch.testing.assert_close(objective(images, labels, weights), expected)


@pytest.mark.parametrize("create_recipe", [Recipe, RECIPE.replace])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("loss", DoubledLoss()),
        ("loss", dice_loss),
        ("augmentation", type("Own", (Augmentation,), {})()),
    ],
)
def test_recipe_refuses_code(create_recipe, key, value):
    with pytest.raises(RetinaNetsError, match=f"{key} must be a table"):
        create_recipe(**{key: value})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": lambda logits, target, weight: logits.mean((1, 2, 3))}, r"scalar.*shape \(4,\)"),
        ({"loss": lambda logits, target, weight: 0.5}, "scalar tensor, not 0.5"),
        ({"loss": lambda logits, target, weight: target.mean()}, "has a gradient"),
        ({"loss": nn.BCEWithLogitsLoss()}, r"BCEWithLogitsLoss must take \(logits, target, weight"),
        ({"loss": "dice"}, "not 'dice'"),
        ({"callbacks": print}, "list of functions, not <built-in"),
        ({"callbacks": [3]}, r"not \[3\]"),
    ],
)
def test_invalid_argument_raises_before_the_first_step(arguments, message, dataset, tmp_path):
    network = create_small_network()
    with pytest.raises(RetinaNetsError, match=message):
        run_training(network, dataset, tmp_path, **arguments)
    assert not network.is_trained


def test_resume_notices_another_loss(dataset, tmp_path):
    resume = partial(
        run_training, create_small_network(), dataset, tmp_path, SHORT_RECIPE, resume=True
    )
    for _ in range(2):
        resume(loss=partial(compute_scaled_loss, 1))
    for loss in (None, dice_loss, partial(compute_scaled_loss, 1.01)):
        with pytest.raises(RetinaNetsError, match="cannot resume with other loss"):
            resume(loss=loss)


def test_callbacks_get_the_network_and_each_row_and_change_nothing(dataset, tmp_path):
    network, rows = create_small_network(), []

    def record_row(model, row):
        assert model is network
        assert create_model(tmp_path / "run").config.history.runs[0].steps == row["step"]
        model(torch.rand(1, 3, 16, 16))
        rows.append(row.copy())
        row.clear()

    run_training(network, dataset, tmp_path / "run", SHORT_RECIPE, callbacks=[record_row])
    assert rows == read_log(tmp_path / "run")
    assert [row["step"] for row in rows] == [2, 4]
    expected = run_training(create_small_network(), dataset, tmp_path / "control", SHORT_RECIPE)
    assert_same_weights(network, expected)


def test_tensorboard_block_of_the_manual(dataset, tmp_path, monkeypatch):
    (code,) = re.findall(
        r"```py\n(.*?)```", (REPOSITORY_ROOT / "docs/training.md").read_text(), re.DOTALL
    )
    writer = Mock()
    monkeypatch.setitem(
        sys.modules, "torch.utils.tensorboard", SimpleNamespace(SummaryWriter=lambda _: writer)
    )
    monkeypatch.chdir(tmp_path)
    train = partial(retina_nets.train, recipe=SHORT_RECIPE)
    exec(
        code.replace('"my_data"', repr(str(dataset))), {"retina_nets": SimpleNamespace(train=train)}
    )
    writer.add_scalar.assert_any_call("loss", read_log(tmp_path / "runs/logged")[1]["loss"], 4)


@pytest.mark.parametrize("form", ["arrays", "tensors", "paths", "concatenation"])
def test_torch_dataset_trains_like_its_directory(form, dataset, tmp_path):
    files = open_dataset(dataset)
    photos, labels, fovs = (np.stack(arrays) for arrays in zip(*files, strict=True))
    data = {
        "arrays": StackDataset(photos, labels, fovs),
        "tensors": TensorDataset(
            *map(torch.tensor, (photos.transpose(0, 3, 1, 2), labels[:, None] * 1.0, fovs))
        ),
        "paths": ListDataset((paths.photo, paths.label, paths.fov) for paths in files.files),
        "concatenation": ConcatDataset(
            [files[:2], Subset(StackDataset(photos, labels, fovs), [2, 3, 4])]
        ),
    }[form]
    recipe = SHORT_RECIPE.replace(validation_share=0 if form == "concatenation" else 0.2)
    expected = run_training(create_small_network(), dataset, tmp_path / "files", recipe)
    actual = run_training(create_small_network(), data, tmp_path / "items", recipe)
    assert_same_weights(actual, expected)
    assert actual.seen_photos == expected.seen_photos


def test_split_of_a_concatenation_keeps_missing_labels_unknown(dataset, tmp_path):
    partial_data = write_artery_vein_dataset(tmp_path, 2)
    (partial_data / "labels/artery/1.png").unlink()
    data = ConcatDataset([open_dataset(dataset), open_dataset(partial_data)])
    first, second = list_datasets(Subset(data, [-1, 0, 4]))
    assert [paths.photo.name for paths in (*first.files, *second.files)] == [
        "0.png",
        "4.png",
        "1.png",
    ]
    assert list(open_sample(second.files[0]).labels) == ["vessel", "vein"]
    assert sum(map(len, list_datasets(random_split(data, [3, 4])[0]))) == 3


def test_overridden_getitem_is_used(dataset):
    class MirroredDataset(VesselDataset):
        def __getitem__(self, index):
            return [array[:, ::-1] for array in super().__getitem__(index)]

    (adapted,) = list_datasets(MirroredDataset(dataset))
    np.testing.assert_array_equal(open_sample(adapted.files[0]).photo, PHOTO[:, ::-1])


@pytest.mark.parametrize("form", ["mapping", "stack", "indices"])
def test_labels_of_several_classes(form):
    photo, indices, _ = make_artery_vein_sample(0)
    masks = {"vein": indices == 2, "artery": indices == 1}
    label, arguments = {
        "mapping": (masks, {}),
        "stack": (torch.tensor(np.stack(list(masks.values()))), {"class_names": list(masks)}),
        "indices": (torch.tensor(indices).long(), {"label_values": {"vein": [2], "artery": [1]}}),
    }[form]
    (adapted,) = list_datasets(ListDataset([(photo, label)]), **arguments)
    assert adapted.class_names == list(masks)
    np.testing.assert_equal(
        {n: x.mask for n, x in open_sample(adapted.files[0]).labels.items()}, masks
    )


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ({"image": PHOTO, "mask": LABEL}, r"ListDataset\[1\] must be \(photo, label\).*not a dict"),
        ((PHOTO,), "not a tuple of length 1"),
        ((PHOTO, 3), r"label of ListDataset\[1\].*: 3"),
        ((PHOTO, LABEL[::2]), r"label of ListDataset\[1\] is 128x64"),
        ((PHOTO, np.stack([LABEL] * 2)), "has 2 channels"),
        ((PHOTO, {"vesel": LABEL}), r"has the classes \['vesel'\]"),
        ((PHOTO / 50 - 2, LABEL), r"ListDataset\[1\]: it has negative"),
        ((PHOTO, FOV), "marks 69% of the photo"),
    ],
)
def test_invalid_item_raises_before_the_first_step(item, message, tmp_path):
    network = create_small_network()
    with pytest.raises(RetinaNetsError, match=message):
        run_training(network, ListDataset([(PHOTO, LABEL), item]), tmp_path)
    assert not network.is_trained


@pytest.mark.parametrize(
    ("data", "message"),
    [([], "empty"), (ListDataset([]), "empty"), (ChainDataset([]), "map-style"), (3, "not 3")],
)
def test_invalid_data_raises(data, message, tmp_path):
    with pytest.raises(RetinaNetsError, match=message):
        run_training("unet", data, tmp_path)


@pytest.mark.parametrize("domain", ["fundus", "generic"])
def test_labelled_saturated_pixels_are_predicted(domain, tmp_path):
    recipe = RECIPE.replace(
        epochs=1, steps_per_epoch=60, patch_size=32, preprocessing={"domain": domain}
    )
    data = ListDataset(map(make_angiogram_sample, range(3)))
    run_training(create_small_network(), data, tmp_path, recipe)
    model = create_model(tmp_path)
    assert (model.preprocessing.domain, model.preprocessing.remove_glare) == (domain, False)
    report = retina_nets.evaluate(model, ListDataset([make_angiogram_sample(9)]))
    assert min(report.metrics["sensitivity"], report.metrics["precision"]) > 0.8


def test_unlabelled_glare_is_still_removed(tmp_path):
    photo = PHOTO.copy()
    photo[40:60, 40:60] = 255
    data = ListDataset([(photo, LABEL & (photo[..., 2] < 255))])
    assert run_training(
        create_small_network(), data, tmp_path, SHORT_RECIPE
    ).preprocessing.remove_glare


def test_generic_domain_cross_validates_on_every_pixel(tmp_path):
    def make_texture_sample(seed):
        pixels, label = make_angiogram_sample(seed)
        pixels[:, :20] = 0  # A fundus rule would take this for the background.
        return pixels, label

    recipe = SHORT_RECIPE.replace(preprocessing={"domain": "generic"})
    data = ListDataset(map(make_texture_sample, range(4)))
    report = retina_nets.cross_validate(
        create_small_network(), data, tmp_path, recipe, 2, progress=False
    )
    assert "whole frame" in report.protocol
    assert [counts.confusion.sum() for counts in report.scores.counts] == [96 * 96] * 4
    by_function = retina_nets.evaluate(lambda rgb: rgb[..., 0] > 200, data, domain="generic")
    assert by_function.scores.counts[0].confusion.sum() == 96 * 96
    for call in (
        partial(retina_nets.evaluate, np.max, data, domain="roads"),
        partial(recipe.replace, preprocessing={"domain": "roads"}),
    ):
        with pytest.raises(RetinaNetsError, match="Unknown domain 'roads'"):
            call()
