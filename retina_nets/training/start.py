"""The network that a run starts from, with the classes and preprocessing of its recipe."""

import copy
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from torch import nn

from retina_nets.checkpoints.metadata import Run
from retina_nets.data.classes import match_class_names, resolve_classes, sort_class_names
from retina_nets.data.datasets import VesselDataset
from retina_nets.errors import TrainingError
from retina_nets.models import SegmentationModel, create_model
from retina_nets.models.external import ExternalModel, to_segmentation_model
from retina_nets.training.model_labels import list_teacher_classes
from retina_nets.training.recipe import Recipe
from retina_nets.utils.files import PathLike
from retina_nets.utils.validation import validate_choice


class StartingPoint(NamedTuple):
    """A network before its first step.

    Attributes:
        model: The network to train.
        runs: The runs that trained it.
        digest: Its digest, or None for random weights.
        teacher: A copy in eval mode with the original preprocessing, if it labels any class.
        teacher_classes: The result of `list_teacher_classes`.
        recipe: The recipe, with its `preservation` settings if they apply.
    """

    model: SegmentationModel
    runs: list[Run]
    digest: str | None
    teacher: SegmentationModel | None
    teacher_classes: list[list[str]]
    recipe: Recipe


# Training modifies a network object in place. This lets the same object resume its run.
_started_runs = WeakKeyDictionary[
    nn.Module, tuple[Path, list[Run], str | None, SegmentationModel | None]
]()


def list_data_classes(datasets: Sequence[VesselDataset]) -> list[str]:
    """Return the classes of all data sets, in their own order if they have the same ones."""
    if len({tuple(dataset.class_names) for dataset in datasets}) == 1:
        return datasets[0].class_names
    return sort_class_names(name for dataset in datasets for name in dataset.class_names)


def prepare_starting_point(
    source: PathLike | nn.Module, datasets: Sequence[VesselDataset], recipe: Recipe, directory: Path
) -> StartingPoint:
    """Create or adopt the network, and check it against the recipe and the data."""
    if isinstance(source, nn.Module):
        model = initial = to_segmentation_model(source)
        _check_arguments(model, recipe)
        model.check_restorable()
    else:
        model = initial = create_model(source, recipe.pretrained or None, **recipe.model_arguments)
    runs = history.runs if (history := model.config.history) else []
    digest, teacher = None if _has_random_weights(model) else model.compute_digest(), None
    started = _started_runs.get(source) if isinstance(source, nn.Module) else None
    if started and started[0] == directory.resolve() and any(directory.glob("[!.]*")):
        _, runs, digest, teacher = started
    if recipe.pretrained and not model.is_trained:
        raise TrainingError("The recipe has pretrained=true, but the network has random weights.")
    if recipe.freeze_norms and digest is None:
        raise TrainingError("The recipe has freeze_norms=true, but the network has random weights.")
    data_classes, trained_classes = list_data_classes(datasets), model.class_names if digest else []
    _check_classes(recipe, [*data_classes, *trained_classes])
    if not isinstance(source, nn.Module) and "classes" not in recipe.model_arguments:
        is_sufficient = set(data_classes) <= set(model.class_names)
        names = recipe.classes or (model.class_names if is_sufficient else data_classes)
        if names != model.class_names:
            model = create_model(
                source, recipe.pretrained or None, class_names=names, **recipe.model_arguments
            )
    _assign_classes(model, recipe, data_classes)
    for dataset in datasets:
        match_class_names(model.class_names, dataset.class_names)
    teacher_classes = list_teacher_classes(
        datasets, recipe, model.class_names, model.class_parents, trained_classes
    )
    if teacher is None and any(teacher_classes):
        teacher = copy.deepcopy(initial).eval()
    if teacher is not None and set(model.class_names) <= set(trained_classes):
        recipe = recipe.replace(**recipe.preservation)
    model.preprocessing = recipe.preprocessing or model.preprocessing
    if isinstance(source, nn.Module):
        _started_runs[source] = directory.resolve(), runs, digest, teacher
    return StartingPoint(model, runs, digest, teacher, teacher_classes, recipe)


@contextmanager
def restore_metadata_on_error(source: PathLike | nn.Module) -> Iterator[None]:
    """Give a network object its previous classes and preprocessing if the block raises."""
    names = "class_names", "class_parents", "preprocessing"
    metadata = {name: getattr(source, name) for name in names if hasattr(source, name)}
    try:
        yield
    except BaseException:
        for name, value in metadata.items():
            setattr(source, name, value)
        raise


def _check_classes(recipe: Recipe, available: list[str]) -> None:
    """Raise unless each of `recipe.classes` is in `available`, or is the parent of such a class."""
    if recipe.classes:
        parents = resolve_classes(recipe.classes, recipe.class_parents)[1]
        choices = {*available, *(parents[name] for name in available if name in parents)}
        for name in recipe.classes:
            validate_choice("class in classes", name, choices)


def _check_arguments(model: SegmentationModel, recipe: Recipe) -> None:
    for key, value in recipe.model_arguments.items():
        if key not in model.arguments or json.dumps(
            model.arguments[key], default=repr
        ) != json.dumps(value):
            raise TrainingError(
                f"The recipe has arguments.{key}={value!r}, but the network was built with "
                f"{model.arguments.get(key)!r}. Pass the network's name, or remove that setting."
            )


def _assign_classes(model: SegmentationModel, recipe: Recipe, data_classes: list[str]) -> None:
    names = recipe.classes or match_class_names(model.class_names, data_classes)
    if names != model.class_names or recipe.class_parents is not None:
        model.set_classes(names, recipe.class_parents)


def _has_random_weights(model: SegmentationModel) -> bool:
    if not isinstance(model, ExternalModel):
        return not model.is_trained
    norms = (module for module in model.modules() if isinstance(module, nn.BatchNorm2d))
    return any(norm.num_batches_tracked == 0 for norm in norms)
