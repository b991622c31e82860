"""The ablation tables of both papers on DRIVE, their printed forms, and an ImageNet baseline."""

__lazy_modules__ = ["segmentation_models_pytorch"]

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import segmentation_models_pytorch as smp
from torch import nn

import retina_nets
from benchmarks.accuracy.workspace import Workspace
from retina_nets.training import Recipe

_STEPS_PER_CHECKPOINT = 500
# The value in the runs behind the recorded results and the single-set weights
RECORDED_ADAMW_MULTIPLIER = 2.0
METRICS = "f1", "auc", "sensitivity"


class Ablation(NamedTuple):
    """A network, its changes to the default recipe, and the row that it is compared with."""

    source: str | Callable[[], nn.Module]
    settings: dict[str, Any]
    baseline: str | None = None


def create_smp_unet() -> nn.Module:
    """Return segmentation_models.pytorch's U-Net, on timm's ResNet-34 with ImageNet weights."""
    return smp.Unet("tu-resnet34", encoder_weights=True)


def _create_ablation(architecture: str, baseline: str | None, **arguments: Any) -> Ablation:
    return Ablation(architecture, {"arguments": arguments}, baseline)


_PLAIN_DT_NET = {"hybrid_encoder": False, "attention_decoder": False}
ABLATIONS = {
    "DUNet": _create_ablation("ma_dunet", None, ams=False, gct=False, fusion=None),
    "+ AMS": _create_ablation("ma_dunet", "DUNet", gct=False, fusion=None),
    "+ GCT": _create_ablation("ma_dunet", "DUNet", ams=False, fusion=None),
    "+ MFB": _create_ablation("ma_dunet", "DUNet", ams=False, gct=False, fusion="mfb"),
    "+ MAFB": _create_ablation("ma_dunet", "DUNet", ams=False, gct=False),
    "MA-DUNet": _create_ablation("ma_dunet", "DUNet"),
    "MA-DUNet, printed sum": _create_ablation("ma_dunet", "MA-DUNet", ams_add_local=False),
    "MA-DUNet, no windows": _create_ablation("ma_dunet", "MA-DUNet", window=None),
    "M0": _create_ablation("dt_net", None, multiscale=False, **_PLAIN_DT_NET),
    "M1": _create_ablation("dt_net", "M0", **_PLAIN_DT_NET),
    "M2": _create_ablation("dt_net", "M1", attention_decoder=False),
    "M3": _create_ablation("dt_net", "M1", hybrid_encoder=False),
    "M4": _create_ablation("dt_net", "M1"),
    "M4, printed product": _create_ablation("dt_net", "M4", position_logit="product"),
    "M4, no windows": _create_ablation("dt_net", "M4", window=None),
    # On a CPU, Muon's update of 24 million weights takes several times as long as their gradient.
    "smp ResNet-34": Ablation(create_smp_unet, {"optimizer": "adamw", "learning_rate": 1e-3}, "M4"),
}


def create_recipe_length(step_count: int) -> dict[str, int]:
    """Return the recipe settings for a run of exactly `step_count` steps."""
    steps_per_epoch = step_count if step_count % _STEPS_PER_CHECKPOINT else _STEPS_PER_CHECKPOINT
    return {"epochs": step_count // steps_per_epoch, "steps_per_epoch": steps_per_epoch}


def run_ablations(
    workspace: Workspace,
    rows: Iterable[str],
    step_count: int,
    seeds: Iterable[int],
    adamw_multiplier: float,
) -> None:
    """Train each row with each seed on DRIVE, and score it on the test split."""
    for seed in seeds:
        for row in rows:
            source, settings, _ = ABLATIONS[row]
            recipe = Recipe(
                seed=seed, validation_share=0, adamw_multiplier=adamw_multiplier
            ).replace(**create_recipe_length(step_count), **settings)
            model, _ = workspace.train_model(source, ["DRIVE"], recipe)
            metrics = retina_nets.evaluate(model, workspace.open_dataset("DRIVE")).metrics
            result = {"row": row, "steps": step_count, "seed": seed}
            result |= {name: metrics[name] for name in METRICS}
            workspace.save_rows("ablations", {f"{row}, {step_count} steps, seed {seed}": result})
