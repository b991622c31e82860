"""Training and scoring of the bundled weights."""

from pathlib import Path

import retina_nets
from benchmarks.accuracy.ablations import RECORDED_ADAMW_MULTIPLIER, create_recipe_length
from benchmarks.accuracy.workspace import VESSEL_SETS, Workspace
from retina_nets.training import Recipe, load_recipe

_TEST_SETS = {
    "general": VESSEL_SETS,
    "anatomy": (*VESSEL_SETS, "RITE", "HRF_AV", "GAVE", "IDRiD", "Drishti-GS"),
    "drive": ["DRIVE"],
    "stare": ["STARE"],
    "chase_db1": ["CHASE_DB1"],
}
# These meet the speed targets, which the default networks miss.
_GENERAL_ARGUMENTS = {
    "dt_net": {"attention_levels": [2, 3, 4]},
    "dunet": {"widths": [8, 16, 32, 48, 48]},
    "ma_dunet": {"widths": [8, 16, 32, 48, 48]},
}


def retrain_weights(workspace: Workspace, name: str) -> Path:
    """Train the weights `name` from random ones, and return the checkpoint."""
    architecture, _, tag = name.partition(".")
    if tag not in ("general", "anatomy"):
        return _repeat_recorded_runs(workspace, name)
    recipe = load_recipe(tag)
    if tag == "general":
        recipe = recipe.replace(arguments=_GENERAL_ARGUMENTS[architecture])
    return workspace.train_model(architecture, list(recipe.sampling_weights), recipe)[1]


def _repeat_recorded_runs(workspace: Workspace, name: str) -> Path:
    config = retina_nets.create_model(name).config
    source: str | Path = config.architecture
    for run in config.history.runs:
        recipe = Recipe(adamw_multiplier=RECORDED_ADAMW_MULTIPLIER).replace(**run.recipe)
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
