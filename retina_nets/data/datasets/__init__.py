"""The public data sets, and any directory of images and labels."""

from retina_nets.data.datasets.artery_vein import AVRDB, GAVE, HRFAV, RITE
from retina_nets.data.datasets.base import Split, VesselDataset
from retina_nets.data.datasets.factory import (
    PUBLIC_DATASETS,
    DatasetLike,
    open_dataset,
    resolve_dataset,
)
from retina_nets.data.datasets.optic_disc import DRIONS, DrishtiGS, IDRiD
from retina_nets.data.datasets.samples import Sample, SampleReader
from retina_nets.data.datasets.vessels import CHASEDB1, DRIVE, FIVES, HRF, STARE

__all__ = [
    "AVRDB",
    "CHASEDB1",
    "DRIONS",
    "DRIVE",
    "FIVES",
    "GAVE",
    "HRF",
    "HRFAV",
    "PUBLIC_DATASETS",
    "RITE",
    "STARE",
    "DatasetLike",
    "DrishtiGS",
    "IDRiD",
    "Sample",
    "SampleReader",
    "Split",
    "VesselDataset",
    "open_dataset",
    "resolve_dataset",
]
