"""Public data sets with artery and vein labels."""

from pathlib import Path

import numpy as np

from retina_nets.data.classes import ARTERY, OPTIC_DISC, VEIN, VESSEL
from retina_nets.data.datasets.base import VesselDataset
from retina_nets.data.datasets.layout import FileGroup, LabelSource, Layout
from retina_nets.data.decoding import DecodedImage
from retina_nets.data.labels import split_artery_vein_label
from retina_nets.data.reading import read_photo
from retina_nets.errors import DatasetError

_ALL_CLASSES = VESSEL, ARTERY, VEIN
_AVRDB_STROKE_THRESHOLD = 145  # In the green channel, halfway from the strokes to white


def _declare_labels(directory: str, class_names: tuple[str, ...] = _ALL_CLASSES) -> LabelSource:
    return LabelSource(FileGroup((directory,)), class_names, split_artery_vein_label)


def _render_avrdb_label(artery_path: Path, _shape: tuple[int, ...]) -> DecodedImage:
    """Combine the drawings of the arteries and of the veins, which are dark on white."""
    # The set has misspelled names, such as `--veisn`, and one with the number of another photo.
    vein_paths = list(artery_path.parent.glob("IM*--vei*.jpg", case_sensitive=False))
    if len(vein_paths) != 1:
        raise DatasetError(f"{artery_path.parent} has {len(vein_paths)} vein labels, and not one")
    artery, vein = (
        read_photo(path)[..., 1] < _AVRDB_STROKE_THRESHOLD for path in (artery_path, *vein_paths)
    )
    if artery.shape != vein.shape:
        raise DatasetError(f"{artery_path} and {vein_paths[0]} differ in size")
    return DecodedImage(np.dstack([artery, np.zeros_like(artery), vein]) * np.uint8(255))


class RITE(VesselDataset):
    """RITE: artery and vein labels for the photos and splits of DRIVE, and optional disc labels."""

    name = "RITE"
    description = "training/ and test/, each with av/, and with images/ unless DRIVE is beside RITE"
    url = "https://eye.medicine.uiowa.edu/rite-dataset"
    layouts = (
        Layout(
            FileGroup(("{split}/images", "../DRIVE/{split}/images")),
            [
                _declare_labels("{split}/av"),
                LabelSource(FileGroup(("{split}/disc",), is_optional=True), (OPTIC_DISC,)),
            ],
            FileGroup(("{split}/mask", "../DRIVE/{split}/mask"), is_optional=True),
            split_directories=("training", "test"),
            detection_glob="t*/av/[0-4][0-9]_t*",
            archive_directory="AV_groundTruth",
        ),
    )
    citation = (
        "University of Iowa, on the photos of DRIVE. Hu, Abramoff and Garvin, MICCAI 2013. Disc "
        'labels by the authors of "Optical Disc Segmentation using Disk Centered Patch '
        'Augmentation".'
    )
    terms = "research use; none seen for the disc labels (unconfirmed)"


class HRFAV(VesselDataset):
    """HRF-AV: artery and vein labels for the photos and splits of HRF."""

    name = "HRF_AV"
    description = "01_dr_AVmanual.png or 01_dr.png and so on, with HRF beside this directory"
    url = "https://github.com/rubenhx/av-segmentation"
    layouts = (
        Layout(
            FileGroup(("images", "../HRF/images")),
            [
                LabelSource(
                    FileGroup(("av", ".")),
                    _ALL_CLASSES,
                    split_artery_vein_label,
                    name_substitution=("_AVmanual", ""),
                )
            ],
            FileGroup(("mask", "../HRF/mask"), is_optional=True),
            split_counts=(15, 45),
            detection_glob="01_dr*.png",
        ),
    )
    citation = (
        "Labels for the photos of HRF. Hemelings et al., Computerized Medical Imaging and Graphics "
        "76, 2019."
    )
    terms = "citation requested, no license stated (unconfirmed)"


class GAVE(VesselDataset):
    """GAVE: the first 40 photos are the training split, and the last 10 the test split."""

    name = "GAVE"
    description = "images/ and av/, in training/ or not"
    url = "https://aistudio.baidu.com/competition/detail/1315"
    layouts = (
        Layout(
            FileGroup(("images",)),
            [_declare_labels("av")],
            split_counts=(40, 50),
            detection_glob="av/g_0[0-5][0-9].*",
            archive_directory="training",
        ),
    )
    citation = "The GAVE challenge, MICCAI 2025; labelled with paired angiograms."
    terms = "unclear: challenge data"


class AVRDB(VesselDataset):
    """AVRDB, without a split. Its strokes are too wide, so it has no `vessel` class."""

    name = "AVRDB"
    description = "IM000001/IM000001.JPG with its labels and so on, or images/ and av/"
    url = "https://doi.org/10.17632/3csr652p9y.2"
    layouts = (
        Layout(
            FileGroup((".",), "IM*/IM??????.jpg"),
            [
                LabelSource(
                    FileGroup((".",), "IM*/*--a[rt]*.jpg"),
                    (ARTERY, VEIN),
                    split_artery_vein_label,
                    name_substitution=(r"--\w+", ""),
                    render=_render_avrdb_label,
                )
            ],
            detection_glob="IM*/IM*--vessels.jpg",
            archive_directory="AV",
            excluded_stems=("IM001032", "IM005805"),  # Faulty labels
        ),
        Layout(
            FileGroup(("images",)),
            [_declare_labels("av", (ARTERY, VEIN))],
            detection_glob="av/IM00[0-9][0-9][0-9][0-9].*",
        ),
    )
    citation = "Labelled by four ophthalmologists. Akram et al., Data in Brief 29, 2020."
    terms = "CC BY 4.0 (unconfirmed)"
