"""`retina-nets evaluate`."""

__lazy_modules__ = ["retina_nets.evaluation"]

from pathlib import Path
from typing import Any

import click

import retina_nets.evaluation
from retina_nets.checkpoints.source import resolve_model_source
from retina_nets.cli import options
from retina_nets.models import create_model, list_models
from retina_nets.utils.devices import resolve_device
from retina_nets.utils.files import expand_path, write_files_atomically
from retina_nets.utils.formatting import format_json


@click.command()
@options.create_model_option()
@click.option(
    "--predictions", type=options.DIRECTORY_PATH, help="Score these files instead of a model."
)
@click.option(
    "--data",
    required=True,
    type=options.DIRECTORY_PATH,
    help="A public set, or a directory with images/ and labels/.",
)
@click.option("--split", default="test", type=click.Choice(["test", "train", "all"]))
@click.option("--fov-masks", type=options.DIRECTORY_PATH, help="Masks of the pixels to count.")
@options.create_toml_option(
    "--label-values", "label_values", "The values of a class in the labels, such as artery=[1,3]."
)
@options.create_toml_option(
    "--prediction-values", "prediction_values", "The same for the files in --predictions."
)
@click.option("--whole-frame", is_flag=True, help="Also count pixels outside the field of view.")
@click.option(
    "--compare", help="A second model or directory of predictions, for a paired comparison."
)
@click.option("--include-seen", is_flag=True, help="Also score photos that a model was trained on.")
@options.flips_option
@options.threshold_option
@click.option("--json", "json_file", type=options.FILE_PATH, help="Write the report as JSON.")
@click.option(
    "--output", type=options.DIRECTORY_PATH, help="Write all reports, plots and error maps."
)
@options.overwrite_option
@click.option(
    "--store", is_flag=True, help="Record the scores in the model's checkpoint directory."
)
@options.add_device_options
@options.quiet_option
def evaluate(
    model: str,
    predictions: Path | None,
    data: Path,
    json_file: Path | None,
    store: bool,
    device: str | None,
    cpu: bool,
    quiet: bool,
    **arguments: Any,
) -> None:
    """Score a model, or any method's predictions, and print Markdown tables."""
    source = resolve_model_source(model, list_models(), pretrained=True)
    checkpoint = source.directory if source and not predictions else None
    if store and checkpoint is None:
        raise click.UsageError("--store requires a checkpoint directory as --model.")
    device = str(resolve_device(options.get_device(device, cpu)))
    report = retina_nets.evaluation.evaluate(
        predictions or model, data, device=device, progress=not quiet, **arguments
    )
    click.echo(report.to_markdown(), nl=False)
    if json_file:
        write_files_atomically({expand_path(json_file): format_json(report.to_dict())})
    if store and checkpoint:
        network = create_model(checkpoint)
        for score in report.to_scores():
            network.add_score(score)
        network.save_pretrained(checkpoint)
