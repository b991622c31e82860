"""Declarations of where a data set keeps its files, and their listing."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from retina_nets.data.binary_labels import read_mask
from retina_nets.data.classes import VESSEL
from retina_nets.data.decoding import DecodedImage
from retina_nets.data.labels import Label
from retina_nets.data.pairing import (
    format_problems,
    get_pairing_key,
    list_images,
    match_files_by_stem,
)
from retina_nets.errors import DatasetError


@dataclass(frozen=True)
class FileGroup:
    """The images that match `pattern` in the first of `directories` that exists.

    A directory is relative to the data set's root, and may contain `{split}`.
    """

    directories: tuple[str, ...]
    pattern: str = "*"
    is_optional: bool = False

    def list_files(self, root: Path, split: str) -> list[Path]:
        """Return the files, sorted by name. A missing optional group has none."""
        candidates = [root / directory.format(split=split) for directory in self.directories]
        directory = next(filter(Path.is_dir, candidates), candidates[0])
        if self.is_optional and not any(directory.glob(self.pattern, case_sensitive=False)):
            return []
        return list_images(directory, self.pattern)


@dataclass(frozen=True)
class LabelSource:
    """A group of label files, the classes in them, and the function that separates those.

    Attributes:
        files: The label files.
        class_names: The classes.
        split_label: Maps a file's image and name to its classes. None reads one binary class.
        is_partial: Some photos may have no such label.
    """

    files: FileGroup
    class_names: tuple[str, ...] = (VESSEL,)
    split_label: Callable[[DecodedImage, str], dict[str, Label]] | None = None
    is_partial: bool = False

    def read_labels(self, image: DecodedImage, name: str) -> dict[str, Label]:
        """Return the label of each class in a decoded file."""
        if self.split_label is None:
            return {self.class_names[0]: Label(read_mask(image, name))}
        labels = self.split_label(image, name)
        return {class_name: labels[class_name] for class_name in self.class_names}


@dataclass(frozen=True)
class SamplePaths:
    """The files of one sample."""

    photo: Path
    labels: list[tuple[LabelSource, Path]] = field(hash=False)
    fov: Path | None
    second_label: Path | None

    @property
    def label(self) -> Path:
        """The first label file."""
        return self.labels[0][1]


@dataclass(frozen=True)
class Layout:
    """The files of a data set.

    Attributes:
        photos: The photos.
        labels: Their labels.
        fov_masks: Their field-of-view masks.
        second_labels: A second observer's labels of the first class.
        split_directories: The values of `{split}` for the training and the test split.
        split_counts: For a set that is split by position, the training and the total count.
    """

    photos: FileGroup
    labels: Sequence[LabelSource]
    fov_masks: FileGroup | None = None
    second_labels: FileGroup | None = None
    split_directories: tuple[str, str] | None = None
    split_counts: tuple[int, int] | None = None

    def list_samples(
        self, root: Path, split: str, fov_directory: Path | None, training_count: int | None
    ) -> list[SamplePaths]:
        """Return the samples of `split`, sorted by name within each split directory."""
        directories = self.split_directories or ("",)
        if self.split_directories and split != "all":
            directories = (self.split_directories[split == "test"],)
        samples = []
        for directory in directories:
            all_photos = self.photos.list_files(root, directory)
            photos = self._split_by_index(all_photos, split, training_count)
            samples += self._match_files(root, directory, photos, all_photos, fov_directory)
        return samples

    def _split_by_index(self, photos: list[Path], split: str, count: int | None) -> list[Path]:
        if self.split_counts is None:
            return photos
        default_count, total_count = self.split_counts
        if len(photos) != total_count:  # A missing file would shift the split.
            raise DatasetError(f"the set has {total_count} photos, but {len(photos)} were found")
        count = count or default_count
        return {"train": photos[:count], "test": photos[count:], "all": photos}[split]

    def _match_files(
        self,
        root: Path,
        directory: str,
        photos: list[Path],
        all_photos: list[Path],
        fov_directory: Path | None,
    ) -> list[SamplePaths]:
        def match_group(files: list[Path], role: str) -> dict[Path, Path]:
            return match_files_by_stem(photos, files, role) if files else {}

        labels: dict[Path, list[tuple[LabelSource, Path]]] = {photo: [] for photo in photos}
        for source in self.labels:
            files, class_name = source.files.list_files(root, directory), source.class_names[0]
            is_required = bool(files) and not source.is_partial
            matches = match_files_by_stem(
                photos, files, "label", class_name=class_name, required=is_required
            )
            for photo, path in matches.items():
                labels[photo].append((source, path))
            if self.split_directories is None or "{split}" in source.files.directories[0]:
                _warn_of_unmatched_labels(files, all_photos, class_name)
        if problems := [f"{photo} has no label" for photo in photos if not labels[photo]]:
            raise DatasetError(format_problems(problems))
        fov_files = self.fov_masks.list_files(root, directory) if self.fov_masks else []
        fovs = match_group(
            list_images(fov_directory) if fov_directory else fov_files, "field-of-view mask"
        )
        second_files = self.second_labels.list_files(root, directory) if self.second_labels else []
        second_labels = match_group(second_files, "second label")
        return [SamplePaths(p, labels[p], fovs.get(p), second_labels.get(p)) for p in photos]


def _warn_of_unmatched_labels(labels: list[Path], photos: list[Path], class_name: str) -> None:
    keys = set(map(get_pairing_key, photos))
    if unmatched := [path for path in labels if get_pairing_key(path, class_name) not in keys]:
        warnings.warn(format_problems([f"{path} has no photo" for path in unmatched]), stacklevel=2)
