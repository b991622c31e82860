"""An adapter that gives any torch `Dataset` of (photo, label) the interface of `VesselDataset`."""

import itertools
import os
import threading
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from retina_nets.data.classes import get_default_class_names, validate_class_names
from retina_nets.data.datasets.base import Split, VesselDataset
from retina_nets.data.datasets.factory import DatasetLike, resolve_dataset
from retina_nets.data.datasets.layout import FileGroup, LabelSource, SamplePaths
from retina_nets.data.datasets.samples import SampleReader
from retina_nets.data.decoding import DecodedImage
from retina_nets.data.labels import LabelValues, get_mapped_classes, split_label
from retina_nets.data.reading import load_image
from retina_nets.errors import DatasetError, ImageError
from retina_nets.utils.files import PathLike

type DataSource = DatasetLike | Dataset[Any] | Sequence[DataSource]

_NO_FILES = FileGroup(())


@dataclass(frozen=True)
class DatasetItem(SamplePaths):
    """A sample without files. `photo` is its name in messages and reports."""

    read: Callable[[], SampleReader]


def open_sample(paths: SamplePaths) -> SampleReader:
    """Return the reader of an element of `VesselDataset.files`."""
    return paths.read() if isinstance(paths, DatasetItem) else SampleReader(paths)


def list_datasets(
    data: DataSource,
    split: Split = "train",
    fov_masks: PathLike | None = None,
    training_photos: int | None = None,
    label_values: LabelValues | None = None,
    class_names: Sequence[str] | None = None,
) -> list[VesselDataset]:
    """Return the data sets in `data`, which may be nested in lists, `ConcatDataset` and `Subset`.

    `class_names` is passed to `DatasetAdapter`, and the other arguments to `resolve_dataset`.
    """

    def flatten_source(source: Any) -> list[VesselDataset]:
        if isinstance(source, str | os.PathLike) or _has_items_of(source, VesselDataset):
            return [resolve_dataset(source, split, fov_masks, training_photos, label_values)]
        if _has_items_of(source, ConcatDataset):
            return flatten_source(source.datasets)
        if _has_items_of(source, Subset):
            return _select_samples(flatten_source(source.dataset), source.indices)
        if isinstance(source, Dataset):
            return [
                resolve_dataset(DatasetAdapter(source, label_values, class_names), split, fov_masks)
            ]
        if isinstance(source, list | tuple):
            return [dataset for part in source for dataset in flatten_source(part)]
        raise DatasetError(
            f"data must be a directory, a torch Dataset or a list of those, not {source!r:.60}"
        )

    if not (datasets := flatten_source(data)):
        raise DatasetError(f"data is empty: {data!r:.60} has no photo")
    return datasets


def get_single_dataset(datasets: Sequence[VesselDataset]) -> VesselDataset:
    """Return the only element of a result of `list_datasets`."""
    if len(datasets) > 1:
        raise DatasetError(
            f"data must be one data set, but it combines {len(datasets)}. `compare` scores several."
        )
    return datasets[0]


