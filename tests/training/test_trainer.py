"""Recipes and entire runs."""

import copy
import json
import socket
from collections import defaultdict
from pathlib import Path

import pytest
import segmentation_models_pytorch as smp
import torch
from support.processes import TORCHRUN, run_command, run_python
from support.synthetic import (
    TINY_RECIPE,
    make_fundus_sample,
    save_image,
    write_artery_vein_dataset,
    write_dataset,
)
from support.training import (
    RECIPE,
    SHORT_RECIPE,
    assert_same_weights,
    create_small_network,
    interrupt_training,
    patch_batch_at_step,
    run_training,
)
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import Subset

import retina_nets
from retina_nets import RetinaNetsError, create_model
from retina_nets.data.datasets import open_dataset
from retina_nets.errors import CheckpointError
from retina_nets.training import Recipe, list_recipes, load_recipe, loader
from retina_nets.training.cross_validation import assign_folds

OPTIONS = [
    f"--set={s}"
    for s in (
        "steps_per_epoch=25",
        "epochs=2",
        "patch_size=48",
        "preprocessing.smallest_diameter=120",
    )
] + ["--cpu"]


@pytest.mark.parametrize("name", list_recipes())
def test_every_bundled_recipe_trains(name, artery_vein_dataset, tmp_path):
    recipe = (
        load_recipe(name)
        .replace(**TINY_RECIPE)
        .replace(epochs=1, steps_per_epoch=2, classes=None, batch_size=2)
    )
    recipe = Recipe(**vars(recipe) | {"class_weights": {}})
    source = "ma_dunet" if name == "ma_dunet_paper" else "dt_net"
    assert (
        run_training(source, artery_vein_dataset, tmp_path, recipe).config.history.runs[-1].steps
        == 2
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("epoch=3", "Did you mean epochs"),
        ("epochs=0", "epochs must be a positive integer"),
        ("epochs='3'", "epochs must be of type int"),
        ("loss.dyce=1", "Did you mean dice"),
        ("loss.dice=-1", "loss.dice must be at least 0"),
        ("learning_rate=nan", "learning_rate"),
        ("widen=['CHASEDB1']", "Did you mean CHASE_DB1"),
        ("classes=['vesel']", "Did you mean vessel"),
        ("class_weights.artery=2", "class_weights 'artery'"),
        ("label_values.artery=1", "label_values.artery"),
        ("arguments.heads=3", "heads=3"),
        ("arguments.widths=16", "widths"),
    ],
)
def test_invalid_setting_gives_one_line(setting, message, dataset, tmp_path):
    output = run_command(
        "train", "--data", dataset, "--output", tmp_path, "--set", setting, exit_code=1
    )
    assert message in output
    assert len(output.splitlines()) == 1


def test_recipe_file_with_a_byte_order_mark(tmp_path):
    (tmp_path / "recipe.toml").write_text("epochs = 7", "utf-8-sig")
    assert load_recipe(tmp_path / "recipe.toml").epochs == 7


def test_command_learns_and_records_the_run(dataset, tmp_path):
    run, unseen = tmp_path / "run", write_dataset(tmp_path / "unseen", 2, first_seed=50)
    command = ["train", "--model=ma_dunet", f"--data={dataset}", f"--output={run}", *OPTIONS]
    run_command(*command)
    assert "validation_f1" in (run / "log.csv").read_text()
    assert (run / "loss.png").stat().st_size > 1000
    output = run_command("evaluate", f"--model={run}", f"--data={unseen}", "--store")
    config = json.loads((run / "config.json").read_text())
    f1 = config["history"]["scores"][0]["metrics"]["f1"]
    assert f1 > 0.8
    assert f"| f1 | {f1:.4f} |" in output
    assert (config["history"]["runs"][0]["photos"], len(config["seen_photos"])) == (4, 5)
    assert str(dataset) not in json.dumps(config) + (run / "README.md").read_text()
    assert "not empty" in run_command(*command, exit_code=1)


