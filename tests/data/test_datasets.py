"""Layouts, splits and pairing."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from support.encoding import create_exif
from support.synthetic import (
    make_artery_vein_sample,
    make_fundus_sample,
    save_image,
    write_artery_vein_dataset,
    write_dataset,
)
from torch.utils.data import Subset

from retina_nets.data.datasets import SampleReader, open_dataset, resolve_dataset
from retina_nets.data.pairing import get_subject, match_files_by_stem
from retina_nets.errors import DatasetError

PHOTO, LABEL, FOV = make_fundus_sample(0, 48)


def write_files(root, patterns, numbers):
    for number in numbers:
        for pattern, pixels in zip(patterns, (PHOTO, LABEL, FOV), strict=False):
            save_image(root / pattern.format(number), pixels)


def list_photo_names(root, split, **options):
    return [files.photo.name for files in open_dataset(root, split, **options).files]


def test_drive(tmp_path):
    for split_name, numbers in (("training", (21, 22)), ("test", (1,))):
        files = (
            "images/{:02}_SPLIT.tif",
            "1st_manual/{:02}_manual1.gif",
            "mask/{:02}_SPLIT_mask.gif",
        )
        write_files(
            tmp_path / split_name, [file.replace("SPLIT", split_name) for file in files], numbers
        )
    save_image(tmp_path / "test/2nd_manual/01_manual2.gif", LABEL.T)
    assert list_photo_names(tmp_path, "train") == ["21_training.tif", "22_training.tif"]
    test = open_dataset(tmp_path, "test")
    assert (test.name, test.files[0].second_label.name) == ("DRIVE", "01_manual2.gif")
    assert np.array_equal(SampleReader(test.files[0]).second_label, LABEL.T)
    assert all(map(np.array_equal, test[0], (PHOTO, LABEL, FOV), strict=False))


def test_stare_as_distributed(tmp_path):
    write_files(tmp_path, ["stare-images/im{:04}.ppm", "labels-ah/im{:04}.ah.ppm"], range(20))
    for path in list(tmp_path.rglob("*.ppm")):
        path.with_suffix(".ppm.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert list_photo_names(tmp_path, "test") == [
        f"im{number:04}.ppm.gz" for number in range(10, 20)
    ]
    assert len(list_photo_names(tmp_path, "train", training_photos=15)) == 15
    assert np.array_equal(open_dataset(tmp_path)[0].label, LABEL)
    (tmp_path / "stare-images/im0000.ppm.gz").unlink()
    with pytest.raises(DatasetError, match="20 photos, but 19"):
        open_dataset(tmp_path)


def test_chase(tmp_path):
    eyes = [f"{child:02}{eye}" for child in range(1, 15) for eye in "LR"]
    write_files(tmp_path, ["Image_{}.jpg", "Image_{}_1stHO.png", "Image_{}_2ndHO.png"], eyes)
    assert list_photo_names(tmp_path, "test") == [f"Image_{eye}.jpg" for eye in eyes[20:]]


def test_hrf(tmp_path):
    eyes = [f"{number:02}_{diagnosis}" for number in range(1, 16) for diagnosis in ("dr", "g", "h")]
    write_files(tmp_path, ["images/{}.JPG", "manual1/{}.tif", "mask/{}_mask.tif"], eyes)
    assert list_photo_names(tmp_path, "train") == [
        f"{eye}.JPG" for eye in eyes if int(eye[:2]) <= 5
    ]


def test_missing_set_error_names_its_source(tmp_path):
    with pytest.raises(DatasetError, match=r"1st_manual.*grand-challenge"):
        open_dataset(tmp_path / "DRIVE")


def test_pairing():
    photos = list(map(Path, ["1.png", "10.png", "Eye.2024.JPG", "café.png"]))
    labels = list(
        map(Path, ["1_manual1.gif", "10.ah.ppm.gz", "eye.2024_1stHO.png", "cafe\u0301.tif"])
    )
    assert list(match_files_by_stem(photos, labels[::-1], "label").values()) == labels


@pytest.mark.parametrize(
    ("photos", "labels", "message"),
    [
        (["1.png"], ["10.png"], "1.png has no label"),
        (["1.png"], ["1_manual1.png", "1_manual2.png"], "ambiguous.*1_manual1.*1_manual2"),
        (["1.png", "1.jpg"], ["1.png"], "ambiguous.*1.jpg"),
    ],
)
def test_invalid_pairs_raise(photos, labels, message):
    with pytest.raises(DatasetError, match=message):
        match_files_by_stem(list(map(Path, photos)), map(Path, labels), "label")


def test_size_mismatch_and_empty_directory_raise(tmp_path):
    write_dataset(tmp_path, 1)
    path = save_image(tmp_path / "labels" / "0.png", LABEL)
    with pytest.raises(DatasetError, match=r"0.png is 48x48, but .*0.png is 128x128"):
        open_dataset(tmp_path)[0]
    path.unlink()
    with pytest.raises(DatasetError, match="labels contains no image"):
        open_dataset(tmp_path)


def test_inverted_label_raises(tmp_path):
    write_dataset(tmp_path, 1)
    save_image(tmp_path / "labels" / "0.png", ~make_fundus_sample(0)[1])
    with pytest.raises(DatasetError, match=r"0\.png marks [89]\d% of the photo"):
        open_dataset(tmp_path)[0]


def test_fives(tmp_path):
    for split, numbers in (("train", (1, 2)), ("test", (3,))):
        write_files(tmp_path / split, ["Original/{}_A.png", "Ground truth/{}_A.png"], numbers)
    assert (open_dataset(tmp_path).name, list_photo_names(tmp_path, "test")) == (
        "FIVES",
        ["3_A.png"],
    )


@pytest.mark.parametrize(
    ("name", "photo_pattern", "label_pattern", "counts"),
    [
        (
            "RITE",
            "DRIVE/training/images/{:02}_training.tif",
            "RITE/training/av/{:02}_training.png",
            (2, 2),
        ),
        ("HRF_AV", "HRF/images/{:02}_dr.JPG", "HRF_AV/{:02}_dr.png", (45, 15)),
        ("GAVE", "GAVE/images/g_{:03}.png", "GAVE/av/g_{:03}.png", (50, 40)),
        ("AVRDB", "AVRDB/images/IM{:06}.jpg", "AVRDB/av/IM{:06}.png", (2, 2)),
    ],
)
def test_artery_vein_sets(name, photo_pattern, label_pattern, counts, tmp_path):
    colors = np.zeros_like(PHOTO)
    colors[20:24, 10:30] = np.uint8([[255, 0, 0], [0, 0, 255], [0, 255, 0], [255] * 3])[:, None]
    for number in range(1, counts[0] + 1):
        save_image(tmp_path / photo_pattern.format(number), PHOTO)
        save_image(tmp_path / label_pattern.format(number), colors)
    dataset = open_dataset(tmp_path / name)
    assert (dataset.name, len(dataset)) == (name, counts[1])
    assert dataset.class_names == ["vessel", "artery", "vein"][name == "AVRDB" :]
    labels = SampleReader(dataset.files[0]).labels
    assert labels["artery"].mask[19:24, 15].tolist() == [False, True, False, False, False]
    assert labels["vein"].valid[19:24, 15].tolist() == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("name", "pattern", "expected_area"),
    [
        ("IDRiD", "train/{}/IDRiD_01.png", 20),
        ("Drishti-GS", "train/{}/drishtiGS_001.png", 10),
        ("DRIONS", "{}/image_001.png", 20),
    ],
)
def test_optic_disc_sets(name, pattern, expected_area, tmp_path):
    disc = np.zeros(LABEL.shape, np.uint8)
    disc[20:22, 10:20] = [[255], [128 if name == "Drishti-GS" else 255]]
    save_image(tmp_path / pattern.format("images"), PHOTO)
    save_image(tmp_path / pattern.format("disc"), disc)
    dataset = open_dataset(tmp_path)
    assert (dataset.name, dataset.class_names) == (name, ["optic_disc"])
    assert dataset[0].label.sum() == expected_area


def test_class_directories_may_be_incomplete(tmp_path):
    write_artery_vein_dataset(tmp_path, 2)
    (tmp_path / "labels" / "vein" / "1.png").unlink()
    dataset = open_dataset(tmp_path)
    assert dataset.class_names == ["vessel", "artery", "vein"]
    assert np.array_equal(dataset[0].label[2], make_artery_vein_sample(0)[1] == 2)
    assert list(SampleReader(dataset.files[1]).labels) == ["vessel", "artery"]


def test_slices_and_subsets(dataset):
    data = open_dataset(dataset)
    nested = resolve_dataset(Subset(Subset(data[1:], [3, 0, 2]), [0, 1]))
    assert [paths.photo.name for paths in nested.files] == ["4.png", "1.png"]
    assert len(data) == 5
    with pytest.raises(DatasetError, match="no photo"):
        resolve_dataset(data[:0])


@pytest.mark.parametrize(
    ("create_mask", "message"),
    [
        (lambda label, fov: fov & False, "is empty"),
        (lambda label, fov: ~fov, "inverted"),
        (lambda label, fov: label, "it is a label"),
    ],
)
def test_implausible_fov_mask_raises(create_mask, message, tmp_path):
    write_dataset(tmp_path, 1)
    save_image(tmp_path / "masks" / "0.png", create_mask(*make_fundus_sample(0)[1:]))
    with pytest.raises(DatasetError, match=rf"masks/0\.png.*{message}"):
        open_dataset(tmp_path)[0]


def test_empty_and_unmatched_labels_warn(tmp_path):
    write_dataset(tmp_path, 2)
    (tmp_path / "images" / "1.png").unlink()
    save_image(tmp_path / "labels" / "0.png", np.zeros((128, 128), bool))
    with pytest.warns(UserWarning, match=r"labels/1\.png has no photo"):
        dataset = open_dataset(tmp_path)
    with pytest.warns(UserWarning, match=r"0\.png marks no vessel"):
        dataset[0]


@pytest.mark.parametrize(
    ("orientation", "width", "is_ambiguous"), [(3, 120, True), (6, 128, True), (6, 120, False)]
)
def test_exif_rotation_of_a_labelled_photo(orientation, width, is_ambiguous, tmp_path):
    photo, label, _ = (array[:, :width] for array in make_fundus_sample(0))
    stored = np.rot90(photo, 2 if orientation == 3 else 1)
    save_image(tmp_path / "images" / "0.png", stored, exif=create_exif(orientation))
    save_image(tmp_path / "labels" / "0.png", label)
    if is_ambiguous:
        with pytest.raises(DatasetError, match=f"EXIF orientation {orientation}"):
            open_dataset(tmp_path)[0]
    else:
        assert np.array_equal(open_dataset(tmp_path)[0].photo, photo)


def test_both_eyes_have_one_subject():
    names = "Image_01L.jpg", "Image_01R.jpg", "7_left.png", "7-OD_image.png", "normal.png"
    expected = ["image_01", "image_01", "7", "7", "normal"]
    assert [get_subject(Path(name)) for name in names] == expected


def test_fov_masks_argument_replaces_the_masks_of_the_set(tmp_path):
    write_files(tmp_path, ["images/{}.png", "labels/{}.png", "masks/{}.png"], [0])
    half_fov = FOV & (np.arange(48) < 24)
    save_image(tmp_path / "other/0_fov.png", half_fov)
    assert np.array_equal(open_dataset(tmp_path, fov_masks=tmp_path / "other")[0].fov, half_fov)
