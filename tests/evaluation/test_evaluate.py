"""`evaluate` on networks, functions and files, and its reports."""

import json

import numpy as np
import pytest
import torch
from support.networks import create_perturbed_model
from support.processes import run_command
from support.synthetic import (
    make_artery_vein_sample,
    make_fundus_sample,
    make_noisy_prediction,
    save_image,
    write_dataset,
)
from torch.utils.data import Subset

import retina_nets
from retina_nets import RetinaNetsError, evaluate
from retina_nets.data.datasets import open_dataset
from retina_nets.data.reading import hash_pixels
from retina_nets.evaluation import METRICS


def threshold_red(rgb):
    return (rgb[..., 0] > 50) & (rgb[..., 0] < 170)


def test_predictions_are_compared_and_reported(dataset, tmp_path):
    for seed in range(5):
        save_image(tmp_path / "exact" / f"{seed}_pred.png", np.uint8(make_fundus_sample(seed)[1]))
        save_image(
            tmp_path / "noisy" / f"{seed}.png", np.uint8(255 * make_noisy_prediction(seed)[0])
        )
    paths = {"predictions": "exact", "compare": "noisy", "output": "out", "json": "report.json"}
    command = [
        "evaluate",
        f"--data={dataset}",
        *(f"--{key}={tmp_path / paths[key]}" for key in paths),
    ]
    assert "inside the field of view (from mask files)" in run_command(*command)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["f1"], report["auc"]) == (1, None)
    assert set(METRICS) <= set(report)
    comparison = report["comparison"]
    assert (
        0
        < comparison["intervals"]["f1"][0]
        < comparison["difference"]["f1"]
        < comparison["intervals"]["f1"][1]
    )
    assert (
        len(list((tmp_path / "out").glob("[!.]*.*")))
        == len(list((tmp_path / "out/errors").iterdir()))
        == 5
    )
    whole_frame = evaluate(tmp_path / "noisy", dataset, whole_frame=True)
    assert whole_frame.metrics["precision"] < comparison["metrics"]["precision"]
    run_command(*command)
    (tmp_path / "out" / "report.md").write_text("notes")
    assert "report.md was edited" in run_command(*command, exit_code=1)


def test_model_function_and_files_score_the_same(model, dataset, tmp_path):
    data = open_dataset(dataset)[:2]
    retina_nets.predict_files(model, dataset / "images", tmp_path / "png", probabilities=True)
    (tmp_path / "npy").mkdir()
    for index, sample in enumerate(data):
        np.save(
            tmp_path / "npy" / f"{index}.npy",
            retina_nets.predict(model, sample.photo).probability[None],
        )
    expected = evaluate(model, data).metrics
    for method in (
        tmp_path / "png",
        tmp_path / "npy",
        lambda rgb: torch.tensor(retina_nets.predict(model, rgb).probability),
    ):
        assert evaluate(method, data).metrics["f1"] == pytest.approx(expected["f1"], abs=1e-4)
    assert evaluate(tmp_path / "npy", data).metrics == expected


def test_mask_has_no_auc_and_one_image_no_interval(dataset):
    report = evaluate(threshold_red, Subset(open_dataset(dataset), [3]))
    assert (report.images, report.metrics["f1"], report.metrics["auc"]) == (["3.png"], 1, None)
    assert report.to_dict()["intervals"] == {}
    assert "interval" not in report.to_markdown()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda rgb: rgb[::2, :, 0] > 9, r"has shape \(64, 128\)"),
        (lambda rgb: rgb, r"shape \(128, 128, 3\)"),
        (lambda rgb: rgb[..., 0] / 20 - 4, "Apply a sigmoid"),
        (lambda rgb: rgb[..., 0] * np.nan, "from nan"),
        (lambda rgb: None, "numeric"),
        (lambda rgb: {"vesel": threshold_red(rgb)}, "Did you mean vessel"),
    ],
)
def test_invalid_function_output_raises(function, message, dataset):
    with pytest.raises(RetinaNetsError, match=message):
        evaluate(function, dataset)


def test_pickled_npy_is_refused(dataset, tmp_path):
    np.save(tmp_path / "0.npy", np.array([{}], object))
    with pytest.raises(RetinaNetsError, match=r"not a numeric \.npy"):
        evaluate(tmp_path, open_dataset(dataset)[:1])


def test_index_labels_and_predictions_need_a_mapping(tmp_path):
    write_dataset(tmp_path, 2, make_sample=make_artery_vein_sample)
    values = {"artery": [1], "vein": [2]}
    for arguments in ({}, {"label_values": values}):
        with pytest.raises(RetinaNetsError, match="values 0, 1, 2"):
            evaluate(tmp_path / "labels", tmp_path, **arguments)
    report = evaluate(
        tmp_path / "labels",
        tmp_path,
        label_values=values,
        prediction_values={"artery": [1, 2], "vein": [2]},
    )
    assert report.class_metrics["vein"]["f1"] == report.class_metrics["artery"]["sensitivity"] == 1
    assert report.class_metrics["artery"]["precision"] < 0.8


def test_ignored_pixels_are_not_counted(tmp_path):
    write_dataset(tmp_path, 2, make_sample=make_artery_vein_sample)
    report = evaluate(threshold_red, tmp_path, label_values={"vessel": [1], "ignore": [2]})
    assert report.metrics["f1"] == 1


def test_several_classes_from_a_model_and_from_its_files(artery_vein_dataset, tmp_path):
    model = create_perturbed_model("unet", class_names=["vessel", "artery", "vein"])
    model.head.bias.data += 3
    retina_nets.predict_files(model, artery_vein_dataset / "images", tmp_path / "masks")
    report = evaluate(
        model, artery_vein_dataset, compare=tmp_path / "masks", output=tmp_path / "out"
    )
    classes = report.to_dict()["classes"]
    assert {
        name: classes[name]["comparison"]["difference"]["f1"] for name in classes
    } == dict.fromkeys(model.class_names, 0)
    assert (tmp_path / "out" / "errors" / "0_errors_vein.png").exists()
    model.set_classes(["a", "b", "c"])
    with pytest.raises(RetinaNetsError, match=r"\['a', 'b', 'c'\], but the data"):
        evaluate(model, artery_vein_dataset)


@pytest.mark.filterwarnings("ignore:.*marks no vessel")
def test_only_empty_labels_raise(tmp_path):
    write_dataset(tmp_path, 1)
    save_image(tmp_path / "labels" / "0.png", np.zeros((128, 128), bool))
    with pytest.raises(RetinaNetsError, match="No label marks"):
        evaluate(threshold_red, tmp_path)


def test_seen_photos_are_left_out(dataset):
    model = retina_nets.create_model("dunet.drive")
    model.seen_photos = [hash_pixels(make_fundus_sample(seed)[0]) for seed in range(4)]
    report = evaluate(model, dataset)
    assert (report.images, len(report.left_out)) == (["4.png"], 4)
    model.seen_photos.append(hash_pixels(make_fundus_sample(4)[0]))
    with pytest.raises(RetinaNetsError, match="trained on every photo"):
        evaluate(model, dataset)
    assert "5 of them seen" in evaluate(model, dataset, include_seen=True).protocol