def test_pretrained_network_fine_tunes_to_artery_and_vein(artery_vein_dataset, tmp_path):
    run, unseen = tmp_path / "run", write_artery_vein_dataset(tmp_path / "unseen", 2, first_seed=50)
    run_command(
        "train",
        "--recipe=fine_tune",
        "--data",
        artery_vein_dataset,
        "--output",
        run,
        *OPTIONS,
        "--set=learning_rate=0.02",
    )
    model = create_model(run)
    assert model.class_parents == {"artery": "vessel", "vein": "vessel"}
    assert len(model.config.history.runs) > 1
    class_metrics = retina_nets.evaluate(model, unseen).class_metrics
    assert [metrics["f1"] > 0.75 for metrics in class_metrics.values()] == [True] * 3


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_resume_is_exact(memory_format, dataset, tmp_path, monkeypatch):
    recipe = RECIPE.replace(
        steps_per_epoch=4, augmentation={"camera": 0.5, "lesions": 0.5, "artifacts": 0.5}
    )
    initial = create_model("dt_net", pretrained=True).to(memory_format=memory_format)
    expected = run_training(copy.deepcopy(initial), dataset, tmp_path / "uninterrupted", recipe)
    interrupted = copy.deepcopy(initial)
    interrupt_training(monkeypatch, 6, interrupted, dataset, tmp_path / "run", recipe)
    for model in (interrupted, initial):  # The modified object, then the original weights
        resumed = run_training(model, dataset, tmp_path / "run", recipe, resume=True)
        assert_same_weights(resumed, expected)
        assert len(resumed.config.history.runs) == len(expected.config.history.runs) > 1


@pytest.mark.parametrize("rename_count", range(7))
def test_resume_after_a_kill_during_a_save(rename_count, dataset, tmp_path, monkeypatch):
    expected = run_training("unet", dataset, tmp_path / "uninterrupted", SHORT_RECIPE)
    replace, permits = Path.replace, iter(range(rename_count))

    def replace_until_killed(path, target):
        if next(permits, None) is None:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as context:
        context.setattr(Path, "replace", replace_until_killed)
        with pytest.raises(KeyboardInterrupt):
            run_training("unet", dataset, tmp_path / "run", SHORT_RECIPE)
    run_training("unet", dataset, tmp_path / "run", SHORT_RECIPE, resume=True)
    assert_same_weights(create_model(tmp_path / "run"), expected)


@pytest.mark.parametrize("change", ["recipe", "starting weights", "photos", "labels"])
def test_resume_with_other_inputs_raises(change, tmp_path):
    data = write_dataset(tmp_path / "data", 2)
    run_training("dunet.drive", data, tmp_path / "run", SHORT_RECIPE)
    if change in ("photos", "labels"):
        photo, label, _ = make_fundus_sample(9)
        save_image(data / "images/0.png", photo) if change == "photos" else save_image(
            data / "labels/0.png", label
        )
    name = "dunet" if change == "starting weights" else "dunet.drive"
    recipe = SHORT_RECIPE.replace(seed=int(change == "recipe"))
    with pytest.raises(RetinaNetsError, match=f"cannot resume with other .*{change}"):
        run_training(name, data, tmp_path / "run", recipe, resume=True)


@pytest.mark.filterwarnings("ignore:.*(multi-threaded|worker processes)")
def test_worker_count_changes_nothing(dataset, tmp_path):
    recipe = RECIPE.replace(epochs=1, steps_per_epoch=20, augmentation={"camera": 0.3})
    assert_same_weights(
        *(run_training("unet", dataset, tmp_path / str(n), recipe, workers=n) for n in (0, 3))
    )


@pytest.mark.parametrize(("is_fork_safe", "expected"), [(True, 4), (False, 0)])
def test_default_workers_are_never_spawned(is_fork_safe, expected, monkeypatch):
    monkeypatch.setattr(loader, "IS_FORK_SAFE", is_fork_safe)
    monkeypatch.setattr("os.process_cpu_count", lambda: 8)
    assert loader.choose_worker_count(torch.device("cuda")) == expected
    assert loader.choose_worker_count(torch.device("cpu")) == 0


def test_optimizers_follow_the_schedule(dataset, tmp_path):
    rates = defaultdict(list)

    def record_rate(optimizer, *_):
        rates[type(optimizer).__name__].append(max(g["lr"] for g in optimizer.param_groups))

    with register_optimizer_step_pre_hook(record_rate):
        run_training(create_small_network(), dataset, tmp_path, SHORT_RECIPE)
    assert rates["Muon"] == pytest.approx([0.02, 0.015, 0.01, 0.005])
    assert rates["AdamW"] == pytest.approx([0.004, 0.003, 0.002, 0.001])


