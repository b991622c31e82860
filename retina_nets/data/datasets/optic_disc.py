"""Public data sets with optic disc labels."""

__lazy_modules__ = ["cv2"]

from pathlib import Path

import cv2
import numpy as np

from retina_nets.data.binary_labels import read_label_colors
from retina_nets.data.classes import OPTIC_DISC
from retina_nets.data.datasets.base import VesselDataset
from retina_nets.data.datasets.layout import FileGroup, LabelSource, Layout
from retina_nets.data.decoding import DecodedImage
from retina_nets.data.labels import Label
from retina_nets.errors import DatasetError


def _threshold_expert_mean(image: DecodedImage, _name: str) -> dict[str, Label]:
    """Keep the pixels that at least three of the four experts marked."""
    return {OPTIC_DISC: Label(read_label_colors(image)[..., 0] >= 191)}


def _render_contour(path: Path, shape: tuple[int, ...]) -> DecodedImage:
    """Fill a polygon that has one `x , y` line for each vertex, in MATLAB's 1-based pixels."""
    try:
        vertices = np.loadtxt(path, delimiter=",", usecols=(0, 1), ndmin=2) - 1
    except (OSError, ValueError) as error:
        raise DatasetError(f"{path} is not a list of x, y coordinates: {error}") from error
    if len(vertices) < 3 or not ((vertices >= -1) & (vertices <= shape[::-1])).all():
        raise DatasetError(f"{path} must have at least 3 vertices, all inside the photo")
    polygon = np.rint(vertices).astype(np.int32)
    return DecodedImage(cv2.fillPoly(np.zeros(shape, np.uint8), [polygon], [255]))


class IDRiD(VesselDataset):
    """The photos of IDRiD that have disc labels."""

    name = "IDRiD"
    description = "A. Segmentation/, or train/ and test/, each with images/ and disc/"
    url = "https://ieee-dataport.org/open-access/indian-diabetic-retinopathy-image-dataset-idrid"
    layouts = (
        Layout(
            FileGroup(("1. Original Images/{split}",)),
            [
                LabelSource(
                    FileGroup(("2. All Segmentation Groundtruths/{split}/5. Optic Disc",)),
                    (OPTIC_DISC,),
                    name_substitution=("_OD", ""),
                )
            ],
            split_directories=("a. Training Set", "b. Testing Set"),
            detection_glob="2. All Segmentation Groundtruths",
            archive_directory="A. Segmentation",
        ),
        Layout(
            FileGroup(("{split}/images",)),
            [LabelSource(FileGroup(("{split}/disc",)), (OPTIC_DISC,))],
            split_directories=("train", "test"),
            detection_glob="t*/disc/IDRiD_*",
        ),
    )
    citation = "Porwal et al., Data 3(3), 2018."
    terms = "CC BY 4.0"


class DrishtiGS(VesselDataset):
    """Drishti-GS: 50 training and 51 test photos that are centered on the disc."""

    name = "Drishti-GS"
    description = "Drishti-GS1_files/, or train/ and test/, each with images/ and disc/"
    url = "https://cvit.iiit.ac.in/projects/mip/drishti-gs/mip-dataset2/Home.php"
    layouts = (
        Layout(
            FileGroup(("{split}/Images",)),
            [
                LabelSource(
                    FileGroup(("{split}/GT", "{split}/Test_GT"), "*/SoftMap/*_ODsegSoftmap.png"),
                    (OPTIC_DISC,),
                    _threshold_expert_mean,
                    name_substitution=("_ODsegSoftmap", ""),
                )
            ],
            split_directories=("Training", "Test"),
            detection_glob="T*/*GT/drishtiGS_*/SoftMap",
            archive_directory="Drishti-GS1_files",
        ),
        Layout(
            FileGroup(("{split}/images",)),
            [LabelSource(FileGroup(("{split}/disc",)), (OPTIC_DISC,), _threshold_expert_mean)],
            split_directories=("train", "test"),
            detection_glob="t*/disc/drishtiGS_*",
        ),
    )
    citation = "Labelled by four experts. Sivaswamy et al., ISBI 2014."
    terms = "free to use (unconfirmed)"


class DRIONS(VesselDataset):
    """DRIONS: 110 photos without a split."""

    name = "DRIONS"
    description = "images/, and experts_annotation/ or disc/"
    url = "https://www.ia.uned.es/~ejcarmona/DRIONS-DB.html"
    layouts = (
        Layout(
            FileGroup(("images",)),
            [
                LabelSource(
                    FileGroup(("experts_annotation", "experts_anotation"), "anotExpert1_*.txt"),
                    (OPTIC_DISC,),
                    name_substitution=("anotExpert1", "image"),
                    render=_render_contour,
                )
            ],
            detection_glob="experts_an*/anotExpert1_*.txt",
            archive_directory="DRIONS-DB",
        ),
        Layout(
            FileGroup(("images",)),
            [LabelSource(FileGroup(("disc",)), (OPTIC_DISC,))],
            detection_glob="disc/image_001.*",
        ),
    )
    citation = (
        "Labelled by the first of two experts. Carmona et al., Artificial Intelligence in Medicine "
        "43(3), 2008."
    )
    terms = "research and education (unconfirmed)"
