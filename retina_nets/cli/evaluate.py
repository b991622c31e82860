"""`retina-nets evaluate`."""

__lazy_modules__ = ["retina_nets.evaluation"]

from collections.abc import Sequence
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
@click.option(
    "--model",
    "models",
    multiple=True,
    help="A name from `retina-nets models`, a checkpoint directory, or hf-hub:OWNER/NAME. "
    f"Repeat it to compare several. [default: {options.DEFAULT_MODEL}]",
)
@click.option(
    "--predictions", multiple=True, type=options.DIRECTORY_PATH, help="Score these files."
)
@click.option(
    "--method",
    "named_methods",
    multiple=True,
    metavar="NAME=SOURCE",
    help="A named model or directory of predictions. Repeat a name for each of its seeds.",
)
@click.option(
    "--data",
    required=True,
    multiple=True,
    type=options.DIRECTORY_PATH,
    help="A public set, or a directory with images/ and labels/. Repeat it for several.",
)
@click.option("--split", default="test", type=click.Choice(["test", "train", "all"]))
@click.option("--fov-masks", type=options.DIRECTORY_PATH, help="Masks of the pixels to count.")
@options.create_toml_option(
    "--label-values", "label_values", "The values of a class in the labels, such as artery=[1,3]."
)
@options.create_toml_option(
    "--prediction-values", "prediction_values", "The same for the files in --predictions."
)
@click.option(
    "--domain",
    type=click.Choice(["fundus", "generic"]),
    help="With generic, no field of view is detected. [default: the model's, or fundus]",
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
@click.option(
    "--format",
    "table_format",
    type=click.Choice(["markdown", "csv", "latex"]),
    help="Print the table of a comparison in this format. [default: markdown]",
)
@options.overwrite_option
@click.option(
    "--store", is_flag=True, help="Record the scores in the model's checkpoint directory."
)
@options.add_device_options
@options.quiet_option
def evaluate(
    models: tuple[str, ...],
    predictions: tuple[Path, ...],
    named_methods: tuple[str, ...],
    data: tuple[Path, ...],
    table_format: str | None,
    device: str | None,
    cpu: bool,
    quiet: bool,
    **arguments: Any,
) -> None:
    """Score models, or any method's predictions. Several methods or sets give one table."""
    methods = _group_methods(named_methods, [*models, *predictions])
    arguments["device"] = str(resolve_device(options.get_device(device, cpu)))
    arguments["progress"] = not quiet
    if named_methods or table_format or len(methods) > 1 or len(data) > 1:
        _print_comparison(methods, data, table_format or "markdown", **arguments)
    else:
        ((method, *_),) = methods.values()
        _print_report(method, data[0], **arguments)


def _group_methods(
    named_methods: Sequence[str], sources: Sequence[str | Path]
) -> dict[str, list[str | Path]]:
    methods: dict[str, list[str | Path]] = {}
    for text in named_methods:
        name, _, source = text.partition("=")
        if not (name and source):
            raise click.UsageError(f"--method takes NAME=SOURCE, not {text!r}.")
        methods.setdefault(name, []).append(source)
    methods |= {str(source): [*methods.get(str(source), ()), source] for source in sources}
    return methods or {options.DEFAULT_MODEL: [options.DEFAULT_MODEL]}


def _print_report(
    method: str | Path, data: Path, json_file: Path | None, store: bool, **arguments: Any
) -> None:
    source = resolve_model_source(method, list_models(), pretrained=True)
    checkpoint = source.directory if source and isinstance(method, str) else None
    if store and checkpoint is None:
        raise click.UsageError("--store requires a checkpoint directory as --model.")
    report = retina_nets.evaluation.evaluate(method, data, **arguments)
    click.echo(report.to_markdown(), nl=False)
    if json_file:
        write_files_atomically({expand_path(json_file): format_json(report.to_dict())})
    if store and checkpoint:
        network = create_model(checkpoint)
        for score in report.to_scores():
            network.add_score(score)
        network.save_pretrained(checkpoint)


def _print_comparison(
    methods: dict[str, list[str | Path]],
    data: Sequence[Path],
    table_format: str,
    output: Path | None,
    overwrite: bool,
    **arguments: Any,
) -> None:
    for key, flag in {"compare": "--compare", "json_file": "--json", "store": "--store"}.items():
        if arguments.pop(key):
            raise click.UsageError(f"{flag} requires one --model or --predictions, and one --data.")
    comparison = retina_nets.evaluation.compare(methods, data, **arguments)
    click.echo(getattr(comparison, f"to_{table_format}")(), nl=False)
    if output:
        comparison.save(output, overwrite=overwrite)
