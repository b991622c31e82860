"""Photos and their targets at working size, stored in a memory-mapped temporary file."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retina_nets.data.arrays import ImageArray
from retina_nets.data.datasets import SampleReader
from retina_nets.data.datasets.layout import SamplePaths
from retina_nets.data.duplicates import compute_signature
from retina_nets.data.geometry import FovCrop
from retina_nets.data.preprocessing import Preprocessing, frame_photo
from retina_nets.data.reading import hash_pixels
from retina_nets.inference.predictor import Predictor
from retina_nets.training.model_labels import add_model_labels
from retina_nets.training.targets import TargetSettings, compute_targets
from retina_nets.utils.threads import map_in_threads


@dataclass(frozen=True)
class Example:
    """A sample at working size.

    Attributes:
        crop: The photo.
        targets: The result of `compute_targets`, and any model-labelled targets.
        photo_hash: `hash_pixels` of the original photo.
        target_hash: `hash_pixels` of the result of `compute_targets`.
        signature: `compute_signature` of the photo.
        sampling_weight: The relative frequency of its patches.
    """

    crop: FovCrop
    targets: ImageArray
    photo_hash: str
    target_hash: str
    signature: ImageArray
    sampling_weight: float = 1


class ExampleRequest(NamedTuple):
    """The files of a sample, and how to convert them."""

    paths: SamplePaths
    settings: TargetSettings = TargetSettings()
    sampling_weight: float = 1
    teacher: Predictor | None = None


def load_examples(
    requests: Sequence[ExampleRequest],
    preprocessing: Preprocessing,
    class_names: Sequence[str],
    class_parents: Mapping[str, str],
) -> list[Example]:
    """Read and convert every sample. The operating system pages the arrays in on demand."""

    def read_example(request: ExampleRequest) -> Example:
        sample = SampleReader(request.paths)
        crop = frame_photo(sample.decoded_photo, preprocessing, name=str(request.paths.photo))
        targets = compute_targets(sample, crop, class_names, class_parents, request.settings)
        hashes = hash_pixels(sample.photo), hash_pixels(targets)
        crop = FovCrop.from_working_size(crop.pixels.copy(), crop.fov_mask, crop.diameter)
        if request.teacher:
            add_model_labels(targets, crop, request.teacher)
        return Example(crop, targets, *hashes, compute_signature(crop), request.sampling_weight)

    return move_to_disk(map_in_threads(read_example, requests))


def move_to_disk(examples: Iterable[Example]) -> list[Example]:
    """Return `examples` with their large arrays mapped from one anonymous temporary file."""
    layouts = []
    with tempfile.TemporaryFile() as file:
        for example in examples:
            regions = []
            for array in (example.crop.pixels, example.crop.fov_mask, example.targets):
                regions.append((array.shape, array.dtype, file.tell()))
                file.write(array.tobytes() + bytes(-array.nbytes % 64))
            scalars = (
                example.photo_hash,
                example.target_hash,
                example.signature,
                example.sampling_weight,
            )
            layouts.append((regions, example.crop.diameter, scalars))
        file.flush()
        storage = np.memmap(file, mode="r") if layouts else b""
    mapped = []
    for regions, diameter, scalars in layouts:
        pixels, fov_mask, targets = (
            np.ndarray(s, dtype, storage, offset) for s, dtype, offset in regions
        )
        mapped.append(
            Example(FovCrop.from_working_size(pixels, fov_mask, diameter), targets, *scalars)
        )
    return mapped
