"""Options that several commands share."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from retina_nets.inference.options import DEFAULT_THRESHOLD

type Command = Callable[..., Any]

DEFAULT_MODEL = "dt_net"
FILE_PATH = click.Path(dir_okay=False, path_type=Path)
DIRECTORY_PATH = click.Path(file_okay=False, path_type=Path)

flips_option = click.option("--flips", is_flag=True, help="Average four flips.")
threshold_option = click.option(
    "--threshold",
    default=DEFAULT_THRESHOLD,
    help="A pixel belongs to a class above this probability.",
)
quiet_option = click.option("--quiet", is_flag=True, help="Show no progress bar.")
overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Also replace edited and unknown output files, after a backup.",
)


def create_model_option(default: str = DEFAULT_MODEL) -> Callable[[Command], Command]:
    """Return the option `--model`, for trained weights."""
    return click.option(
        "--model",
        default=default,
        help="A name from `retina-nets models`, a checkpoint directory, or hf-hub:OWNER/NAME.",
    )


def create_toml_option(flag: str, name: str, help_text: str) -> Callable[[Command], Command]:
    """Return a repeatable option whose values are the lines of one TOML table."""
    return click.option(
        flag, name, multiple=True, metavar="KEY=VALUE", callback=_parse_toml, help=help_text
    )


def add_device_options(command: Command) -> Command:
    """Add `--device` and `--cpu`, which `get_device` combines."""
    command = click.option("--cpu", is_flag=True, help="The same as --device cpu.")(command)
    return click.option(
        "--device", help="For example cpu or cuda:1. [default: CUDA if available, else the CPU]"
    )(command)


def get_device(device: str | None, cpu: bool) -> str | None:
    """Return the device that `--device` and `--cpu` select."""
    if cpu and device not in (None, "cpu"):
        raise click.UsageError(f"--cpu contradicts --device {device}.")
    return "cpu" if cpu else device


def _parse_toml(_context: click.Context, _option: object, lines: tuple[str, ...]) -> object:
    try:
        return tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError as error:
        raise click.BadParameter(
            f"write KEY=VALUE in TOML, with text in quotes: {error}"
        ) from error
