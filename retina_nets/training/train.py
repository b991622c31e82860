"""`train`: the entry point of training."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, cast

import torch
from torch import nn

from retina_nets.data.datasets.adapter import DataSource, list_datasets
from retina_nets.errors import TrainingError
from retina_nets.models import SegmentationModel
from retina_nets.models.external import ExternalModel
from retina_nets.training.loader import choose_worker_count
from retina_nets.training.norms import freeze_norms
from retina_nets.training.objective import LossFunction
from retina_nets.training.recipe import Recipe, load_recipe
from retina_nets.training.start import prepare_starting_point, restore_metadata_on_error
from retina_nets.training.state import check_output_directory
from retina_nets.training.trainer import Trainer
from retina_nets.utils.distributed import ProcessGroup
from retina_nets.utils.extras import require_extra
from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.modules import evaluation_mode
from retina_nets.utils.output_directory import lock_directory
from retina_nets.utils.validation import check_range

type Callback = Callable[[Any, dict[str, float]], object]


def train[M: nn.Module = SegmentationModel](
    model: PathLike | M,
    data: DataSource,
    output: PathLike,
    recipe: Recipe | PathLike = "default",
    *,
    loss: LossFunction | None = None,
    callbacks: Sequence[Callback] = (),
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
        data: A directory, any torch `Dataset` of (photo, label), or a list of those. A public
            set's directory gives its training split. A set that is given twice is sampled twice
            as often.
        output: A new or empty directory.
        recipe: A `Recipe`, the name of a bundled one, or a TOML file.
        loss: A function from (logits, target, weight), each (B, classes, H, W), to a scalar
            tensor. It replaces the recipe's loss.
        callbacks: Functions of the network and the epoch's row of `log.csv`. The first process
            calls them after each checkpoint, with the network in eval mode.
        resume: Continue the run in `output`, if there is one.
        device: The default is a CUDA device if there is one, and the CPU otherwise.
        workers: The number of processes that prepare patches. It does not change the result. The
            default is up to 8 for an accelerator on Linux, and 0 otherwise.
        compile: Compile the network and the loss with `torch.compile`.
        progress: Show a progress bar.

    Returns:
        The network, in eval mode. A third-party module gets the attributes `preprocessing` and
        `class_names`, which `predict` and `evaluate` use.

    Raises:
        RetinaNetsError: An argument cannot be used, the run to resume had other inputs,
            the loss became NaN, or the device ran out of memory.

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
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise TrainingError(f"callbacks must be a list of functions, not {callbacks!r:.80}")
    if loss is not None and not callable(loss):
        raise TrainingError(f"loss must be a function, not {loss!r:.80}")
    datasets = list_datasets(
        data,
        training_photos=recipe.training_photos,
        label_values=recipe.label_values,
        class_names=recipe.classes or getattr(model, "class_names", None),
    )
    recipe.validate_dataset_names(datasets)
    with ExitStack() as stack:
        stack.enter_context(
            torch.random.fork_rng([group.device] if group.device.type == "cuda" else [])
        )
        torch.manual_seed(recipe.seed)
        with restore_metadata_on_error(model):
            start = prepare_starting_point(model, datasets, recipe, directory)
            recipe = start.recipe
            manifest = stack.enter_context(lock_directory(directory)) if group.rank == 0 else None
            check_output_directory(directory, resume)  # Another run may have finished meanwhile.
            if recipe.freeze_norms:
                stack.enter_context(freeze_norms(start.model))
            trainer = Trainer(start, datasets, directory, group, loss, compile)
        if isinstance(start.model, ExternalModel):
            start.model.export_metadata()
        network = model if isinstance(model, nn.Module) else start.model

        def call_callbacks(row: dict[str, float]) -> None:
            with evaluation_mode(start.model):
                for callback in callbacks if group.rank == 0 else ():
                    callback(network, dict(row))

        try:
            trainer.run(manifest, call_callbacks, workers, progress)
        except torch.OutOfMemoryError as error:
            raise TrainingError(
                f"{group.device} ran out of memory: decrease batch_size={recipe.batch_size} or "
                f"patch_size={recipe.patch_size}."
            ) from error
    start.model.eval()
    return cast("M", network)
