"""The `retina-nets` command: argument parsing and printing."""

import atexit
import gc
import warnings
from typing import Any, override

import click

from retina_nets.cli.batch import measure, predict
from retina_nets.cli.evaluate import evaluate
from retina_nets.cli.models import export, models, publish
from retina_nets.cli.train import train
from retina_nets.errors import RetinaNetsError
from retina_nets.version import __version__


class _Group(click.Group):
    """Prints invalid input and warnings as one line each, without a traceback."""

    @override
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except (RetinaNetsError, ModuleNotFoundError, OSError) as error:
            raise click.ClickException(str(error)) from error


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(
    cls=_Group,
    commands=[predict, measure, train, evaluate, export, models, publish],
    context_settings={"show_default": True, "help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Segment the blood vessels in photographs of the retina. Not a medical device."""


def run_program() -> None:
    """Run `main` as the entry point of a process."""
    # Garbage collections that traverse torch's modules take most of a second, mainly at exit.
    gc.freeze()
    atexit.register(gc.freeze)
    main(prog_name="retina-nets")
