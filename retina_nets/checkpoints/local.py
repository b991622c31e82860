"""The files of a checkpoint in a local directory, including the bundled ones."""

from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from retina_nets.checkpoints.config import Config
from retina_nets.errors import CheckpointError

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
