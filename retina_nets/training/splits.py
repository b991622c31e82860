"""The division of the photos into training and validation, without leakage."""

__lazy_modules__ = ["scipy.cluster.hierarchy"]

import itertools
import math
from collections.abc import Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from retina_nets.data.datasets import VesselDataset
from retina_nets.data.datasets.adapter import DatasetItem
from retina_nets.data.datasets.layout import SamplePaths
from retina_nets.data.duplicates import find_duplicate_pairs
from retina_nets.data.pairing import get_subject
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.errors import TrainingError
from retina_nets.training.examples import Example, ExampleRequest, load_examples
from retina_nets.training.model_labels import Teacher
from retina_nets.training.recipe import Recipe


def group_related_photos(files: Sequence[SamplePaths], examples: Sequence[Example]) -> list[int]:
    """Return a group index for each photo. Copies, and the two eyes of a subject, share a group."""
    groups = DisjointSet(range(len(files)))
    first_indices: dict[object, int] = {}
    for index, (paths, example) in enumerate(zip(files, examples, strict=True)):
        subject = paths.photo.parent, get_subject(paths.photo)
        for key in (index if isinstance(paths, DatasetItem) else subject, example.photo_hash):
            groups.merge(index, first_indices.setdefault(key, index))
    for pair in find_duplicate_pairs([example.signature for example in examples]):
        groups.merge(*pair)
    return [groups[index] for index in range(len(files))]


def load_training_split(
    datasets: Sequence[VesselDataset],
    recipe: Recipe,
    preprocessing: Preprocessing,
    class_names: Sequence[str],
    class_parents: Mapping[str, str],
    teachers: Sequence[Teacher] = (),
) -> tuple[list[Example], list[Example]]:
    """Return the training examples, and the validation examples, whose labels are unaltered.

    The last photos of each set are its validation split, except for those that are related to a
    training photo. `teachers` is empty, or has one element for each data set.
    """
    requests, unaltered_requests, is_candidate = [], [], []
    for dataset, teacher in itertools.zip_longest(datasets, teachers):
        validation_count = math.ceil(round(recipe.validation_share * len(dataset), 6))
        training_count = max(1, len(dataset) - validation_count)
        requests += create_requests(dataset, recipe, teacher)
        unaltered_requests += create_requests(dataset, Recipe())
        is_candidate += [index >= training_count for index in range(len(dataset))]
    examples = load_examples(requests, preprocessing, class_names, class_parents)
    groups = list(range(len(examples)))
    if any(is_candidate):
        groups = group_related_photos([request.paths for request in requests], examples)
    training_groups = {
        g for g, candidate in zip(groups, is_candidate, strict=True) if not candidate
    }
    training = [e for e, group in zip(examples, groups, strict=True) if group in training_groups]
    for index, name in enumerate(class_names):
        is_labelled = any(name in dataset.class_names for dataset in datasets)
        if is_labelled and not any(example.targets[index, ..., 0].any() for example in training):
            raise TrainingError(f"No training label marks a pixel of the class {name!r}.")
    validation = [
        r for r, g in zip(unaltered_requests, groups, strict=True) if g not in training_groups
    ]
    return training, load_examples(validation, preprocessing, class_names, class_parents)


def create_requests(
    dataset: VesselDataset, recipe: Recipe, teacher: Teacher | None = None
) -> list[ExampleRequest]:
    """Return the request of each sample, with the settings that `recipe` has for `dataset`."""
    weights = recipe.sampling_weights
    weight = next((weights[name] for name in dataset.aliases if name in weights), 1)
    settings = recipe.get_target_settings(dataset)
    return [ExampleRequest(paths, settings, weight, teacher) for paths in dataset.files]
