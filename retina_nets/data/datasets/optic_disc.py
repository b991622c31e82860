"""Public data sets with optic disc labels."""

from retina_nets.data.binary_labels import read_label_colors
from retina_nets.data.classes import OPTIC_DISC
from retina_nets.data.datasets.base import VesselDataset
from retina_nets.data.datasets.layout import FileGroup, LabelSource, Layout
from retina_nets.data.decoding import DecodedImage
from retina_nets.data.labels import Label


def _threshold_expert_mean(image: DecodedImage, _name: str) -> dict[str, Label]:
    """Keep the pixels that at least three of the four experts marked."""
    return {OPTIC_DISC: Label(read_label_colors(image)[..., 0] >= 191)}


class IDRiD(VesselDataset):
    """The photos of IDRiD that have disc labels."""

    name = "IDRiD"
    description = "train/ and test/, each with images/ and disc/"
    layout = Layout(
        FileGroup(("{split}/images",)),
        [LabelSource(FileGroup(("{split}/disc",)), (OPTIC_DISC,))],
        split_directories=("train", "test"),
    )
    detection_glob = "t*/disc/IDRiD_*"
    citation = "Porwal et al., Data 3(3), 2018."
    terms = "CC BY 4.0"


class DrishtiGS(VesselDataset):
    """Drishti-GS: 50 training and 51 test photos that are centered on the disc."""

    name = "Drishti-GS"
    description = "train/ and test/, each with images/ and disc/"
    layout = Layout(
        FileGroup(("{split}/images",)),
        [LabelSource(FileGroup(("{split}/disc",)), (OPTIC_DISC,), _threshold_expert_mean)],
        split_directories=("train", "test"),
    )
    detection_glob = "t*/disc/drishtiGS_*"
    citation = "Labelled by four experts. Sivaswamy et al., ISBI 2014."
    terms = "free to use (unconfirmed)"


class DRIONS(VesselDataset):
    """DRIONS: 110 photos without a split."""

    name = "DRIONS"
    description = "images/ and disc/"
    layout = Layout(FileGroup(("images",)), [LabelSource(FileGroup(("disc",)), (OPTIC_DISC,))])
    detection_glob = "disc/image_001.*"
    citation = (
        "Labelled by the first of two experts. Carmona et al., Artificial Intelligence in Medicine "
        "43(3), 2008."
    )
    terms = "research and education (unconfirmed)"