def test_edited_files_of_a_run_are_kept(dataset, tmp_path, monkeypatch):
    arguments = "unet", dataset, tmp_path, SHORT_RECIPE
    interrupt_training(monkeypatch, 3, *arguments)
    (tmp_path / "log.csv").write_text("my notes")
    with pytest.warns(UserWarning, match="log.csv was kept"):
        run_training(*arguments, resume=True)
    assert (tmp_path / "log.backup-1.csv").read_text() == "my notes"
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 3


def test_no_file_of_a_run_has_a_directory_name(tmp_path):
    names = ["private_cohort", "private_clinic"]
    data = [write_dataset(tmp_path / name, 1, seed) for seed, name in enumerate(names)]
    recipe = SHORT_RECIPE.replace(
        sampling_weights={names[1]: 2, "DRIVE": 3},
        widen=names,
        narrow=names[:1],
        ignore_edges=names,
    )
    model = run_training(create_small_network(), data, tmp_path / "run", recipe)
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert [path.name for path in files if b"private_" in path.read_bytes()] == []
    stored = model.config.history.runs[0].recipe
    assert stored["sampling_weights"] == {"custom_1": 2, "DRIVE": 3}
    assert stored["widen"] == ["custom_0", "custom_1"]


@pytest.mark.slow
def test_compiled_run_matches_eager(dataset, tmp_path):
    recipe = SHORT_RECIPE.replace(
        arguments={"widths": [8, 8]}, optimizer="adamw", learning_rate=1e-3
    )
    torch.compiler.reset()
    with torch._dynamo.config.patch(error_on_recompile=True):
        compiled, eager = (
            run_training("dunet", dataset, tmp_path / str(c), recipe, compile=c)
            for c in (True, False)
        )
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict(), rtol=0, atol=5e-3)


def test_bfloat16_precision_is_applied(dataset, tmp_path):
    model, dtypes = create_model("unet"), set()
    model.head.register_forward_hook(lambda module, _, y: dtypes.add((module.training, y.dtype)))
    run_training(model, dataset, tmp_path, SHORT_RECIPE.replace(precision="bfloat16"))
    assert dtypes == {(True, torch.bfloat16), (False, torch.float32)}


def test_nan_stops_the_run_and_keeps_the_last_checkpoint(dataset, tmp_path, monkeypatch):
    patch_batch_at_step(monkeypatch, 11, lambda batch: (batch[0] * torch.nan, *batch[1:]))
    with pytest.raises(RetinaNetsError, match=r"NaN.*step 11.*last valid"):
        run_training("dunet", dataset, tmp_path)
    checkpoint = create_model(tmp_path)
    assert checkpoint.config.history.runs[0].steps == 8
    assert all(tensor.isfinite().all() for tensor in checkpoint.state_dict().values())


def test_time_budget_ends_the_run(dataset, tmp_path):
    trained = run_training("unet", dataset, tmp_path, RECIPE.replace(epochs=10**6, minutes=0.005))
    assert 1 <= trained.config.history.runs[0].steps < 10**4


def test_fine_tuning_keeps_the_runs_and_drops_the_scores(dataset, tmp_path):
    base = create_model("dunet.drive")
    tuned = run_training("dunet.drive", dataset, tmp_path, SHORT_RECIPE.replace(preprocessing=None))
    assert [run.datasets for run in tuned.config.history.runs] == [["DRIVE"], ["custom"]]
    assert not tuned.config.history.scores
    assert tuned.preprocessing == base.preprocessing
    assert set(tuned.seen_photos) > set(base.seen_photos)


@pytest.mark.parametrize(
    ("recipe", "message"), [("fine_tune", "random weights"), ("baseline", r"arguments\.widths")]
)
def test_recipe_that_contradicts_a_network_object_raises(recipe, message, dataset, tmp_path):
    with pytest.raises(RetinaNetsError, match=message):
        run_training(create_model("dt_net"), dataset, tmp_path, recipe)


@pytest.mark.parametrize(
    "freeze", [lambda m: m.freeze_encoder(), lambda m: m.encoder.requires_grad_(False)]
)
def test_frozen_encoder_is_unchanged(freeze, model, dataset, tmp_path):
    frozen = copy.deepcopy(model)
    freeze(frozen)
    run_training(frozen, dataset, tmp_path, SHORT_RECIPE)
    assert_same_weights(frozen.encoder, model.encoder)
    assert not torch.equal(frozen.head.weight, model.head.weight)


