"""Photos with the positions of their fovea and optic disc."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from retina_nets.data.arrays import ImageArray
from retina_nets.data.decoding import decode_file
from retina_nets.data.duplicates import compute_signature
from retina_nets.data.preprocessing import frame_photo
from retina_nets.data.reading import hash_pixels, read_photo
from retina_nets.inference.fovea import Thumbnail
from retina_nets.inference.optic_disc import find_disc
from retina_nets.inference.predictor import Predictor

_FOVEA_OFFSET = np.array([2.6, 0.3])  # From the disc of a left eye, in disc diameters
_DEEPDRID_PATIENT_STRIDE = 5


@dataclass(frozen=True)
class Example:
    """A photo's thumbnail and labels.

    Attributes:
        thumbnail: The reduced photo.
        points: The (x, y) of the fovea and of the disc, in the photo.
        is_exact: False if the fovea is only an estimate from the disc and the side of the eye.
        photo_hash: `hash_pixels` of the photo.
        signature: `compute_signature` of the photo.
    """

    thumbnail: Thumbnail
    points: ImageArray
    is_exact: bool
    photo_hash: str
    signature: ImageArray


def list_idrid_landmarks(data: Path, split: str) -> dict[Path, ImageArray]:
    """Return the (x, y) of the fovea and of the disc, for each photo of `train` or `test`.

    `data` has either IDRiD's `C. Localization` inside `IDRiD`, or the table `IDRiD_fovea.csv`.
    """
    if root := next((data / "IDRiD").glob("**/C. Localization/2. Groundtruths"), None):
        split_name = {"train": "Training Set", "test": "Testing Set"}[split]
        (photos,) = root.parent.glob(f"1. Original Images/*{split_name}")
        fovea, disc = (
            _read_idrid_centers(*root.glob(f"*/*_{name}_Center_{split_name}*.csv"))
            for name in ("Fovea", "OD")
        )
        return {photos / f"{stem}.jpg": np.array([fovea[stem], disc[stem]]) for stem in fovea}
    rows = csv.DictReader((data / "IDRiD_fovea.csv").read_text("utf-8-sig").splitlines())
    return {
        data / row["photo"]: np.array(
            [[float(row[f"{name}_{axis}"]) for axis in "xy"] for name in ("fovea", "disc")]
        )
        for row in rows
        if row["split"] == split
    }


def _read_idrid_centers(path: Path) -> dict[str, tuple[float, float]]:
    """Read a table of stem, x and y. The published ones have empty rows and columns."""
    _header, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
    return {stem: (float(x), float(y)) for stem, x, y, *_ in filter(any, rows)}


def list_deepdrid_photos(data: Path) -> list[Path]:
    """Return the photos of a subset of DeepDRiD's training patients."""
    paths = sorted((data / "DeepDRiD" / "training" / "images").glob("*.jpg"))
    patients = {path: int(path.stem.partition("_")[0]) for path in paths}
    selected = sorted(set(patients.values()))[::_DEEPDRID_PATIENT_STRIDE]
    return [path for path in paths if patients[path] in selected]


def load_example(predictor: Predictor, path: Path, points: ImageArray | None) -> Example | None:
    """Read a photo. Without `points`, it is model-labelled, or None if no disc is found.

    IDRiD shows little of the retina beyond the disc, so DeepDRiD's disc-centered photos are
    required too. Their file names give the side of the eye.
    """
    image = decode_file(path)
    crop = frame_photo(image, predictor.model.preprocessing)
    vessel, *_, disc_sigmoid = predictor.predict_sigmoids(crop)
    thumbnail, photo_hash = Thumbnail.from_crop(crop, vessel), hash_pixels(read_photo(image))
    example = Example(thumbnail, np.zeros((2, 2)), False, photo_hash, compute_signature(crop))
    if points is not None:
        return replace(example, points=points, is_exact=True)
    disc = find_disc(disc_sigmoid > 0.5, vessel > 0.5, crop.diameter)
    if isinstance(disc, str):
        return None
    offset = disc.diameter * _FOVEA_OFFSET * [1 if "_l" in path.stem else -1, 1]
    points = (np.array([disc.center + offset, disc.center]) + 0.5) * crop.scale_to_original - 0.5
    return replace(example, points=points + np.array([crop.box[1].start, crop.box[0].start]))