class DatasetAdapter(VesselDataset):
    """Reads a torch `Dataset` whose items are (photo, label) or (photo, label, field of view).

    A label is a binary image, a (classes, H, W) array, or a mapping from class names to images.

    Args:
        dataset: The data set. Its attribute `class_names` names the classes, if it has one.
        label_values: As in `VesselDataset`, for a label that is one image with several classes.
        class_names: The names of a label's channels otherwise, if their number is equal.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        label_values: LabelValues | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        self.root, self.split = Path(type(dataset).__name__), "all"
        if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
            raise DatasetError(f"{self.root} must be a map-style Dataset with __len__")
        if len(dataset) == 0:
            raise DatasetError(f"data is empty: {self.root} has no photo")
        self._dataset, self._label_values, self._lock = dataset, label_values, threading.Lock()
        self.files = [
            DatasetItem(Path(f"{self.root}[{i}]"), [], None, None, partial(self._open_item, i))
            for i in range(len(dataset))
        ]
        names = getattr(dataset, "class_names", None) or self._infer_class_names(class_names or ())
        validate_class_names(names)
        self.class_names = get_mapped_classes(label_values) if label_values else list(names)

    def _infer_class_names(self, candidates: Sequence[str]) -> Sequence[str]:
        label = self._read_item(0)[1]
        if isinstance(label, Mapping):
            return list(label)
        count = len(_split_channels(label))
        return candidates if len(candidates) == count else get_default_class_names(count)

    def _read_item(self, index: int) -> Sequence[Any]:
        with self._lock:  # Samples are read in threads, and the data set may not be thread-safe.
            item = self._dataset[index]
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            length = f" of length {len(item)}" if isinstance(item, tuple | list) else ""
            raise DatasetError(
                f"{self.root}[{index}] must be (photo, label) or (photo, label, field of view), "
                f"not a {type(item).__name__}{length}: {item!r:.60}"
            )
        return item

    def _open_item(self, index: int) -> SampleReader:
        photo, label, *fov = self._read_item(index)
        name = Path(f"{self.root}[{index}]")
        images, sources = {name: photo}, []
        for source, image in self._list_labels(label, name):
            path = Path(f"the {' and '.join(source.class_names)} label of {name}")
            images[path] = image
            sources.append((source, path))
        fov_path = Path(f"the field of view of {name}") if fov else None
        if fov_path:
            images[fov_path] = fov[0]
        return _ItemReader(SamplePaths(name, sources, fov_path, None), images)

    def _list_labels(self, label: Any, name: Path) -> list[tuple[LabelSource, Any]]:
        if self._label_values:
            split = partial(split_label, label_values=self._label_values)
            return [(LabelSource(_NO_FILES, tuple(self.class_names), split), label)]
        if not isinstance(label, Mapping):
            channels = _split_channels(label)
            if len(channels) != len(self.class_names):
                raise DatasetError(
                    f"The label of {name} has {len(channels)} channels, but the data set's "
                    f"classes are {self.class_names}"
                )
            label = dict(zip(self.class_names, channels, strict=True))
        if not label or not set(label) <= set(self.class_names):
            raise DatasetError(
                f"The label of {name} has the classes {list(label)}, but the data set's are "
                f"{self.class_names}. List all classes in its attribute class_names."
            )
        return [(LabelSource(_NO_FILES, (key,)), image) for key, image in label.items()]


@dataclass
class _ItemReader(SampleReader):
    """Applies the checks of `SampleReader` to images in memory."""

    images: Mapping[Path, Any]

    @cached_property
    def decoded_photo(self) -> DecodedImage:
        return self._load_image(self.paths.photo)

    def _decode_aligned(self, path: Path) -> DecodedImage:
        image = self._load_image(path)
        self.check_size(path, image.apply_orientation(image.pixels).shape)
        return image

    def _load_image(self, path: Path) -> DecodedImage:
        try:
            return load_image(self.images[path])
        except ImageError as error:
            raise ImageError(f"{path}: {error}") from None


def _split_channels(label: Any) -> list[Any]:
    """Return the planes of a (classes, H, W) array or tensor, or else `label` as one image."""
    shape: tuple[int, ...] = getattr(label, "shape", ())
    return list(label) if len(shape) == 3 and shape[0] < shape[2] > 4 else [label]


def _has_items_of(source: object, cls: type[Dataset[Any]]) -> bool:
    """Return whether `source` is an instance of `cls` that does not override `__getitem__`."""
    return isinstance(source, cls) and type(source).__getitem__ is cls.__getitem__


def _select_samples(datasets: list[VesselDataset], indices: Sequence[int]) -> list[VesselDataset]:
    """Apply the indices of a `Subset` to the concatenation of `datasets`."""
    starts = [0, *itertools.accumulate(map(len, datasets))]
    selected = np.arange(starts[-1])[[int(index) for index in indices]].tolist()
    subsets = (
        dataset.select_samples(index - start for index in selected if start <= index < stop)
        for dataset, (start, stop) in zip(datasets, itertools.pairwise(starts), strict=True)
    )
    return [subset for subset in subsets if len(subset)]
