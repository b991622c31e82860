"""Photos and their targets at working size, stored in a memory-mapped temporary file."""

import dataclasses
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from retina_nets.data.arrays import ImageArray
from retina_nets.data.classes import VASCULAR_CLASSES
from retina_nets.data.datasets.adapter import open_sample
from retina_nets.data.datasets.layout import SamplePaths
from retina_nets.data.duplicates import compute_signature
from retina_nets.data.geometry import FovCrop
from retina_nets.data.preprocessing import Preprocessing, frame_photo
from retina_nets.data.reading import hash_pixels
from retina_nets.training.model_labels import Teacher
from retina_nets.training.targets import TargetSettings, compute_targets
from retina_nets.utils.threads import map_in_threads


@dataclass(frozen=True)
class ExampleInfo:
    """The properties of an example that stay in memory.

    Attributes:
        photo_hash: `hash_pixels` of the original photo.
        target_hash: `hash_pixels` of the targets, without the model-labelled ones.
        signature: `compute_signature` of the photo.
        sampling_weight: The relative frequency of its patches.
        saturated_fraction: The fraction of the labelled vessel pixels that glare removal erases.
        model_labelled_classes: The classes whose target is the starting network's output.
    """

    photo_hash: str
    target_hash: str
    signature: ImageArray
    sampling_weight: float
    saturated_fraction: float
    model_labelled_classes: list[str]


@dataclass(frozen=True)
class Example(ExampleInfo):
    """A photo at working size, and its result of `compute_targets`."""

    crop: FovCrop
    targets: ImageArray


class ExampleRequest(NamedTuple):
    """The files of a sample, and how to convert them."""

    paths: SamplePaths
    settings: TargetSettings = TargetSettings()
    sampling_weight: float = 1
    teacher: Teacher | None = None


def load_examples(
    requests: Sequence[ExampleRequest],
    preprocessing: Preprocessing,
    class_names: Sequence[str],
    class_parents: Mapping[str, str],
) -> list[Example]:
    """Read and convert every sample. The operating system pages the arrays in on demand."""

    def read_example(request: ExampleRequest) -> Example:
        sample = open_sample(request.paths)
        crop = frame_photo(sample.decoded_photo, preprocessing, name=str(request.paths.photo))
        compute = partial(
            compute_targets, sample, crop, class_names, class_parents, request.settings
        )
        targets, outputs = compute({}), {}
        if request.teacher:
            has_weight = targets[:, crop.fov_mask, 1].any(1)
            unlabelled = [name for index, name in enumerate(class_names) if not has_weight[index]]
            outputs = request.teacher.predict_targets(crop, unlabelled)
        return Example(
            hash_pixels(sample.photo),
            hash_pixels(targets),
            compute_signature(crop),
            request.sampling_weight,
            _compute_saturated_fraction(crop, targets, class_names),
            list(outputs),
            FovCrop.from_working_size(crop.pixels.copy(), crop.fov_mask, crop.diameter),
            compute(outputs) if outputs else targets,
        )

    return _move_to_disk(map_in_threads(read_example, requests))


def _compute_saturated_fraction(
    crop: FovCrop, targets: ImageArray, class_names: Sequence[str]
) -> float:
    vascular = targets[[name in VASCULAR_CLASSES for name in class_names]]
    is_marked = (np.minimum(vascular[..., 0], vascular[..., 1]) > 127).any(0)
    return float(crop.find_saturated_pixels()[is_marked].mean()) if is_marked.any() else 0


def _move_to_disk(examples: Iterable[Example]) -> list[Example]:
    """Return `examples` with their large arrays mapped from one anonymous temporary file."""
    layouts = []
    with tempfile.TemporaryFile() as file:
        for example in examples:
            regions = []
            for array in (example.crop.pixels, example.crop.fov_mask, example.targets):
                regions.append((array.shape, array.dtype, file.tell()))
                file.write(array.tobytes() + bytes(-array.nbytes % 64))
            info = {f.name: getattr(example, f.name) for f in dataclasses.fields(ExampleInfo)}
            layouts.append((regions, example.crop.diameter, info))
        file.flush()
        storage = np.memmap(file, mode="r") if layouts else b""
    mapped = []
    for regions, diameter, info in layouts:
        pixels, fov_mask, targets = (
            np.ndarray(s, dtype, storage, offset) for s, dtype, offset in regions
        )
        crop = FovCrop.from_working_size(pixels, fov_mask, diameter)
        mapped.append(Example(**info, crop=crop, targets=targets))
    return mapped
