"""`retina-nets predict` and `retina-nets measure`."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from retina_nets.batch import BatchResults
from retina_nets.batch.masks import RESULTS_FILENAME, predict_files
from retina_nets.batch.study import REPORT_FILENAME, measure_files
from retina_nets.cli import options
from retina_nets.inference.options import Options
from retina_nets.models import create_model
from retina_nets.utils.distributed import ProcessGroup


def _add_batch_options(command: options.Command) -> options.Command:
    decorators: list[Callable[[options.Command], options.Command]] = [
        click.argument(
            "photos", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path)
        ),
        click.option(
            "--output",
            required=True,
            type=options.DIRECTORY_PATH,
            help="The directory for the results.",
        ),
        click.option(
            "--fov", type=click.Path(exists=True, dir_okay=False), help="A mask for every photo."
        ),
        click.option(
            "--diameter", type=float, help="For crops: the diameter of the entire field of view."
        ),
        click.option(
            "--working-diameter", type=int, help="Resize the field of view to this diameter."
        ),
        options.flips_option,
        options.threshold_option,
        options.overwrite_option,
        options.add_device_options,
        options.quiet_option,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


@click.command()
@options.create_model_option()
@click.option("--overlays/--no-overlays", default=True, help="Write <stem>_overlay.png.")
@click.option("--probabilities", is_flag=True, help="Write <stem>_probability.png, in 16 bits.")
@_add_batch_options
def predict(**arguments: Any) -> None:
    """Write <stem>_mask.png for each photo in some files and directories, and results.csv."""
    _run_command(predict_files, RESULTS_FILENAME, **arguments)


@click.command()
@options.create_model_option("dt_net.anatomy")
@click.option(
    "--microns-per-pixel",
    type=float,
    help="The photos' scale, for the columns that end in _um. [default: that of a DICOM file]",
)
@_add_batch_options
def measure(**arguments: Any) -> None:
    """Write each photo's masks, measurements.csv, vessels.csv and the review page report.html.

    Run it again to measure edited masks, and to join the verdicts of review.csv.
    """
    _run_command(measure_files, REPORT_FILENAME, **arguments)


def _run_command(
    process_files: Callable[..., BatchResults],
    summary_filename: str,
    *,
    photos: tuple[Path, ...],
    output: Path,
    model: str,
    diameter: float | None,
    working_diameter: int | None,
    flips: bool,
    threshold: float,
    device: str | None,
    cpu: bool,
    quiet: bool,
    **arguments: Any,
) -> None:
    settings = Options(diameter, working_diameter, flips, threshold)
    group = ProcessGroup(options.get_device(device, cpu))
    network = create_model(model, pretrained=True).to(group.device)
    results = process_files(network, photos, output, settings, progress=not quiet, **arguments)
    errors = [result.error for result in results if result.error]
    if group.rank == 0:
        for error in errors:
            click.echo(f"Error: {click.format_filename(error)}", err=True)
        click.echo(
            f"{_summarize_results(results)}: see {click.format_filename(output / summary_filename)}"
        )
    if errors:
        raise SystemExit(1)


def _summarize_results(results: BatchResults) -> str:
    counts = Counter(
        "failed" if result.error else "cached" if result.is_cached else "done" for result in results
    )
    optional_counts = {
        "with edits": sum(result.status == "edited" for result in results),
        "not gradable": sum(result.gradable is False for result in results),
        "other files ignored": results.non_image_count,
        "from earlier inputs": len(results.other_rows),
        "of those pending": sum(row["status"] == "pending" for row in results.other_rows),
    }
    parts = [f"{counts['done']} done, {counts['cached']} done before, {counts['failed']} failed"]
    return ", ".join(
        parts + [f"{count} {label}" for label, count in optional_counts.items() if count]
    )
