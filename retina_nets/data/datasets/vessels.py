"""Public data sets with vessel labels."""

from retina_nets.data.datasets.base import VesselDataset
from retina_nets.data.datasets.layout import FileGroup, LabelSource, Layout


class DRIVE(VesselDataset):
    """DRIVE: 20 training and 20 test photos."""

    name = "DRIVE"
    description = (
        "training/ and test/, each with images/, 1st_manual/ and mask/. The current download has "
        "no test labels, so it supports only split='train'"
    )
    url = "https://drive.grand-challenge.org"
    layouts = (
        Layout(
            FileGroup(("{split}/images",)),
            [LabelSource(FileGroup(("{split}/1st_manual",)))],
            FileGroup(("{split}/mask",)),
            FileGroup(("{split}/2nd_manual",), is_optional=True),
            split_directories=("training", "test"),
            detection_glob="t*/1st_manual/[0-4][0-9]_manual1.*",
        ),
    )
    citation = (
        "Image Sciences Institute, Utrecht; labelled by observers whom an ophthalmologist trained. "
        "Staal et al., IEEE TMI 23(4), 2004."
    )
    terms = "research and education, no redistribution or commercial use (unconfirmed)"


class STARE(VesselDataset):
    """STARE: the first 10 photos by name are for training, and the other 10 for testing."""

    name = "STARE"
    description = "stare-images/, labels-ah/ and optionally labels-vk/, as .ppm or .ppm.gz"
    url = "https://cecas.clemson.edu/~ahoover/stare/probing"
    layouts = (
        Layout(
            FileGroup(("stare-images",)),
            [LabelSource(FileGroup(("labels-ah",)))],
            second_labels=FileGroup(("labels-vk",), is_optional=True),
            split_counts=(10, 20),
            detection_glob="stare-images",
        ),
    )
    citation = (
        "Michael Goldbaum's project, University of California, San Diego; labelled by Adam Hoover "
        "and Valentina Kouznetsova. Hoover et al., IEEE TMI 19(3), 2000."
    )
    terms = "free for research (unconfirmed)"


class CHASEDB1(VesselDataset):
    """CHASE_DB1: the first 20 photos by name are for training, and the last 8 for testing."""

    name = "CHASE_DB1"
    description = "Image_01L.jpg, Image_01L_1stHO.png and so on in one directory"
    url = "https://researchdata.kingston.ac.uk/96"
    layouts = (
        Layout(
            FileGroup((".",), "*[0-9][LR].*"),
            [LabelSource(FileGroup((".",), "*1stHO*"))],
            second_labels=FileGroup((".",), "*2ndHO*", is_optional=True),
            split_counts=(20, 28),
            detection_glob="image_*_1stho.*",
        ),
    )
    citation = (
        "Kingston University and St George's, University of London; labelled by the study's two "
        "observers. Fraz et al., IEEE TBME 59(9), 2012."
    )
    terms = "CC BY 4.0"


class HRF(VesselDataset):
    """HRF: photos 01 to 05 of each diagnosis are for training, and 06 to 15 for testing."""

    name = "HRF"
    description = "images/, manual1/ and mask/"
    url = "https://www5.cs.fau.de/research/data/fundus-images"
    layouts = (
        Layout(
            FileGroup(("images",)),
            [LabelSource(FileGroup(("manual1",)))],
            FileGroup(("mask",)),
            split_counts=(15, 45),
            detection_glob="manual1/[01][0-9]_dr.*",
        ),
    )
    citation = (
        "University of Erlangen-Nuremberg and Brno University of Technology; labelled by their "
        "experts. Budai et al., International Journal of Biomedical Imaging, 2013."
    )
    terms = "CC BY 4.0"


class FIVES(VesselDataset):
    """FIVES: healthy eyes, and eyes with macular degeneration, diabetes or glaucoma."""

    name = "FIVES"
    description = "train/ and test/, each with Original/ and Ground truth/"
    url = "https://doi.org/10.6084/m9.figshare.19688169"
    layouts = (
        Layout(
            FileGroup(("{split}/Original",)),
            [LabelSource(FileGroup(("{split}/Ground truth",)))],
            split_directories=("train", "test"),
            detection_glob="t*/Ground truth/*[0-9]_[ADGN].*",
            archive_directory="FIVES A Fundus Image Dataset for AI-based Vessel Segmentation",
            # Another photo's label, two empty labels, and two copies of test photos
            excluded_stems=("174_D", "447_G", "448_G", "466_N", "472_N"),
        ),
    )
    citation = (
        "Zhejiang University; labelled by medical staff, by consensus. Jin et al., Scientific "
        "Data 9, 475, 2022."
    )
    terms = "CC BY 4.0"
