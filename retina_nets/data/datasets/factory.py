"""Selection of the data set class for a directory."""

import os
import re
from pathlib import Path

from torch.utils.data import Subset

from retina_nets.data.datasets.artery_vein import AVRDB, GAVE, HRFAV, RITE
from retina_nets.data.datasets.base import Split, VesselDataset
from retina_nets.data.datasets.optic_disc import DRIONS, DrishtiGS, IDRiD
from retina_nets.data.datasets.samples import Sample
from retina_nets.data.datasets.vessels import CHASEDB1, DRIVE, FIVES, HRF, STARE
from retina_nets.data.labels import LabelValues
from retina_nets.errors import DatasetError
from retina_nets.utils.files import PathLike, expand_path

type DatasetLike = PathLike | VesselDataset | Subset[Sample]

PUBLIC_DATASETS = (
    DRIVE,
    STARE,
    CHASEDB1,
    HRF,
    FIVES,
    RITE,
    HRFAV,
    GAVE,
    AVRDB,
    IDRiD,
    DrishtiGS,
    DRIONS,
)


def open_dataset(
    root: PathLike,
    split: Split = "train",
    fov_masks: PathLike | None = None,
    training_photos: int | None = None,
    *,
    label_values: LabelValues | None = None,
) -> VesselDataset:
    """Open the data set in a directory. Its files select the class, or else its name does.

    The arguments are those of `VesselDataset`. `label_values` is not passed to a public set.

    Raises:
        DatasetError: The directory has the files of several sets and the name of none of them,
            or its files are incomplete.
    """
    directory = expand_path(root)
    cls = _select_class(directory)
    label_values = label_values if cls is VesselDataset else None
    return cls(directory, split, fov_masks, training_photos, label_values=label_values)


def resolve_dataset(
    data: DatasetLike,
    split: Split = "train",
    fov_masks: PathLike | None = None,
    training_photos: int | None = None,
    label_values: LabelValues | None = None,
) -> VesselDataset:
    """Return a directory, a data set or a `Subset` of one as a non-empty `VesselDataset`."""
    if isinstance(data, str | os.PathLike):
        data = open_dataset(data, split, fov_masks, training_photos, label_values=label_values)
    elif fov_masks is not None:
        raise DatasetError("fov_masks applies only to a directory: pass it to the data set instead")
    if isinstance(data, Subset):
        data = resolve_dataset(data.dataset).select_samples(data.indices)  # type: ignore[arg-type]
    if not isinstance(data, VesselDataset):
        raise DatasetError(
            f"data must be a directory, a VesselDataset or a Subset of one, not {data!r:.60}"
        )
    if len(data) == 0:
        raise DatasetError(f"The selection from {data.root} has no photo")
    return data


def _select_class(directory: Path) -> type[VesselDataset]:
    present = [
        cls for cls in PUBLIC_DATASETS if any(each.is_present(directory) for each in cls.layouts)
    ]
    if len(present) == 1:
        return present[0]
    if not present and (directory / "labels").is_dir():
        return VesselDataset
    name = _normalize_name(directory.absolute().name)
    candidates = present or PUBLIC_DATASETS
    if named := [cls for cls in candidates if name.startswith(_normalize_name(cls.name)[:5])]:
        return max(named, key=lambda cls: len(cls.name))  # HRF is a prefix of HRF_AV.
    if present:
        raise DatasetError(
            f"{directory} has the files of {' and '.join(cls.name for cls in present)}. Name the "
            "directory after one set, or open it with that set's class in retina_nets.data.datasets"
        )
    return VesselDataset


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).upper()
