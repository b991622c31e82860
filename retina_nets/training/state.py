"""The directory of a run: its checkpoint, its log, and the state from which it resumes."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor
from torch.optim import Optimizer

from retina_nets.checkpoints.local import read_weights, serialize_tensors
from retina_nets.errors import TrainingError
from retina_nets.evaluation.plots import plot_curves
from retina_nets.models.base import SegmentationModel
from retina_nets.utils.formatting import format_csv
from retina_nets.utils.output_directory import Manifest

STATE_FILENAME, LOG_FILENAME, CURVE_FILENAME = "resume.safetensors", "log.csv", "loss.png"


@dataclass
class TrainingState:
    """The progress of a run.

    Attributes:
        resume_key: Everything that must be equal for the run to resume.
        step: The number of completed steps.
        seconds: Their wall time.
        cpu_seconds: Their CPU time, in all training processes.
        log: One row per epoch.
    """

    resume_key: dict[str, Any]
    step: int = 0
    seconds: float = 0
    cpu_seconds: float = 0
    log: list[dict[str, float]] = field(default_factory=list)


def check_output_directory(directory: Path, resume: bool) -> None:
    """Raise unless `directory` is new, is empty, or holds a run that is to be resumed."""
    if directory.is_file():
        raise TrainingError(f"The output directory {directory} is a file.")
    has_state = (directory / STATE_FILENAME).exists()
    if any(directory.glob("[!.]*")) and not (resume and has_state):
        advice = "pass --resume (resume=True), or use" if has_state else "use"
        raise TrainingError(f"{directory} is not empty: {advice} a new output directory.")


def save_run(
    manifest: Manifest,
    model: SegmentationModel,
    optimizers: Sequence[Optimizer],
    state: TrainingState,
) -> None:
    """Write the state, which is complete in itself, and then the log and the checkpoint."""
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for optimizer_index, optimizer in enumerate(optimizers):
        for index, values in optimizer.state_dict()["state"].items():
            tensors |= {f"{optimizer_index}/{index}/{name}": values[name] for name in values}
    steps = [row["step"] for row in state.log]
    names = [name for name in state.log[0] if name.endswith("loss")]
    curves = {name: (steps, [row[name] for row in state.log]) for name in names}
    metadata = {"state": json.dumps(dataclasses.asdict(state))}
    files: dict[str, bytes | str] = {
        STATE_FILENAME: serialize_tensors(tensors, metadata),
        LOG_FILENAME: format_csv(state.log),
        CURVE_FILENAME: plot_curves(curves, "step", "loss"),
    }
    manifest.write_files(files, overwrite=True)  # An edited log must not stop the run.
    model.save_pretrained(manifest.directory)


def restore_run(
    directory: Path,
    model: SegmentationModel,
    optimizers: Sequence[Optimizer],
    resume_key: dict[str, Any],
) -> TrainingState:
    """Load the run in `directory` into the model and the optimizers, or start a new one."""
    resume_key = json.loads(json.dumps(resume_key, default=repr))
    if not (directory / STATE_FILENAME).exists():
        return TrainingState(resume_key)
    tensors = read_weights(directory / STATE_FILENAME)
    with safetensors.safe_open(directory / STATE_FILENAME, "pt") as file:
        if "state" not in (metadata := file.metadata() or {}):
            raise TrainingError(
                f"The run in {directory} is from another release, and cannot resume."
            )
    state = TrainingState(**json.loads(metadata["state"]))
    if changed := [key for key in resume_key if state.resume_key.get(key) != resume_key[key]]:
        raise TrainingError(
            f"The run in {directory} cannot resume with other {', '.join(changed)}."
        )
    model.load_state_dict(_filter_by_prefix(tensors, "model"))
    for optimizer_index, optimizer in enumerate(optimizers):
        _load_optimizer_state(optimizer, _filter_by_prefix(tensors, str(optimizer_index)))
    return state


def _load_optimizer_state(optimizer: Optimizer, tensors: dict[str, Tensor]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state_dict = optimizer.state_dict()
    for key, tensor in tensors.items():
        index, name = key.split("/")
        # Fused optimizers assume, without a check, that state has its parameter's strides.
        if tensor.shape == (parameter := parameters[int(index)]).shape:
            tensor = torch.empty_like(parameter).copy_(tensor)
        state_dict["state"].setdefault(int(index), {})[name] = tensor
    optimizer.load_state_dict(state_dict)


def _filter_by_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    keys = (key for key in tensors if key.startswith(f"{prefix}/"))
    return {key.removeprefix(f"{prefix}/"): tensors[key] for key in keys}
