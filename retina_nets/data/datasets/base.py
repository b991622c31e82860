"""The base class of the data sets, which also reads a user's own directory."""

import copy
from collections.abc import Iterable, Iterator
from functools import partial
from typing import ClassVar, Literal, Self, overload

import numpy as np
from torch.utils.data import Dataset

from retina_nets.data.classes import sort_class_names, validate_class_names
from retina_nets.data.datasets.layout import FileGroup, LabelSource, Layout
from retina_nets.data.datasets.samples import Sample, SampleReader
from retina_nets.data.decoding import get_image_stem
from retina_nets.data.labels import LabelValues, get_mapped_classes, split_label
from retina_nets.errors import DatasetError
from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.validation import check_optional_positive, validate_choice

type Split = Literal["train", "test", "all"]


class VesselDataset(Dataset[Sample]):
    """A directory with `images/`, `labels/` and optionally `masks/`.

    For several classes, use `labels/<class_name>/`, where a missing file means that the class is
    unknown for that photo, or pass `label_values`. An item is a `Sample` of photo, label and field
    of view. A slice is a data set.

    Args:
        root: The data set's directory.
        split: `train`, `test` or `all`. A set without an official split always has all images.
        fov_masks: A directory of field-of-view masks. Without any, the field is detected.
        training_photos: The size of the training split, for a set that is split by position.
        label_values: Maps each class to its values in index or color labels, such as
            `{"artery": [1, 3], "vein": [2, 3], "ignore": [255]}`.

    Attributes:
        class_names: The classes that have labels.
        files: The paths of each sample.

    Raises:
        DatasetError: Files are missing, or cannot be matched by name.
    """

    name: ClassVar[str] = "custom"
    description: ClassVar[str] = (
        "images/, labels/ and optionally masks/. For the layout of a public set, name the "
        "directory after that set"
    )
    layouts: ClassVar[tuple[Layout, ...]] = ()  # The last one applies if none is detected.
    url: ClassVar[str] = ""
    citation: ClassVar[str] = ""
    terms: ClassVar[str] = ""

    def __init__(
        self,
        root: PathLike,
        split: Split = "train",
        fov_masks: PathLike | None = None,
        training_photos: int | None = None,
        *,
        label_values: LabelValues | None = None,
    ) -> None:
        validate_choice("split", split, ("train", "test", "all"))
        check_optional_positive(training_photos=training_photos)
        if label_values and self.layouts:
            raise DatasetError(
                f"label_values does not apply to {self.name}, whose classes are fixed"
            )
        self.root = expand_path(root)
        layouts = self.layouts or (self._create_custom_layout(label_values),)
        layout = next((each for each in layouts if each.is_present(self.root)), layouts[-1])
        self.split = split if layout.split_directories or layout.split_counts else "all"
        fov_directory = None if fov_masks is None else expand_path(fov_masks)
        try:
            self.files = layout.list_samples(self.root, split, fov_directory, training_photos)
        except DatasetError as error:
            origin = f" It is available from {self.url}" if self.url else ""
            message = f"{error}. Expected in {root}: {self.description}.{origin}"
            raise DatasetError(message) from None
        sources = dict.fromkeys(source for paths in self.files for source, _ in paths.labels)
        self.class_names = list(dict.fromkeys(n for source in sources for n in source.class_names))
        if not label_values:
            self.class_names = sort_class_names(self.class_names)

    @property
    def aliases(self) -> tuple[str, ...]:
        """The names by which a recipe can refer to this set."""
        return (self.name,) if self.layouts else (self.root.absolute().name, self.name)

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Sample | Self:
        if isinstance(index, slice):
            return self.select_samples(range(len(self))[index])
        reader = SampleReader(self.files[index])
        empty = np.zeros(reader.photo.shape[:2], np.bool_)
        masks = [reader.labels[n].mask if n in reader.labels else empty for n in self.class_names]
        return Sample(reader.photo, masks[0] if len(masks) == 1 else np.stack(masks), reader.fov)

    def select_samples(self, indices: Iterable[int]) -> Self:
        """Return a data set of the samples at `indices`."""
        subset = copy.copy(self)
        subset.files = [self.files[index] for index in indices]
        return subset

    def _create_custom_layout(self, label_values: LabelValues | None) -> Layout:
        paths = (self.root / "labels").glob("[!.]*/")
        class_names = [path.name for path in paths if not path.name.startswith("__")]
        sources = [LabelSource(FileGroup(("labels",)))]
        if label_values:
            split = partial(split_label, label_values=label_values)
            sources = [
                LabelSource(sources[0].files, tuple(get_mapped_classes(label_values)), split)
            ]
        elif class_names and not any(map(get_image_stem, (self.root / "labels").glob("[!.]*"))):
            validate_class_names(class_names)
            sources = [
                LabelSource(FileGroup((f"labels/{name}",)), (name,), is_partial=True)
                for name in sort_class_names(class_names)
            ]
        return Layout(FileGroup(("images",)), sources, FileGroup(("masks",), is_optional=True))
