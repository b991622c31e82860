"""A data set of random training patches, for any `DataLoader`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from retina_nets.data.arrays import ImageArray
from retina_nets.data.classes import match_class_names, resolve_classes
from retina_nets.data.datasets.adapter import DataSource, list_datasets
from retina_nets.data.preprocessing import Preprocessing, to_chw_tensor
from retina_nets.training.examples import load_examples
from retina_nets.training.recipe import Augmentation, Recipe
from retina_nets.training.sampler import PatchSampler
from retina_nets.training.splits import create_requests
from retina_nets.training.start import list_data_classes
from retina_nets.utils.validation import check_optional_positive, check_positive


class Patch(NamedTuple):
    """A float32 (C, S, S) image, and its (classes, S, S) label and loss weight, from 0 to 1.

    Pass `weight` to a loss as `counted`. It is 0 where a class is unknown, and 1/16 outside the
    field of view.
    """

    image: Tensor
    label: Tensor
    weight: Tensor


def create_patch(image: ImageArray, targets: ImageArray) -> Patch:
    """Convert an (..., S, S, C) image and (..., classes, S, S, 2) uint8 targets to tensors."""
    label, weight = (torch.from_numpy(targets[..., plane]) / 255 for plane in (0, 1))
    return Patch(to_chw_tensor(image), label, weight)


class PatchDataset(Dataset[Patch]):
    """Random, augmented patches at working size. `train` uses the same sampler.

    Args:
        dataset: As `data` in `train`.
        preprocessing: The `preprocessing` of the model.
        patch_size: The side of a patch.
        transform: A function that is applied to each `Patch`. Its result is the item.
        in_channels: 1 or 3.
        class_names: The `class_names` of the model. The default is the data set's.
        class_parents: As in `set_classes`.
        augmentation: The random variation. Its `upright` is not used.
        length: The number of patches per epoch. The default covers each photo's area once.
        seed: Make each patch a function of its index, which is fastest without shuffling. By
            default, every access returns a new patch, determined by torch's seed.

    Example:
        >>> patches = PatchDataset("CHASE_DB1", model.preprocessing)  # doctest: +SKIP
        >>> image, label, weight = next(iter(DataLoader(patches, batch_size=8)))  # doctest: +SKIP
    """

    def __init__(
        self,
        dataset: DataSource,
        preprocessing: Preprocessing,
        patch_size: int = 96,
        transform: Callable[[Patch], Any] | None = None,
        *,
        in_channels: int = 3,
        class_names: Sequence[str] | None = None,
        class_parents: Mapping[str, str] | None = None,
        augmentation: Augmentation | None = None,
        length: int | None = None,
        seed: int | None = None,
    ) -> None:
        check_positive(patch_size=patch_size)
        check_optional_positive(length=length)
        datasets = list_datasets(dataset, class_names=class_names)
        data_classes = list_data_classes(datasets)
        names = match_class_names(class_names or data_classes, data_classes)
        requests = [request for data in datasets for request in create_requests(data, Recipe())]
        examples = load_examples(requests, preprocessing, *resolve_classes(names, class_parents))
        sampler_seed = int(torch.randint(2**31, ())) if seed is None else seed
        sampler = PatchSampler(
            examples,
            preprocessing,
            in_channels,
            patch_size,
            1,
            augmentation or Augmentation(),
            [sampler_seed],
        )
        area = sum(int(np.count_nonzero(example.crop.fov_mask)) for example in examples)
        self.sampler, self.transform = sampler, transform
        self._length = length or max(1, area // patch_size**2)
        self._is_deterministic, self._access_count = seed is not None, 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Patch]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        if not self._is_deterministic:
            # Each worker of each epoch has another seed, and so its own range of indices.
            worker = get_worker_info()
            index = self._access_count + (worker.seed % 2**20 << 20 if worker else 0)
            self._access_count += 1
        patch = create_patch(*self.sampler.sample_patch(index))
        return self.transform(patch) if self.transform else patch
