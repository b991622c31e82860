"""The training loop, in one process or in several."""

import dataclasses
import math
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from retina_nets.checkpoints.metadata import Run
from retina_nets.data.classes import sort_class_names
from retina_nets.data.datasets import VesselDataset
from retina_nets.errors import TrainingError
from retina_nets.inference.predictor import Predictor
from retina_nets.training.loader import Batch, iterate_batches
from retina_nets.training.model_labels import Teacher
from retina_nets.training.objective import LossFunction, Objective
from retina_nets.training.optimizers import create_optimizers
from retina_nets.training.recipe import Recipe
from retina_nets.training.sampler import PatchSampler
from retina_nets.training.schedules import compute_lr_multiplier, schedule_momentum
from retina_nets.training.splits import load_training_split
from retina_nets.training.start import StartingPoint
from retina_nets.training.state import restore_run, save_run
from retina_nets.utils.distributed import ProcessGroup
from retina_nets.utils.modules import find_batch_norms
from retina_nets.utils.output_directory import Manifest

# On an accelerator, the losses are read after this many steps, since each read synchronizes it.
_STEPS_PER_SYNCHRONIZATION = 50
# Public sets label a few vessel pixels inside glare, which must not turn its removal off.
_MAX_SATURATED_FRACTION = 0.02


