"""Reading and validation of one sample's files."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.binary_labels import read_mask
from retina_nets.data.classes import VASCULAR_CLASSES, VESSEL
from retina_nets.data.datasets.layout import SamplePaths
from retina_nets.data.decoding import DecodedImage, decode_file
from retina_nets.data.fov import find_fov
from retina_nets.data.labels import Label
from retina_nets.data.reading import read_photo
from retina_nets.errors import DatasetError, ImageError


class Sample(NamedTuple):
    """An (H, W, 3) photo, its label, and its (H, W) field of view.

    The label is (H, W) for one class, and (classes, H, W) for several.
    """

    photo: ImageArray
    label: Mask
    fov: Mask


@dataclass
class SampleReader:
    """Reads each file of a sample on first use, and checks it against the photo."""

    paths: SamplePaths

    @cached_property
    def decoded_photo(self) -> DecodedImage:
        """The photo as it is stored."""
        return decode_file(self.paths.photo)

    @cached_property
    def photo(self) -> ImageArray:
        """The upright (H, W, 3) photo."""
        return read_photo(self.decoded_photo, str(self.paths.photo))

    @cached_property
    def labels(self) -> dict[str, Label]:
        """The label of each class that this sample has one for."""
        labels: dict[str, Label] = {}
        for source, path in self.paths.labels:
            if source.render is None:
                image = self._decode_aligned(path)
            else:
                image = source.render(path, self.photo.shape[:2])
                self.check_size(path, image.pixels.shape)
            file_labels = source.read_labels(image, str(path))
            for name in file_labels.keys() & VASCULAR_CLASSES:
                _validate_vessel_label(path, name, file_labels[name].mask)
            labels |= file_labels
        return labels

    @cached_property
    def fov_mask(self) -> Mask | None:
        """The field of view from the mask file, if there is one."""
        if (path := self.paths.fov) is None:
            return None
        mask = read_mask(self._decode_aligned(path), str(path))
        if not mask.any():
            raise DatasetError(
                f"{path} is empty: a field-of-view mask must be bright on the retina"
            )
        if (label := self.labels.get(VESSEL)) and label.mask.any():
            if label.mask[mask].mean() > 0.5:
                raise DatasetError(f"{path} is mostly vessel: it is a label, not a field of view")
            if mask[label.mask].mean() < 0.02:
                raise DatasetError(f"{path} excludes the labelled vessels: is it inverted?")
        return mask

    @cached_property
    def fov(self) -> Mask:
        """The field of view from the mask file, or else the detected one."""
        try:
            return (
                find_fov(self.photo).mask if self.paths.fov is None else np.asarray(self.fov_mask)
            )
        except ImageError as error:
            raise ImageError(f"{self.paths.photo}: {error}") from None

    @cached_property
    def second_label(self) -> Mask | None:
        """The second observer's label, if there is one."""
        path = self.paths.second_label
        return None if path is None else read_mask(self._decode_aligned(path), str(path))

    def check_size(self, path: Path, shape: tuple[int, ...]) -> None:
        """Raise unless `shape`, that of the file at `path`, starts with the photo's size."""
        height, width = self.photo.shape[:2]
        if shape[:2] != (height, width):
            note = " after its EXIF rotation" if self.decoded_photo.is_rotated else ""
            raise DatasetError(
                f"{path} is {shape[1]}x{shape[0]}, but {self.paths.photo} is {width}x{height}{note}"
            )

    def _decode_aligned(self, path: Path) -> DecodedImage:
        image, photo = decode_file(path), self.decoded_photo
        self.check_size(path, image.apply_orientation(image.pixels).shape)
        if (
            photo.is_rotated
            and not image.is_rotated
            and photo.pixels.shape[:2] == self.photo.shape[:2]
        ):
            raise DatasetError(
                f"{self.paths.photo} has EXIF orientation {photo.orientation}, and it is ambiguous "
                f"whether {path} was drawn before or after that rotation. Save the photo without "
                "the tag, in the orientation of the label."
            )
        return image


def _validate_vessel_label(path: Path, class_name: str, mask: Mask) -> None:
    fraction = np.count_nonzero(mask) / mask.size
    if fraction > 0.5:
        raise DatasetError(
            f"{path} marks {fraction:.0%} of the photo as {class_name}. "
            "The class must be bright on a dark background."
        )
    if fraction == 0:
        warnings.warn(f"{path} marks no {class_name}", stacklevel=2)
