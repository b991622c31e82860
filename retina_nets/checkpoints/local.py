"""Checkpoints in local directories, including the bundled ones."""

from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from retina_nets.checkpoints.config import Config
from retina_nets.checkpoints.model_card import render_model_card
from retina_nets.errors import CheckpointError
from retina_nets.utils.files import encode_content, write_files_atomically

CONFIG_FILENAME = "config.json"
WEIGHTS_FILENAME = "model.safetensors"
MODEL_CARD_FILENAME = "README.md"
BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
_MAX_CONFIG_BYTES = 2**24


def list_bundled() -> list[str]:
    """Return the names of the checkpoints in the package, as `architecture.tag`."""
    paths = BUNDLED_WEIGHTS_DIRECTORY.glob(f"*/{CONFIG_FILENAME}")
    return sorted(path.parent.name for path in paths)


def read_config(path: Path) -> Config:
    """Read and validate a `config.json`."""
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise CheckpointError(f"it exceeds the limit of {_MAX_CONFIG_BYTES >> 20} MiB")
        return Config.from_json(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise CheckpointError(f"Cannot read the configuration {path}: {error}") from error


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file."""
    try:
        return safetensors.torch.load(path.read_bytes())
    except OSError as error:
        raise CheckpointError(f"Cannot read the weights {path}: {error.strerror}") from error
    except safetensors.SafetensorError as error:
        raise CheckpointError(f"The weights {path} are truncated or corrupt: {error}") from error


def serialize_tensors(state: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return tensors of any memory format and device as safetensors."""
    copies = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in state.items()
    }
    return safetensors.torch.save(copies, metadata)


def serialize_checkpoint(
    config: Config, state: Mapping[str, Tensor], name: str
) -> dict[str, bytes]:
    """Return the three files. `name` is the argument of `create_model` that the card shows."""
    try:
        config_text = config.to_json()
    except (TypeError, ValueError) as error:
        raise CheckpointError(f"The network's arguments must be JSON data: {error}") from error
    # The configuration is first, since `write_checkpoint` recognizes a directory by it.
    return {
        CONFIG_FILENAME: encode_content(config_text),
        WEIGHTS_FILENAME: serialize_tensors(state),
        MODEL_CARD_FILENAME: encode_content(render_model_card(config, name)),
    }


def write_checkpoint(directory: Path, config: Config, state: Mapping[str, Tensor]) -> None:
    """Write a checkpoint. It may replace an earlier checkpoint, but no other file."""
    is_bundled = directory.resolve().parent == BUNDLED_WEIGHTS_DIRECTORY.resolve()
    files = serialize_checkpoint(config, state, directory.name if is_bundled else "local-dir:PATH")
    if existing_files := [name for name in files if (directory / name).exists()]:
        try:
            read_config(directory / CONFIG_FILENAME)
        except CheckpointError as error:
            raise CheckpointError(
                f"{directory} contains {existing_files[0]}, but no retina-nets checkpoint. "
                "Save to another directory."
            ) from error
    write_files_atomically({directory / name: content for name, content in files.items()})
