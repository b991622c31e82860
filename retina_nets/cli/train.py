"""`retina-nets train`."""

__lazy_modules__ = ["retina_nets.training"]

from pathlib import Path
from typing import Any

import click

import retina_nets.training
from retina_nets.cli import options


@click.command()
@click.option(
    "--model",
    default=options.DEFAULT_MODEL,
    help="An architecture for a new network, or weights to fine-tune, such as dt_net.general.",
)
@click.option(
    "--data",
    required=True,
    multiple=True,
    type=options.DIRECTORY_PATH,
    help="A public set, or a directory with images/ and labels/. Repeat it for several.",
)
@click.option(
    "--output", required=True, type=options.DIRECTORY_PATH, help="A new directory for the run."
)
@click.option("--recipe", default="default", help="A bundled recipe or a TOML file.")
@options.create_toml_option(
    "--set", "overrides", "Change one setting of the recipe, such as epochs=20 or loss.dice=1."
)
@click.option("--minutes", type=float, help="A time budget.")
@click.option("--seed", type=int, help="Replaces the recipe's seed.")
@click.option("--resume", is_flag=True, help="Continue the run in the output directory.")
@click.option(
    "--folds", metavar="N|loo", help="Cross-validate with N folds, or leave one subject out."
)
@click.option(
    "--split",
    type=click.Choice(["train", "all"]),
    help="The photos of a public set for --folds. [default: train]",
)
@options.add_device_options
@click.option("--workers", type=click.IntRange(0), help="Processes that prepare patches.")
@click.option("--compile", is_flag=True, help="Use torch.compile.")
@options.quiet_option
def train(
    model: str,
    data: tuple[Path, ...],
    output: Path,
    recipe: str,
    overrides: dict[str, Any],
    minutes: float | None,
    seed: int | None,
    folds: str | None,
    split: Any,
    device: str | None,
    cpu: bool,
    quiet: bool,
    **arguments: Any,
) -> None:
    """Train a network. The output directory is a checkpoint, with a log and a loss curve."""
    overrides |= {k: v for k, v in {"minutes": minutes, "seed": seed}.items() if v is not None}
    resolved_recipe = retina_nets.training.load_recipe(recipe).replace(**overrides)
    arguments |= {"device": options.get_device(device, cpu), "progress": not quiet}
    if folds is None:
        if split:
            raise click.UsageError("--split requires --folds.")
        retina_nets.training.train(model, data, output, resolved_recipe, **arguments)
        click.echo(f"Trained: use --model {click.format_filename(output)}")
        return
    if len(data) > 1 or not (folds == "loo" or folds.isdecimal()):
        raise click.UsageError("--folds takes a number or 'loo', and one --data.")
    fold_count = None if folds == "loo" else int(folds)
    report = retina_nets.training.cross_validate(
        model, data[0], output, resolved_recipe, fold_count, split=split or "train", **arguments
    )
    click.echo(report.to_markdown(), nl=False)
