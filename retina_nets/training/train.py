"""`train`: the entry point of training."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import cast

import torch
from torch import nn

from retina_nets.data.datasets import DatasetLike, resolve_dataset
from retina_nets.errors import TrainingError
from retina_nets.models import SegmentationModel
from retina_nets.models.external import ExternalModel
from retina_nets.training.loader import choose_worker_count
from retina_nets.training.norms import freeze_norms
from retina_nets.training.recipe import Recipe, load_recipe
from retina_nets.training.start import prepare_starting_point, restore_metadata_on_error
from retina_nets.training.state import check_output_directory
from retina_nets.training.trainer import Trainer
from retina_nets.utils.distributed import ProcessGroup
from retina_nets.utils.extras import require_extra
from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.output_directory import lock_directory
from retina_nets.utils.validation import check_range


def train[M: nn.Module = SegmentationModel](
    model: PathLike | M,
    data: DatasetLike | Sequence[DatasetLike],
    output: PathLike,
    recipe: Recipe | PathLike = "default",
    *,
    resume: bool = False,
    device: str | torch.device | None = None,
    workers: int | None = None,
    compile: bool = False,
    progress: bool = True,
) -> M:
    """Train a network. After each epoch, `output` holds its checkpoint.

    Args:
        model: A name for `create_model`, or any `nn.Module` that maps images to logits of the same
            size. A module is trained in place. One that has weights is fine-tuned.
        data: One or more data sets, subsets or directories. A public set's directory gives its
            training split. A set that is given twice is sampled twice as often.
        output: A new or empty directory.
        recipe: A `Recipe`, the name of a bundled one, or a TOML file.
        resume: Continue the run in `output`, if there is one.
        device: The default is the accelerator if there is one, and the CPU otherwise.
        workers: The number of processes that prepare patches. It does not change the result. The
            default is 0 on the CPU, and up to 8 otherwise.
        compile: Compile the network and the loss with `torch.compile`.
        progress: Show a progress bar.

    Returns:
        The network, in eval mode. A third-party module gets the attributes `preprocessing` and
        `class_names`, which `predict` and `evaluate` use.

    Raises:
        RetinaNetsError: The recipe, the data or `output` cannot be used, the run to resume had
            other inputs, the loss became NaN, or the device ran out of memory.

    Example:
        >>> model = train("dt_net", "RITE", "runs/rite", "fine_tune")  # doctest: +SKIP
    """
    require_extra("train")
    directory = expand_path(output)
    check_output_directory(directory, resume)
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    group = ProcessGroup(device)
    workers = choose_worker_count(group.device) if workers is None else workers
    check_range("workers", workers, 0)
    datasets = [
        resolve_dataset(
            item, training_photos=recipe.training_photos, label_values=recipe.label_values
        )
        for item in (data if isinstance(data, Sequence) and not isinstance(data, str) else [data])
    ]
    if not datasets:
        raise TrainingError("data is an empty list.")
    recipe.validate_dataset_names(datasets)
    with ExitStack() as stack:
        stack.enter_context(
            torch.random.fork_rng([group.device] if group.device.type == "cuda" else [])
        )
        torch.manual_seed(recipe.seed)
        with restore_metadata_on_error(model):
            start = prepare_starting_point(model, datasets, recipe, directory)
            if group.rank == 0:
                stack.enter_context(lock_directory(directory))
            check_output_directory(directory, resume)  # Another run may have finished meanwhile.
            if recipe.freeze_norms:
                stack.enter_context(freeze_norms(start.model))
            trainer = Trainer(start, datasets, directory, recipe, group, compile)
        if isinstance(start.model, ExternalModel):
            start.model.export_metadata()
        try:
            trainer.run(workers, progress)
        except torch.OutOfMemoryError as error:
            raise TrainingError(
                f"{group.device} ran out of memory: decrease batch_size={recipe.batch_size} or "
                f"patch_size={recipe.patch_size}."
            ) from error
    start.model.eval()
    return cast("M", model if isinstance(model, nn.Module) else start.model)
