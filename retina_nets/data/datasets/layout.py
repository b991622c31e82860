"""Declarations of where a data set keeps its files, and their listing."""

import re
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
        name_substitution: A regular expression and its replacement, which change the name of a
            file to that of its photo.
        render: Maps a file and its photo's (H, W) to an image, for a label that is not one image.
    """

    files: FileGroup
    class_names: tuple[str, ...] = (VESSEL,)
    split_label: Callable[[DecodedImage, str], dict[str, Label]] | None = None
    is_partial: bool = False
    name_substitution: tuple[str, str] = ("", "")
    render: Callable[[Path, tuple[int, ...]], DecodedImage] | None = None

    def get_photo_key(self, path: Path) -> str:
        """Return the pairing key of the photo that the file at `path` labels."""
        name = re.sub(*self.name_substitution, path.name, flags=re.IGNORECASE)
        return get_pairing_key(Path(name), self.class_names[0])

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
    """One arrangement of the files of a data set.

    Attributes:
        photos: The photos.
        labels: Their labels.
        fov_masks: Their field-of-view masks.
        second_labels: A second observer's labels of the first class.
        split_directories: The values of `{split}` for the training and the test split.
        split_counts: For a set that is split by position, the training and the total count.
        detection_glob: Matches files that no other set or layout has.
        archive_directory: The top directory of the makers' archive. The root may be its parent.
        excluded_stems: Photos to leave out, because their labels are faulty or they are copies.
    """

    photos: FileGroup
    labels: Sequence[LabelSource]
    fov_masks: FileGroup | None = None
    second_labels: FileGroup | None = None
    split_directories: tuple[str, str] | None = None
    split_counts: tuple[int, int] | None = None
    detection_glob: str = field(default="labels", kw_only=True)
    archive_directory: str | None = field(default=None, kw_only=True)
    excluded_stems: tuple[str, ...] = field(default=(), kw_only=True)

    def is_present(self, root: Path) -> bool:
        """Return whether `root` has the files that identify this layout."""
        return any(self._enter_archive(root).glob(self.detection_glob, case_sensitive=False))

    def list_samples(
        self, root: Path, split: str, fov_directory: Path | None, training_count: int | None
    ) -> list[SamplePaths]:
        """Return the samples of `split`, sorted by name within each split directory."""
        root, directories = self._enter_archive(root), self.split_directories or ("",)
        if self.split_directories and split != "all":
            directories = (self.split_directories[split == "test"],)
        samples = []
        for directory in directories:
            all_photos = self.photos.list_files(root, directory)
            photos = self._split_by_index(all_photos, split, training_count)
            photos = [photo for photo in photos if photo.stem not in self.excluded_stems]
            samples += self._match_files(root, directory, photos, all_photos, fov_directory)
        return samples

    def _enter_archive(self, root: Path) -> Path:
        """Descend repeatedly, because extraction tools add a directory with the archive's name."""
        while self.archive_directory and (root / self.archive_directory).is_dir():
            root /= self.archive_directory
        return root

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
            files = source.files.list_files(root, directory)
            is_required = bool(files) and not source.is_partial
            matches = match_files_by_stem(
                photos, files, "label", get_key=source.get_photo_key, required=is_required
            )
            for photo, path in matches.items():
                labels[photo].append((source, path))
            if self.split_directories is None or "{split}" in source.files.directories[0]:
                _warn_of_unmatched_labels(files, all_photos, source)
        if problems := [f"{photo} has no label" for photo in photos if not labels[photo]]:
            raise DatasetError(format_problems(problems))
        fov_files = self.fov_masks.list_files(root, directory) if self.fov_masks else []
        fovs = match_group(
            list_images(fov_directory) if fov_directory else fov_files, "field-of-view mask"
        )
        second_files = self.second_labels.list_files(root, directory) if self.second_labels else []
        second_labels = match_group(second_files, "second label")
        return [SamplePaths(p, labels[p], fovs.get(p), second_labels.get(p)) for p in photos]


def _warn_of_unmatched_labels(labels: list[Path], photos: list[Path], source: LabelSource) -> None:
    keys = set(map(get_pairing_key, photos))
    if unmatched := [path for path in labels if source.get_photo_key(path) not in keys]:
        warnings.warn(format_problems([f"{path} has no photo" for path in unmatched]), stacklevel=2)
