"""`retina-nets measure`: the tables, the saved files and their edits."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image
from support.processes import run_command
from support.study import SIZE, read_saved_mask, read_table, write_photo
from support.synthetic import SAMPLE_PATH, save_image

import retina_nets
from retina_nets import Quality, RetinaNetsError
from retina_nets.batch import records

ARTERY_PATH = Path("study/a_mask_artery.png")


def measure_saved_files(prefix):
    """This is the manual's way to repeat a row."""
    metadata = json.loads(Path(f"{prefix}_metadata.json").read_text())
    names = "artery", "vein", "optic_disc", "fov", "visible"
    return retina_nets.measure_masks(
        vessel=f"{prefix}_mask.png",
        **{name: f"{prefix}_mask_{name}.png" for name in names},
        **metadata | {"quality": Quality(**metadata["quality"])},
    ).to_row()


def widen_arteries():
    return cv2.dilate(read_saved_mask(ARTERY_PATH).view(np.uint8), np.ones((3, 3))) > 0


@pytest.fixture
def results(run_study):
    write_photo("photos/a.png", 0)
    write_photo("photos/b.png", 1)
    return run_study()


def test_command_measures_the_sample_photo():
    save_image(Path("photos/astronaut.png"), skimage.data.astronaut())
    Path("photos/empty.jpg").touch()
    shutil.copy(SAMPLE_PATH, "photos/eye.jpg")
    command = "measure", "photos", "--output", "study", "--microns-per-pixel", 9, "--quiet"
    assert "2 done, 0 done before, 1 failed, 1 not gradable" in run_command(*command, exit_code=1)
    assert "0 done, 2 done before" in run_command(*command, exit_code=1)
    other, empty, eye = table = read_table("study/measurements.csv")
    assert [row["valid"] for row in table] == ["False", "False", "True"]
    assert (other["vessel_density"], empty["error"]) == ("", "empty.jpg: the file is empty")
    model = retina_nets.create_model("dt_net.anatomy")
    assert (eye["eye"], eye["weights"]) == ("left", model.compute_digest()[:16])
    expected = retina_nets.measure(retina_nets.predict(model, SAMPLE_PATH), 9).to_row()
    assert measure_saved_files("study/eye") == expected
    assert {key: eye[key] for key in expected} == {
        key: "" if value is None else str(value) for key, value in expected.items()
    }
    assert float(eye["vein_width_um"]) == pytest.approx(9 * float(eye["vein_width"]), rel=1e-4)
    assert sum(path.stat().st_size for path in Path("study").glob("eye_*")) < 300_000


def test_vessels_give_the_mean_width(results):
    for name, result in results.items():
        vessels = [
            (float(row["width"]), float(row["length"]))
            for row in read_table("study/vessels.csv")
            if row["name"] == name and "vein_width" in row["fields"].split()
        ]
        widths, lengths = np.transpose(vessels)
        assert len(vessels) == 6
        assert np.average(widths, weights=lengths) == pytest.approx(result.vein_width, rel=1e-4)


def test_preview_is_the_field_of_view(results):
    preview, photo = (
        np.asarray(Image.open(path), float) for path in ("study/a_preview.jpg", "photos/a.png")
    )
    assert np.abs(preview - photo[2:-1, 2:-1]).mean() < 6


def save_antialiased(mask, path):
    Image.fromarray(cv2.GaussianBlur(mask * np.uint8(255), (3, 3), 0.5)).save(path)


def save_on_transparent_background(mask, path):
    Image.fromarray(np.dstack([np.full((*mask.shape, 3), 255), mask * 255]).astype("u1")).save(path)


@pytest.mark.parametrize(
    "mode", ["1", "RGB", "RGBA", "P", save_antialiased, save_on_transparent_background]
)
def test_edited_mask_is_measured(mode, results, run_study):
    artery, vein = widen_arteries(), read_saved_mask("study/a_mask_vein.png")
    if isinstance(mode, str):
        Image.fromarray(artery).convert(mode).save(ARTERY_PATH)
    else:
        mode(artery, ARTERY_PATH)
    content = ARTERY_PATH.read_bytes()
    a, b = run_study().values()
    assert (a.status, a.edits, a.valid, b.is_cached) == ("edited", "mask_artery", True, True)
    assert a.artery_width == pytest.approx(results["a.png"].artery_width + 2.4, abs=0.4)
    visible = read_saved_mask("study/a_mask_visible.png")
    assert a.vessel_density == pytest.approx((artery | vein)[visible].mean(), rel=1e-5)
    assert measure_saved_files("study/a").items() <= a.row.items()
    assert run_study()["a.png"].is_cached
    assert ARTERY_PATH.read_bytes() == content
    ARTERY_PATH.unlink()
    assert run_study()["a.png"].row == results["a.png"].row


@pytest.mark.parametrize("suffix", ["_mask.png", "_mask_fov.png"])
def test_erasure_applies_to_the_other_masks(suffix, results, run_study):
    mask = read_saved_mask(f"study/a{suffix}")
    mask[:80] = False
    save_image(Path(f"study/a{suffix}"), mask)
    assert read_saved_mask(ARTERY_PATH)[:80].any()
    result = run_study()["a.png"]
    assert not read_saved_mask(ARTERY_PATH)[:80].any()
    assert measure_saved_files("study/a").items() <= result.row.items()


