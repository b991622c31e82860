"""Public data sets with artery and vein labels."""

from retina_nets.data.classes import ARTERY, OPTIC_DISC, VEIN, VESSEL
from retina_nets.data.datasets.base import VesselDataset
from retina_nets.data.datasets.layout import FileGroup, LabelSource, Layout
from retina_nets.data.labels import split_artery_vein_label


def _declare_labels(*directories: str, with_vessel: bool = True) -> LabelSource:
    class_names = (VESSEL, ARTERY, VEIN) if with_vessel else (ARTERY, VEIN)
    return LabelSource(FileGroup(directories), class_names, split_artery_vein_label)


class RITE(VesselDataset):
    """RITE: artery and vein labels for the photos and splits of DRIVE, and optional disc labels."""

    name = "RITE"
    description = "training/ and test/, each with av/, and with images/ unless DRIVE is beside RITE"
    layout = Layout(
        FileGroup(("{split}/images", "../DRIVE/{split}/images")),
        [
            _declare_labels("{split}/av"),
            LabelSource(FileGroup(("{split}/disc",), is_optional=True), (OPTIC_DISC,)),
        ],
        FileGroup(("{split}/mask", "../DRIVE/{split}/mask"), is_optional=True),
        split_directories=("training", "test"),
    )
    detection_glob = "t*/av"
    citation = (
        "University of Iowa, on the photos of DRIVE. Hu, Abramoff and Garvin, MICCAI 2013. Disc "
        'labels by the authors of "Optical Disc Segmentation using Disk Centered Patch '
        'Augmentation".'
    )
    terms = "research use; none seen for the disc labels (unconfirmed)"


class HRFAV(VesselDataset):
    """HRF-AV: artery and vein labels for the photos and splits of HRF."""

    name = "HRF_AV"
    description = "01_dr.png and so on, with HRF beside this directory"
    layout = Layout(
        FileGroup(("images", "../HRF/images")),
        [_declare_labels("av", ".")],
        FileGroup(("mask", "../HRF/mask"), is_optional=True),
        split_counts=(15, 45),
    )
    detection_glob = "01_dr.png"
    citation = (
        "Labels for the photos of HRF. Hemelings et al., Computerized Medical Imaging and Graphics "
        "76, 2019."
    )
    terms = "citation requested, no license stated (unconfirmed)"


class GAVE(VesselDataset):
    """GAVE: the first 40 photos are the training split, and the last 10 the test split."""

    name = "GAVE"
    description = "images/ and av/"
    layout = Layout(FileGroup(("images",)), [_declare_labels("av")], split_counts=(40, 50))
    detection_glob = "av/g_001.*"
    citation = "The GAVE challenge, MICCAI 2025; labelled with paired angiograms."
    terms = "unclear: challenge data"


class AVRDB(VesselDataset):
    """AVRDB, without a split. Its strokes are too wide, so it has no `vessel` class."""

    name = "AVRDB"
    description = "images/ and av/"
    layout = Layout(FileGroup(("images",)), [_declare_labels("av", with_vessel=False)])
    detection_glob = "av/IM0*"
    citation = "Labelled by four ophthalmologists. Akram et al., Data in Brief 29, 2020."
    terms = "CC BY 4.0 (unconfirmed)"