class Trainer:
    """One run of a recipe. Construction reads the data, and restores the run in `directory`."""

    def __init__(
        self,
        start: StartingPoint,
        datasets: Sequence[VesselDataset],
        directory: Path,
        group: ProcessGroup,
        loss: LossFunction | None,
        compile: bool,
    ) -> None:
        model, recipe = start.model, start.recipe
        self.model, self.recipe, self.directory, self.group = model, recipe, directory, group
        self.earlier_runs, self.recipe_record = start.runs, recipe.to_record(datasets)
        self.dataset_names = [dataset.name for dataset in datasets]
        self.objective = Objective(model, recipe, loss).to(group.device)
        loss_key = self.objective.probe_custom_loss(recipe.batch_size, recipe.patch_size)
        teachers = []
        if start.teacher is not None:
            predictor = Predictor(start.teacher.to(group.device), flips=True)
            teachers = [Teacher(predictor, names) for names in start.teacher_classes]
        self.examples, self.validation_examples = load_training_split(
            datasets, recipe, model.preprocessing, model.class_names, model.class_parents, teachers
        )
        examples = self.examples + self.validation_examples
        if any(example.saturated_fraction > _MAX_SATURATED_FRACTION for example in examples):
            model.preprocessing = dataclasses.replace(model.preprocessing, remove_glare=False)
        self.optimizers = create_optimizers(model, recipe)
        resume_key = {
            "network": [model.architecture, model.arguments, model.class_names],
            "starting weights": start.digest,
            "frozen parameters": [
                name for name, p in model.named_parameters() if not p.requires_grad
            ],
            "recipe": self.recipe_record,
            "loss": loss_key,
            "photos": [example.photo_hash for example in examples],
            "labels": [example.target_hash for example in examples],
            "number of processes": group.world_size,
        }
        self.state = restore_run(directory, model, self.optimizers, resume_key)
        model.seen_photos = sorted({*model.seen_photos, *(e.photo_hash for e in examples)})
        self.step_module: nn.Module = self.objective
        if group.world_size > 1:
            # `schedule_momentum` requires that a forward pass changes buffers only by its update.
            self.step_module = nn.parallel.DistributedDataParallel(
                self.objective, forward_sync_buffers=False
            )
        self.compute_loss = torch.compile(self.step_module) if compile else self.step_module
        self.use_bfloat16 = _should_use_bfloat16(recipe, group.device)
        self.norms: list[nn.BatchNorm2d] = []

    @property
    def progress_fraction(self) -> float:
        """The completed fraction of the steps, or of the time budget if that is larger."""
        minutes = self.recipe.minutes or math.inf
        return max(self.state.step / self.recipe.steps, self.state.seconds / 60 / minutes)

    def run(
        self,
        manifest: Manifest | None,
        on_epoch_end: Callable[[dict[str, float]], None],
        worker_count: int,
        show_progress: bool,
    ) -> None:
        """Train to the end of the recipe. The process that has `manifest` saves each epoch."""
        recipe, model, first_step = self.recipe, self.model, self.state.step
        sampler = PatchSampler(
            self.examples,
            model.preprocessing,
            model.in_channels,
            recipe.patch_size,
            recipe.batch_size,
            recipe.augmentation,
            (recipe.seed, self.group.rank),
            has_second_views=recipe.consistency > 0,
        )
        keys = ((step, self._is_upright(step)) for step in range(first_step, recipe.steps))
        is_hidden = not show_progress or self.group.rank > 0
        with (
            closing(iterate_batches(sampler, keys, worker_count, self.group.device)) as batches,
            tqdm(initial=first_step, total=recipe.steps, unit="step", disable=is_hidden) as bar,
        ):
            while self.progress_fraction < 1:
                row = self._train_epoch(batches, bar) | self._validate_model()
                bar.set_postfix({key: row[key] for key in row if key.endswith(("loss", "f1"))})
                self.state.log.append(row)
                self._save_checkpoint(manifest)
                on_epoch_end(row)
        if self.state.step == first_step:  # A kill may have interrupted the last save.
            self._save_checkpoint(manifest)

    def _is_upright(self, step: int) -> bool:
        return (
            max(step / self.recipe.steps, self.progress_fraction)
            > 1 - self.recipe.augmentation.upright
        )

    def _train_epoch(self, batches: Iterator[Batch], bar: tqdm[None]) -> dict[str, float]:
        state, losses = self.state, list[float]()
        torch.manual_seed(hash((self.recipe.seed, self.group.rank, state.step)))
        self._enter_training_mode()
        interval = 1 if self.group.device.type == "cpu" else _STEPS_PER_SYNCHRONIZATION
        while len(losses) < self.recipe.steps_per_epoch and self.progress_fraction < 1:
            wall_time, cpu_time = time.perf_counter(), time.process_time()
            step_count = min(interval, self.recipe.steps_per_epoch - len(losses))
            new_losses = torch.stack([self._train_step(next(batches)) for _ in range(step_count)])
            # The time is averaged too, so that all processes stop at the same step.
            values = torch.cat(
                [new_losses, new_losses.new_tensor([time.perf_counter() - wall_time])]
            )
            *mean_losses, seconds = self.group.compute_mean(values).tolist()
            for step, loss in enumerate(mean_losses, start=state.step - step_count):
                self._check_finite(math.isfinite(loss), "loss", step)
            losses += mean_losses
            state.seconds += seconds
            state.cpu_seconds += (time.process_time() - cpu_time) * self.group.world_size
            bar.update(step_count)
        return {"step": state.step, "seconds": state.seconds, "loss": statistics.fmean(losses)}

    def _enter_training_mode(self) -> None:
        """BatchNorm layers whose parameters are frozen stay in eval mode, with fixed statistics."""
        self.step_module.train()
        norms = find_batch_norms(self.model)
        for norm in norms:
            if norm.affine and not any(parameter.requires_grad for parameter in norm.parameters()):
                norm.eval()
        self.norms = [norm for norm in norms if norm.training and isinstance(norm, nn.BatchNorm2d)]

    def _train_step(self, batch: Batch) -> Tensor:
        epoch_losses = [row.get("validation_loss", row["loss"]) for row in self.state.log]
        multiplier = compute_lr_multiplier(
            self.recipe, min(self.progress_fraction, 1), epoch_losses
        )
        with schedule_momentum(self.norms, self.state.step):
            with torch.autocast(self.group.device.type, torch.bfloat16, enabled=self.use_bfloat16):
                loss: Tensor = self.compute_loss(*batch)
            loss.backward()
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * multiplier
            optimizer.step()
            optimizer.zero_grad()
        self.state.step += 1
        return loss.detach()

    def _validate_model(self) -> dict[str, float]:
        is_finite = torch.stack(
            [t.isfinite().all() for t in self.model.state_dict().values()]
        ).all()
        self._check_finite(bool(is_finite), "weights", self.state.step)
        scores = self.objective.validate_on(self.validation_examples)
        means = self.group.compute_mean(torch.tensor([*scores.values(), 0]))
        return dict(zip(scores, means.tolist(), strict=False))

    def _check_finite(self, is_finite: bool, subject: str, step: int) -> None:
        if not is_finite:
            note = (
                f"{self.directory} has the last valid checkpoint"
                if self.state.log
                else "Nothing was saved"
            )
            raise TrainingError(
                f"The {subject} became NaN or infinite at step {step}. {note}. "
                "Try a lower learning_rate."
            )

    def _save_checkpoint(self, manifest: Manifest | None) -> None:
        device = self.group.device
        model_labelled = (name for e in self.examples for name in e.model_labelled_classes)
        run = Run(
            self.recipe_record,
            self.dataset_names,
            photos=len({example.photo_hash for example in self.examples}),
            steps=self.state.step,
            cpu_seconds=round(self.state.cpu_seconds, 1),
            device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            processes=self.group.world_size,
            loss=self.objective.custom_loss_name,
            model_labelled_classes=sort_class_names(model_labelled),
        )
        self.model.set_history([*self.earlier_runs, run], [])
        if manifest is not None:
            save_run(manifest, self.model, self.optimizers, self.state)
        self.group.barrier()


def _should_use_bfloat16(recipe: Recipe, device: torch.device) -> bool:
    if recipe.precision != "auto":
        return recipe.precision == "bfloat16"
    if os.environ.get("ACCELERATE_MIXED_PRECISION") == "bf16":  # Set by `accelerate launch`
        return True
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