def test_freeze_norms_lasts_for_one_run(model, dataset, tmp_path):
    recipe, trained = SHORT_RECIPE.replace(freeze_norms=True), copy.deepcopy(model)
    run_training(trained, dataset, tmp_path / "trained", recipe)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            assert_same_weights(trained.get_submodule(name), module)
    assert not torch.equal(trained.head.weight, model.head.weight)
    assert all(parameter.requires_grad for parameter in trained.parameters())
    with pytest.raises(RetinaNetsError, match="freeze_norms=true, but the network has random"):
        run_training("unet", dataset, tmp_path / "random", recipe)


def test_unreadable_photo_leaves_the_network_unchanged(model, tmp_path):
    network = copy.deepcopy(model)
    expected = copy.deepcopy(network)
    write_dataset(tmp_path / "data", 2)
    (tmp_path / "data/images/0.png").write_bytes(b"not an image")
    recipe = SHORT_RECIPE.replace(preprocessing={"smallest_diameter": 256})
    with pytest.raises(RetinaNetsError, match=r"0\.png"):
        run_training(network, tmp_path / "data", tmp_path / "run", recipe)
    assert_same_weights(network, expected)
    assert network.config == expected.config


def test_smp_network_trains_and_evaluates(dataset, tmp_path):
    def create_network():
        return smp.Unet("tu-test_resnet", encoder_weights=None, decoder_channels=(16,) * 5)

    network = create_network()
    data = open_dataset(dataset)
    with pytest.warns(UserWarning, match="no attribute `preprocessing`"):
        retina_nets.evaluate(network, data[:1])
    recipe = RECIPE.replace(steps_per_epoch=50, patch_size=64)
    assert run_training(network, Subset(data, [0, 1, 2]), tmp_path, recipe) is network
    report = retina_nets.evaluate(network, data)
    assert report.images == ["3.png", "4.png"]
    assert report.metrics["f1"] > 0.6
    restored = retina_nets.from_pretrained(tmp_path, network=create_network())
    assert restored.preprocessing == recipe.preprocessing
    assert retina_nets.evaluate(restored, data).metrics == report.metrics


def test_network_that_cannot_be_saved_raises_before_the_first_step(dataset, tmp_path):
    network = create_small_network()
    network.head = torch.nn.Conv2d(8, 1, 3, padding=1)
    with pytest.raises(CheckpointError):
        run_training(network, dataset, tmp_path)
    assert not network.is_trained


def test_folds_keep_both_eyes_together(tmp_path):
    for seed in range(8):
        for directory, pixels in zip(("images", "labels"), make_fundus_sample(seed), strict=False):
            save_image(tmp_path / directory / f"child{seed // 2}_{'LR'[seed % 2]}.png", pixels)
    dataset = open_dataset(tmp_path)
    assert sorted(assign_folds(dataset, None, seed=0, preprocessing=RECIPE.preprocessing)) == [
        [0, 1],
        [2, 3],
        [4, 5],
        [6, 7],
    ]
    with pytest.raises(RetinaNetsError, match="for 4 subjects"):
        assign_folds(dataset, 5, seed=0, preprocessing=RECIPE.preprocessing)


def test_cross_validation_scores_each_photo_once(dataset, tmp_path):
    output = run_command(
        "train", "--model=unet", "--folds=2", "--data", dataset, "--output", tmp_path, *OPTIONS
    )
    report = json.loads((tmp_path / "report.json").read_text())
    assert "5 images in 2-fold" in output
    assert sorted(row["image"] for row in report["per_image"]) == [f"{n}.png" for n in range(5)]
    assert report["f1"] > 0.75
    first, second = (set(create_model(tmp_path / f"fold_{n}").seen_photos) for n in (1, 2))
    assert len(first ^ second) == 5


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "accelerate"])
def test_two_processes_train_one_checkpoint(launcher, dataset, tmp_path):
    command = TORCHRUN
    if launcher == "accelerate":
        pytest.importorskip("accelerate")
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        command = "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"
        command += "--main_process_ip=127.0.0.1", f"--main_process_port={port}"
    run_python(
        *command,
        "-m",
        "retina_nets",
        "train",
        "--data",
        dataset,
        "--output",
        tmp_path / "run",
        *OPTIONS,
    )
    unseen = write_dataset(tmp_path / "unseen", 2, first_seed=50)
    assert retina_nets.evaluate(tmp_path / "run", unseen).metrics["f1"] > 0.8
    assert create_model(tmp_path / "run").config.history.runs[0].processes == 2
