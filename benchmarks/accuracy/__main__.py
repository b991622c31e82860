"""The command line of the accuracy benchmarks."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import retina_nets
from benchmarks.accuracy import (
    calibration,
    deepdrid,
    measurements,
    quality,
    robustness,
    stability,
    weights,
)
from benchmarks.accuracy.ablations import ABLATIONS, RECORDED_ADAMW_MULTIPLIER, run_ablations
from benchmarks.accuracy.workspace import Workspace
from benchmarks.storage import RESULTS_DIRECTORY
from retina_nets.checkpoints.local import CONFIG_FILENAME


@click.group(context_settings={"show_default": True})
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--runs", default="runs", type=click.Path(path_type=Path))
@click.option("--results", default=RESULTS_DIRECTORY, type=click.Path(path_type=Path))
@click.option("--device", default="cpu")
@click.pass_context
def main(context: click.Context, **options: Any) -> None:
    """Each command updates one JSON file. `python -m benchmarks.tables` then updates the manual."""
    warnings.simplefilter("ignore", retina_nets.QualityWarning)
    context.obj = Workspace(**options)


@main.command("ablations")
@click.option(
    "--row", "rows", multiple=True, default=list(ABLATIONS), type=click.Choice(list(ABLATIONS))
)
@click.option("--steps", default=3000, type=click.IntRange(1))
@click.option("--seed", "seeds", multiple=True, default=[0, 1, 2])
@click.option("--adamw-multiplier", default=RECORDED_ADAMW_MULTIPLIER)
@click.pass_obj
def measure_ablations(
    workspace: Workspace,
    rows: Sequence[str],
    steps: int,
    seeds: Sequence[int],
    adamw_multiplier: float,
) -> None:
    """Train the rows of the papers' ablation tables on DRIVE."""
    run_ablations(workspace, rows, steps, seeds, adamw_multiplier)


@main.command("weights")
@click.argument("names", nargs=-1, type=click.Choice(retina_nets.list_pretrained()))
@click.option("--retrain", is_flag=True, help="Train them first.")
@click.pass_obj
def measure_weights(workspace: Workspace, names: Sequence[str], retrain: bool) -> None:
    """Score the named bundled weights, or all."""
    for name in names or retina_nets.list_pretrained():
        directory = weights.retrain_weights(workspace, name) if retrain else None
        weights.score_checkpoint(workspace, name, directory)


@main.command("stability")
@click.option("--model", "name", default="dt_net.anatomy")
@click.option("--stride", default=1, type=click.IntRange(1), help="Use every n-th photo.")
@click.pass_obj
def measure_stability(workspace: Workspace, name: str, stride: int) -> None:
    """Measure mirrored, blurred and compressed copies of the test photos of HRF and FIVES."""
    stability.measure_stability(workspace, name, stride)


@main.command("unseen-cameras")
@click.option("--architecture", default="unet")
@click.option("--steps", default=5000, type=click.IntRange(1))
@click.pass_obj
def measure_unseen_cameras(workspace: Workspace, architecture: str, steps: int) -> None:
    """Train without each set in turn, and score on it."""
    robustness.measure_unseen_cameras(workspace, architecture, steps)


@main.command("calibrate")
@click.argument("name", type=click.Choice(retina_nets.list_pretrained()))
@click.option("--grades", is_flag=True, help="Also fit to the grades of DeepDRiD's training split.")
@click.pass_obj
def calibrate_weights(workspace: Workspace, name: str, grades: bool) -> None:
    """Fit the quality score to bundled weights, and store it in their config.json."""
    model = workspace.load_model(name)
    model.quality_calibration = calibration.calibrate_model(workspace, model, grades)
    path = Path(retina_nets.__file__).with_name("weights") / name / CONFIG_FILENAME
    path.write_text(model.config.to_json(), "utf-8")


@main.command("quality")
@click.argument("name", type=click.Choice(retina_nets.list_pretrained()))
@click.pass_obj
def measure_quality(workspace: Workspace, name: str) -> None:
    """Compare estimated_f1 with the true F1 on degraded test photos."""
    quality.measure_estimate_error(workspace, name)


@main.command("gradable")
@click.argument("name", type=click.Choice(retina_nets.list_pretrained()))
@click.option("--reduce", is_flag=True, help="Reduce the photos to 1,024 pixels first.")
@click.pass_obj
def measure_gradable(workspace: Workspace, name: str, reduce: bool) -> None:
    """Count the gradable test photos, by diagnosis."""
    quality.measure_gradable_rates(workspace, name, reduce)


for command_name, function in {
    "changed-photos": robustness.measure_changed_photos,
    "deepdrid": deepdrid.measure_deepdrid,
    "measurements": measurements.measure_agreement,
}.items():
    main.command(command_name)(click.pass_obj(function))

if __name__ == "__main__":
    main()
