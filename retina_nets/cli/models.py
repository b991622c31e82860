"""`retina-nets models`, `export` and `publish`."""

from pathlib import Path

import click

from retina_nets.cli import options
from retina_nets.inference.export import export_onnx
from retina_nets.models import create_model, list_pretrained
from retina_nets.models.summary import format_model_table


@click.command()
def models() -> None:
    """List the bundled weights and the architectures, with their cost and their test scores."""
    click.echo(format_model_table(), nl=False)


@click.command()
@options.create_model_option()
@click.option("--output", required=True, type=options.FILE_PATH, help="The .onnx file to write.")
def export(model: str, output: Path) -> None:
    """Write a network as ONNX, for any height and width."""
    export_onnx(create_model(model, pretrained=True), output)
    click.echo(f"Wrote {click.format_filename(output)}")


@click.command()
@click.option("--owner", required=True, help="Your user or organization on the Hub.")
@click.option("--public", is_flag=True, help="Publish to public repositories.")
def publish(owner: str, public: bool) -> None:
    """Push every bundled checkpoint to the Hub, as OWNER/architecture.tag."""
    for name in list_pretrained():
        click.echo(create_model(name).push_to_hub(f"{owner}/{name}", private=not public))
