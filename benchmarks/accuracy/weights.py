"""Training and scoring of the bundled weights."""

from pathlib import Path

import retina_nets
from benchmarks.accuracy.ablations import create_recipe_length
from benchmarks.accuracy.workspace import VESSEL_SETS, Workspace
from retina_nets.training import Recipe

_TEST_SETS = {
    "general": VESSEL_SETS,
    "anatomy": (*VESSEL_SETS, "RITE", "HRF_AV", "GAVE", "IDRiD", "Drishti-GS"),
    "drive": ["DRIVE"],
    "stare": ["STARE"],
    "chase_db1": ["CHASE_DB1"],
}


def retrain_weights(workspace: Workspace, name: str) -> Path:
    """Repeat the runs that the bundled weights `name` record, and return the last checkpoint."""
    config = retina_nets.create_model(name).config
    source: str | Path = config.architecture
    for run in config.history.runs:
        recipe = Recipe().replace(**run.recipe)
        recipe = recipe.replace(batch_size=recipe.batch_size * run.processes)
        if run.steps < recipe.steps:  # The run ended early. Its schedule is shortened to match.
            recipe = recipe.replace(minutes=None, **create_recipe_length(run.steps))
        _, source = workspace.train_model(source, run.datasets, recipe)
    return Path(source)


def score_checkpoint(workspace: Workspace, name: str, directory: Path | None = None) -> None:
    """Score the weights `name`, or the checkpoint in `directory`, which then stores the scores."""
    model = workspace.load_model(directory or name)
    row = {}
    for dataset_name in _TEST_SETS[name.partition(".")[2]]:
        report = retina_nets.evaluate(model, workspace.open_dataset(dataset_name))
        for score in report.to_scores():
            model.add_score(score)
            row[f"{dataset_name}, {score.class_name}"] = {
                key: score.metrics[key] for key in ("f1", "auc")
            }
    workspace.save_rows("weights", {name: row})
    if directory:
        model.save_pretrained(directory)