def test_edited_metadata_is_measured(results, run_study):
    path = Path("study/a_metadata.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fovea": [148, 130]}))
    assert run_study()["a.png"].fovea_y == 130
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fovea": [148]}))
    assert run_study()["a.png"].error.startswith("a.png: a_metadata.json: fovea must be [x, y]")


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.zeros((50, 60), bool), f"has 60x50 pixels, but the photo has {SIZE}x{SIZE}"),
        (np.ones((SIZE, SIZE), bool), "inverted"),
    ],
)
def test_invalid_edit_is_named_and_kept(mask, cause, results, run_study):
    content = save_image(ARTERY_PATH, mask).read_bytes()
    a, b = run_study().values()
    assert cause in a.error
    assert " a_mask_artery.png" in a.error
    assert (a.artery_width, a.output_prefix, b.status) == (None, None, "done")
    assert ARTERY_PATH.read_bytes() == content


def test_changed_photo_has_its_edit_backed_up(results, run_study):
    content = save_image(ARTERY_PATH, widen_arteries()).read_bytes()
    run_study()
    write_photo("photos/a.png", 1)
    with pytest.warns(UserWarning, match="a_mask_artery.png was kept as"):
        a, b = run_study().values()
    assert (a.status, a.artery_width) == ("done", b.artery_width)
    assert [path.read_bytes() for path in Path("study").glob("*backup*")] == [content]


def test_outputs_of_a_deleted_photo_are_kept(results, run_study):
    content = ARTERY_PATH.read_bytes()
    Path("photos/a.png").unlink()
    run_study()
    assert {row["name"] for row in read_table("study/vessels.csv")} == {"b.png"}
    assert ARTERY_PATH.read_bytes() == content
    write_photo("photos/a.bmp", 2)
    with pytest.warns(UserWarning, match="was kept as"):
        assert run_study()["a.bmp"].status == "done"
    assert Path("study/a_mask_artery.backup-1.png").read_bytes() == content


def test_earlier_input_keeps_its_own_settings(run_study):
    for seed, name in enumerate("abc"):
        write_photo(f"first/{name}.png", seed)
    Path("first/d.png").touch()
    run_study("first", microns_per_pixel=5)
    write_photo("first/b.png", 7)
    Path("first/c.png").rename("first/c2.png")
    write_photo("second/e.png", 8)
    assert list(run_study("second", microns_per_pixel=8)) == ["e.png"]
    table = read_table("study/measurements.csv")
    assert [(row["name"], row["status"], row["microns_per_pixel"]) for row in table] == [
        ("a.png", "done", "5.0"),
        ("b.png", "pending", ""),
        ("c2.png", "done", "5.0"),
        ("d.png", "error", ""),
        ("e.png", "done", "8.0"),
    ]
    assert run_study("first", microns_per_pixel=6)["a.png"].microns_per_pixel == 6


def test_copied_project_does_not_list_the_originals(run_study):
    write_photo("old/photos/a.png", 0)
    run_study("old/photos", "old/study")
    shutil.copytree("old", "new")
    assert run_study("new/photos", "new/study")["a.png"].is_cached
    assert len(read_table("new/study/measurements.csv")) == 1


def test_nested_study_is_neither_merged_nor_read_as_photos(run_study):
    write_photo("photos/pilot/a.png", 0)
    run_study("photos/pilot", "photos/study/pilot")
    write_photo("photos/main/a.png", 1)
    run_study("photos/main", "photos/study")
    assert len(read_table("photos/study/measurements.csv")) == 1
    assert list(run_study()) == ["main/a.png", "pilot/a.png"]


def test_name_is_relative_to_the_outermost_input(run_study):
    run_study(write_photo("photos/visit/a.png", 0))
    assert run_study()["visit/a.png"].is_cached
    assert Path("study/visit/a_mask.png").exists()


def test_mask_that_predict_saved_and_the_user_edited_is_measured(anatomy_model, run_study):
    write_photo("photos/a.png", 0)
    retina_nets.predict_files(anatomy_model, "photos", "study")
    save_image(ARTERY_PATH, widen_arteries())
    assert run_study()["a.png"].edits == "mask_artery"


@pytest.mark.parametrize("is_total", [False, True])
def test_damaged_manifest_is_named_and_loses_no_edit(is_total, results, run_study):
    content = save_image(ARTERY_PATH, widen_arteries()).read_bytes()
    path = Path("study/.retina-nets/manifest")
    path.write_bytes(bytes(100) if is_total else path.read_bytes().replace(b"photo/b", b"\xff"))
    with pytest.warns(UserWarning, match="manifest is damaged|was kept as") as caught:
        a, b = run_study().values()
    assert str(path) in str(caught[0].message)
    assert (a.status, b.row) == ("error" if is_total else "edited", results["b.png"].row)
    assert ARTERY_PATH.read_bytes() == content


def test_rerun_reads_only_photos_whose_status_changed(results, run_study, monkeypatch):
    monkeypatch.setattr(records, "_TIMESTAMP_RESOLUTION_NS", 0)
    run_study()
    paths, hash_image_file = set(), records.hash_image_file
    monkeypatch.setattr(records, "hash_image_file", lambda p: paths.add(p) or hash_image_file(p))
    write_photo("photos/b.png", 5)
    assert [result.is_cached for result in run_study().values()] == [True, False]
    assert [path.name for path in paths] == ["b.png"]


@pytest.mark.parametrize("scale", [0, -1, float("nan")])
def test_invalid_scale_is_refused_before_any_output(scale, run_study):
    with pytest.raises(RetinaNetsError, match="microns_per_pixel must be positive"):
        run_study(write_photo("a.png", 0), microns_per_pixel=scale)
    assert not Path("study").exists()


def test_weights_without_the_classes_give_reasons(model):
    (result,) = retina_nets.measure_files(model, SAMPLE_PATH, "study")
    assert "there is no artery mask" in result.missing
    assert result.crae is None
    assert 0.05 < result.vessel_density < 0.2
