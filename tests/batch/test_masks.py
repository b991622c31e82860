"""`retina-nets predict` on directories."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin
from support.networks import create_perturbed_model
from support.processes import TORCHRUN, run_command, run_python
from support.synthetic import make_fundus_sample, save_image

import retina_nets
from retina_nets import RetinaNetsError
from retina_nets.batch.runner import run_batch
from retina_nets.batch.task import BatchTask
from retina_nets.inference import predictor
from retina_nets.inference.predict import Options
from retina_nets.utils.output_directory import lock_directory


def write_photos(*names, first_seed=0):
    photos = (make_fundus_sample(seed)[0] for seed in range(first_seed, first_seed + len(names)))
    return [save_image(Path(name), photo) for name, photo in zip(names, photos, strict=True)]


def run_predict(*arguments, output="out", exit_code=0):
    options = "--output", output, "--working-diameter", "120", "--quiet"
    return run_command("predict", *arguments, *options, exit_code=exit_code)


def read_table(directory="out"):
    with Path(directory, "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_outputs():
    return {path: path.read_bytes() for path in Path("out").rglob("*.png")}


def assert_masks_match_their_photos(model):
    for row in read_table():
        expected = retina_nets.predict(model, row["photo"], working_diameter=120).mask
        assert np.array_equal(np.asarray(Image.open(Path("out", row["mask"]))) > 0, expected)


def test_colliding_stems_get_longer_names(model):
    write_photos("a/x.png", "a/x.tif", "a/X.bmp", "a/x_2.png", "a/nested/x.png", "b/x.png")
    Path("a/nested/loop").symlink_to(Path("a").absolute())
    run_predict("a", "b", "a/x.png")
    names = ["X.bmp", "nested/x", "a/x.png", "x.tif", "x_2", "b/x.png"]
    assert [row["mask"] for row in read_table()] == [f"{name}_mask.png" for name in names]
    assert_masks_match_their_photos(model)


def test_names_that_macos_treats_as_one_file_collide():
    write_photos("a/\u00fc.png", "a/u\u0308.bmp")
    run_predict("a")
    assert [row["mask"][-13:] for row in read_table()] == [".bmp_mask.png", ".png_mask.png"]


def test_name_survives_a_new_sibling_and_a_move(model):
    write_photos("a/x.png")
    run_predict("a")
    write_photos("a/x.bmp", first_seed=1)
    assert "1 done, 1 done before" in run_predict("a")
    Path("a").rename("moved")
    assert "0 done, 2 done before" in run_predict("moved")
    assert [row["mask"] for row in read_table()] == ["x.bmp_mask.png", "x_mask.png"]
    assert_masks_match_their_photos(model)


def test_second_run_preserves_existing_outputs(model):
    write_photos("a/x.png", "b/x.png", "b/y.png")
    run_predict("a")
    outputs = read_outputs()
    assert "2 done, 0 done before" in run_predict("b")
    assert outputs.items() <= read_outputs().items()
    assert [row["name"] for row in read_table()] == ["a/x.png", "b/x.png", "y.png"]
    assert_masks_match_their_photos(model)


def test_every_file_is_reported_or_counted(model):
    (path,) = write_photos("a/no_suffix.png")
    path.rename("a/no_suffix")
    write_photos("a/photo.avif", "a/.hidden/x.png")
    for name in ("notes.txt", "._x.png", "photo2.heic"):
        Path("a", name).write_text("text")
    results = retina_nets.predict_files(model, "a", "out", Options(working_diameter=120))
    statuses = {Path(result.photo).name: result.status for result in results}
    assert statuses == {"no_suffix": "done", "photo.avif": "done", "photo2.heic": "error"}
    assert results.non_image_count == 3


def test_outputs_neither_replace_nor_become_inputs():
    paths = write_photos("a/x.png", "a/x_mask.png", "a/y.png")
    contents = [path.read_bytes() for path in paths]
    assert "would replace an input" in run_predict("a", "--overwrite", output="a", exit_code=1)
    assert "0 done, 2 done before, 1 failed" in run_predict("a", output="a", exit_code=1)
    assert "3 done, 0 done before" in run_predict("a", output="elsewhere")
    assert [path.read_bytes() for path in paths] == contents


def test_restart_skips_only_unchanged_photos():
    write_photos("a/0.png", "a/1.png", "a/2.png")
    run_predict("a")
    write_photos("a/0.png", first_seed=9)
    Path("out/1_overlay.png").unlink()
    assert "2 done, 1 done before" in run_predict("a")
    assert [row["status"] for row in read_table()] == ["done"] * 3
    assert "3 done, 0" in run_predict("a", "--flips")
    assert "3 done, 0" in run_predict("a", "--flips", "--model", "dunet")


def test_edited_mask_is_replaced_only_with_overwrite():
    write_photos("x.png")
    run_predict("x.png")
    mask_path = save_image(Path("out/x_mask.png"), make_fundus_sample(5)[1])
    edited = mask_path.read_bytes()
    assert "1 with edits" in run_predict("x.png", "--probabilities")
    assert Path("out/x_probability.png").exists()
    assert "1 with edits" in run_predict("x.png", "--flips")
    assert (mask_path.read_bytes(), read_table()[0]["status"]) == (edited, "edited")
    assert "was kept as x_mask.backup-1.png" in run_predict("x.png", "--flips", "--overwrite")
    assert mask_path.read_bytes() != edited == Path("out/x_mask.backup-1.png").read_bytes()
    assert read_table()[0]["status"] == "done"


def test_unknown_file_is_replaced_only_with_overwrite():
    write_photos("a/x.png", "a/y.png")
    content = save_image(Path("out/x_mask.png"), make_fundus_sample(5)[1]).read_bytes()
    output = run_predict("a", exit_code=1)
    assert "x.png: x_mask.png is not in the output manifest" in output
    assert "1 done" in output
    run_predict("a", "--overwrite")
    assert Path("out/x_mask.backup-1.png").read_bytes() == content


def test_new_task_is_one_class(model):
    class BrightnessTask(BatchTask):
        table_filename, columns, suffixes = "brightness.csv", ("name", "mean"), ("_mean.txt",)

        def describe_photo(self, photo, prediction):
            return {"mean": photo.mean()}, {"_mean.txt": lambda: b"%d" % photo.mean()}

    save_image(Path("x.png"), photo := make_fundus_sample(0)[0])
    for is_cached in (False, True):
        (result,) = run_batch(BrightnessTask(), model, "x.png", "out", Options(None, 120))
        assert (result.row, result.is_cached) == (
            {"name": "x.png", "mean": photo.mean()},
            is_cached,
        )
    assert Path("out/x_mean.txt").read_text() == str(int(photo.mean()))


def test_rerun_updates_probabilities_that_it_does_not_request():
    write_photos("x.png")
    run_predict("x.png", "--probabilities")
    run_predict("x.png", "--model", "dunet.drive")
    probability, mask = (
        np.asarray(Image.open(f"out/x_{kind}.png")) for kind in ("probability", "mask")
    )
    assert np.array_equal(probability > 32767, mask > 0)


def test_failed_rerun_deletes_nothing():
    (path,) = write_photos("x.png")
    run_predict("x.png")
    outputs = read_outputs()
    save_image(Path("fov.png"), np.ones((50, 50), bool))
    run_predict("x.png", "--fov", "fov.png", exit_code=1)
    path.write_bytes(b"")
    run_predict("x.png", exit_code=1)
    assert read_outputs() == outputs
    assert read_table()[0]["status"] == "error"


@pytest.mark.parametrize("error_type", [MemoryError, torch.OutOfMemoryError])
def test_no_input_stops_the_others(error_type, monkeypatch):
    write_photos("a/=good.png", f"a/{'n' * 250}.png")
    save_image(Path("a/large.png"), make_fundus_sample(0)[0][:100])
    Path("a/bad.jpg").write_text("<html>")
    os.mkfifo("a/fifo.png")
    compute_sigmoids = predictor.Predictor._compute_sigmoids

    def exhaust_memory(self, images):
        if images.shape[2] < 110:
            raise error_type
        return compute_sigmoids(self, images)

    monkeypatch.setattr(predictor.Predictor, "_compute_sigmoids", exhaust_memory)
    output = run_predict("a", "missing.png", exit_code=1).lower()
    for cause in (
        "bad.jpg: not an image",
        "missing.png: no such file",
        "regular file",
        "too long",
        "memory",
    ):
        assert cause in output
    first, *others = read_table()
    assert (first["status"], first["mask"], first["model"]) == (
        "done",
        "'=good_mask.png",
        "dt_net.general",
    )
    assert [(row["status"], row["vessel_density"]) for row in others] == [("error", "")] * 5


@pytest.mark.parametrize("is_edited", [False, True])
def test_foreign_or_edited_table_is_preserved(is_edited):
    write_photos("x.png")
    if is_edited:
        run_predict("x.png", output=".")
    Path("results.csv").write_text("the user's")
    assert "another output directory" in run_predict("x.png", output=".", exit_code=1)
    assert Path("results.csv").read_text() == "the user's"


def test_one_run_holds_a_directory():
    write_photos("x.png")
    with lock_directory(Path("out")):
        assert "Another run" in run_predict("x.png", exit_code=1)
    run_predict("x.png")


def test_outputs_have_no_metadata():
    notes, exif = PngImagePlugin.PngInfo(), Image.Exif()
    notes.add_text("Patient", "Secret Name")
    exif[0x010E] = "Secret Name"
    save_image(Path("x.png"), make_fundus_sample(0)[0], pnginfo=notes, exif=exif)
    run_predict("x.png", "--probabilities")
    assert len(read_outputs()) == 3
    assert not any(
        b"Secret" in path.read_bytes() for path in Path("out").rglob("*") if path.is_file()
    )


def test_several_classes_get_one_mask_each():
    write_photos("x.png")
    create_perturbed_model("unet", class_names=["vessel", "artery", "vein"]).save_pretrained("net")
    run_predict("x.png", "--model", "net", "--no-overlays")
    assert {path.name for path in read_outputs()} == {
        "x_mask.png",
        "x_mask_artery.png",
        "x_mask_vein.png",
    }


def test_thread_count_is_restored_and_changes_no_mask(model, set_thread_count):
    write_photos(*(f"a/{index}.png" for index in range(5)))
    set_thread_count(3)
    run_predict("a")
    assert torch.get_num_threads() == 3
    assert_masks_match_their_photos(model)


def test_missing_device_and_process_group_raise(model, monkeypatch):
    write_photos("x.png")
    assert "'cuda:99' is not available" in run_predict("x.png", "--device", "cuda:99", exit_code=1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RetinaNetsError, match="no process group"):
        retina_nets.predict_files(model, "x.png", "out")


@pytest.mark.slow
def test_two_processes_do_every_photo_once(model):
    write_photos(*(f"a/{index}.png" for index in range(5)))
    output = run_python(
        *TORCHRUN,
        "-m",
        "retina_nets",
        "predict",
        "a",
        "--output=out",
        "--working-diameter=120",
        "--cpu",
    )
    assert output.count("5 done, 0 done before, 0 failed") == 1
    assert len(read_table()) == 5
    assert_masks_match_their_photos(model)
