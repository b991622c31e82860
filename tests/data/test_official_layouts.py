"""The public sets as their makers distribute them, and the detection of a directory's set."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support.synthetic import make_fundus_sample, save_image

from retina_nets.data.datasets import PUBLIC_DATASETS, SampleReader, open_dataset
from retina_nets.errors import DatasetError

PHOTO = make_fundus_sample(0, 48)[0]
BOX = np.pad(np.ones((8, 16), bool), ((8, 32), (16, 16)))
RED_BOX = BOX[..., None] * np.uint8([255, 0, 0])
HRF_STEMS = [f"{index:02}_{group}" for index in range(1, 16) for group in ("dr", "g", "h")]


def write_files(root, files, *values):
    """Write each pattern of `files` once for each tuple of `values`."""
    for pattern, pixels in files.items():
        for arguments in zip(*values, strict=True):
            save_image(root / pattern.format(*arguments), pixels)


def list_stems(dataset):
    return [paths.photo.stem for paths in dataset.files]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("root", ["", "A. Segmentation", "A. Segmentation/A. Segmentation"])
def test_idrid(root, tmp_path):
    files = {
        "1. Original Images/{}/IDRiD_{}.jpg": PHOTO,
        "2. All Segmentation Groundtruths/{}/5. Optic Disc/IDRiD_{}_OD.tif": RED_BOX,
        "2. All Segmentation Groundtruths/{}/1. Microaneurysms/IDRiD_{}_MA.tif": ~RED_BOX,
    }
    splits = "a. Training Set", "b. Testing Set"
    write_files(tmp_path / "A. Segmentation/A. Segmentation", files, splits, ("01", "55"))
    dataset = open_dataset(tmp_path / root, "test")
    assert (dataset.name, list_stems(dataset)) == ("IDRiD", ["IDRiD_55"])
    assert np.array_equal(dataset[0].label, BOX)


@pytest.mark.filterwarnings("error")
def test_drishti(tmp_path):
    files = {
        "{0}/Images/drishtiGS_{2}.png": PHOTO,
        "{0}/{1}/drishtiGS_{2}/SoftMap/drishtiGS_{2}_ODsegSoftmap.png": BOX * np.uint8(63) + 128,
        "{0}/{1}/drishtiGS_{2}/SoftMap/drishtiGS_{2}_cupsegSoftmap.png": ~BOX,
    }
    values = ("Training", "Test"), ("GT", "Test_GT"), ("002", "001")
    write_files(tmp_path / "Drishti-GS1_files", files, *values)
    dataset = open_dataset(tmp_path, "all")
    assert (dataset.name, list_stems(dataset)) == ("Drishti-GS", ["drishtiGS_002", "drishtiGS_001"])
    assert all(np.array_equal(sample.label, BOX) for sample in dataset)


@pytest.mark.filterwarnings("error:.*has no photo", "ignore:.*marks no vein")
def test_hrf_av(tmp_path):
    files = {"HRF/images/{}.jpg": PHOTO, "labels/{}_AVmanual.png": RED_BOX}
    write_files(tmp_path, files, HRF_STEMS)
    dataset = open_dataset(tmp_path / "labels")
    assert (dataset.name, list_stems(dataset)) == ("HRF_AV", HRF_STEMS[:15])
    assert np.array_equal(dataset[0].label, [BOX, BOX, 0 * BOX])


@pytest.fixture
def contour_path(tmp_path):
    save_image(tmp_path / "images/image_001.jpg", PHOTO)
    (directory := tmp_path / "experts_annotation").mkdir()
    (directory / "anotExpert2_001.txt").write_text("1 , 1\n9 , 1\n9 , 9\n")
    return directory / "anotExpert1_001.txt"


@pytest.mark.filterwarnings("error")
def test_drions_contour_is_one_based(contour_path, tmp_path):
    contour_path.write_bytes(b"17.1 , 9.0\r\n32.0 , 9.2\r\n31.8 , 16.0\r\n17.0 , 16.0\r\n")
    dataset = pickle.loads(pickle.dumps(open_dataset(tmp_path)))
    assert dataset.name == "DRIONS"
    assert np.array_equal(dataset[0].label, BOX)


@pytest.mark.parametrize("text", ["x , y\n", "1 , 1\n", "1,1\n9,1\n9,99\n", "1,1\n9,1\nnan,9\n"])
def test_invalid_contour_raises(text, contour_path, tmp_path):
    contour_path.write_text(text)
    with pytest.raises(DatasetError, match="anotExpert1_001"):
        open_dataset(tmp_path)[0]


@pytest.mark.filterwarnings("error")
def test_avrdb(tmp_path):
    artery, vein = (
        np.where(mask[..., None], np.uint8(color), np.uint8(255))
        for mask, color in ((BOX, (237, 28, 37)), (np.roll(BOX, 8, 1), (46, 49, 146)))
    )
    files = {
        "AV/{0}/{0}.JPG": PHOTO,
        "AV/{0}/{0}--artry.jpg": artery,
        "AV/{0}/IM000168--veisn.jpg": vein,
        "AV/{0}/{0}--vessels.jpg": np.minimum(artery, vein),
    }
    write_files(tmp_path, files, ("IM000001", "IM001032"))
    dataset = open_dataset(tmp_path)
    assert (dataset.name, list_stems(dataset)) == ("AVRDB", ["IM000001"])
    labels = SampleReader(dataset.files[0]).labels
    assert labels["artery"].mask[12, 12:44:8].tolist() == [False, True, False, False]
    assert labels["vein"].mask[12, 12:44:8].tolist() == [False, False, False, True]
    assert labels["vein"].valid[12, 12:44:8].tolist() == [True, True, False, True]


def test_gave_keeps_its_test_photos_out_of_training(tmp_path):
    files = {"training/images/g_{:03}.png": PHOTO, "training/av/g_{:03}.png": RED_BOX}
    write_files(tmp_path, files, range(1, 51))
    dataset = open_dataset(tmp_path)
    assert (dataset.name, list_stems(dataset)[-1]) == ("GAVE", "g_040")


def test_fives_excludes_copies_of_test_photos(tmp_path):
    files = {"train/Original/{}_N.png": PHOTO, "train/Ground truth/{}_N.png": BOX}
    write_files(tmp_path, files, (465, 466))
    assert list_stems(open_dataset(tmp_path)) == ["465_N"]


@pytest.mark.parametrize("directory", ["training/av", "training/1st_manual", "train/Ground truth"])
def test_directory_names_alone_identify_no_set(directory, tmp_path):
    split = Path(directory).parent
    patterns = [f"{name}/eye.png" for name in (directory, split / "images", split / "Original")]
    write_files(tmp_path, dict.fromkeys(patterns, PHOTO), [0])
    with pytest.raises(DatasetError, match="name the directory after"):
        open_dataset(tmp_path)


def test_directory_with_two_sets_requires_a_name(tmp_path):
    names = "images/21_training.tif", "av/21_training.png", "1st_manual/21_manual1.gif"
    write_files(tmp_path / "merged/training", dict.fromkeys(names, PHOTO), [0])
    with pytest.raises(DatasetError, match=r"DRIVE and RITE\. Name the directory"):
        open_dataset(tmp_path / "merged")
    assert open_dataset((tmp_path / "merged").rename(tmp_path / "rite")).name == "RITE"


@pytest.mark.parametrize("cls", PUBLIC_DATASETS)
def test_error_and_manual_give_the_download_url(cls, tmp_path):
    with pytest.raises(DatasetError) as error:
        open_dataset(tmp_path / cls.name)
    assert cls.url.startswith("https://")
    assert str(error.value).endswith(cls.url)
    assert f"({cls.url})" in (Path(__file__).parents[2] / "docs/data.md").read_text("utf-8")
