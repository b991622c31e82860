"""k-fold and leave-one-out cross-validation."""

import copy
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from retina_nets.data.datasets import Split, VesselDataset
from retina_nets.data.datasets.adapter import DataSource, get_single_dataset, list_datasets
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.evaluation import Report, evaluate
from retina_nets.evaluation.scores import ClassResult, Scores
from retina_nets.models import create_model
from retina_nets.training.examples import ExampleRequest, load_examples
from retina_nets.training.objective import LossFunction
from retina_nets.training.recipe import Recipe, load_recipe
from retina_nets.training.splits import group_related_photos
from retina_nets.training.train import Callback, train
from retina_nets.utils.distributed import ProcessGroup
from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.validation import check_positive, check_range


def cross_validate(
    model: PathLike | nn.Module,
    data: DataSource,
    output_directory: PathLike,
    recipe: Recipe | PathLike = "default",
    fold_count: int | None = 5,
    *,
    split: Split = "train",
    loss: LossFunction | None = None,
    callbacks: Sequence[Callback] = (),
    resume: bool = False,
    device: str | torch.device | None = None,
    workers: int | None = None,
    compile: bool = False,
    progress: bool = True,
) -> Report:
    """Train one network per fold, and score each photo with the network that has not seen it.

    Copies of a photo share a fold. So do a subject's eyes, if their names differ only by a final
    `L` and `R`, `left` and `right`, or `OD` and `OS`.

    Args:
        model: As in `train`. A module is copied for each fold.
        data: One directory, or one torch `Dataset` as in `train`.
        output_directory: Receives the report, and each run as `fold_<number>`.
        recipe: As in `train`, like the remaining arguments. Its seed also assigns the folds.
        fold_count: The number of folds. None, or the number of photos, leaves one subject out.
        split: The images of a public set's directory to use.

    Returns:
        One report, pooled over all folds.

    Raises:
        RetinaNetsError: There are fewer subjects than folds, or as in `train`.
    """
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    class_names = recipe.classes or getattr(model, "class_names", None)
    dataset = get_single_dataset(
        list_datasets(data, split, None, recipe.training_photos, recipe.label_values, class_names)
    )
    directory, reports = expand_path(output_directory), []
    initial = (
        model if isinstance(model, nn.Module) else create_model(model, recipe.pretrained or None)
    )
    preprocessing = recipe.preprocessing or getattr(initial, "preprocessing", Preprocessing())
    folds = assign_folds(dataset, fold_count, recipe.seed, preprocessing)
    for number, fold in enumerate(folds, start=1):
        network = train(
            copy.deepcopy(model),
            dataset.select_samples(index for index in range(len(dataset)) if index not in fold),
            directory / f"fold_{number}",
            recipe,
            loss=loss,
            callbacks=callbacks,
            resume=resume,
            device=device,
            workers=workers,
            compile=compile,
            progress=progress,
        )
        reports.append(evaluate(network, dataset.select_samples(fold)))
    report = _pool_reports(reports)
    if ProcessGroup(device).rank == 0:
        report.save(directory)
    return report


def assign_folds(
    dataset: VesselDataset, fold_count: int | None, seed: int, preprocessing: Preprocessing
) -> list[list[int]]:
    """Return the sample indices of each fold. Related photos share a fold."""
    requests = [ExampleRequest(paths) for paths in dataset.files]
    examples = load_examples(requests, preprocessing, dataset.class_names, {})
    members = defaultdict(list)
    for index, group in enumerate(group_related_photos(dataset.files, examples)):
        members[group].append(index)
    if fold_count is None or fold_count == len(dataset):
        fold_count = len(members)
    check_positive(fold_count=fold_count)
    check_range(f"fold_count, for {len(members)} subjects,", fold_count, 2, len(members))
    groups = [members[key] for key in np.random.default_rng(seed).permutation(list(members))]
    folds: list[list[int]] = [[] for _ in range(fold_count)]
    for indices in sorted(groups, key=len, reverse=True):
        min(folds, key=len).extend(indices)
    return [sorted(fold) for fold in folds]


def _pool_reports(reports: list[Report]) -> Report:
    classes: dict[str, ClassResult] = {}
    for report in reports:
        for name, result in report.classes.items():
            classes.setdefault(name, ClassResult([Scores(report.scores.name)])).extend_with(result)
    images = [image for report in reports for image in report.images]
    conditions = reports[0].protocol.partition("; ")[2]
    protocol = f"{len(images)} images in {len(reports)}-fold cross-validation; {conditions}"
    left_out = [image for report in reports for image in report.left_out]
    return Report(reports[0].dataset, protocol, images, left_out, classes)
