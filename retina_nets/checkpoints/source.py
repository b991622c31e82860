"""Resolution of a model's name to the location of its checkpoint."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from retina_nets.checkpoints.hub import HubCheckpoint
from retina_nets.checkpoints.local import BUNDLED_WEIGHTS_DIRECTORY, list_bundled
from retina_nets.errors import RetinaNetsError
from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.validation import validate_choice

DEFAULT_TAG = "general"


@dataclass(frozen=True)
class CheckpointSource:
    """The location of a checkpoint.

    Attributes:
        name: Its canonical name.
        fetch_file: Maps a file name to a local path.
        directory: The user's directory, or None for bundled and Hub checkpoints.
    """

    name: str
    fetch_file: Callable[[str], Path]
    directory: Path | None = None


def resolve_model_source(
    name: PathLike,
    architectures: Collection[str],
    pretrained: bool = False,
    revision: str | None = None,
    token: str | None = None,
    cache_dir: PathLike | None = None,
) -> CheckpointSource | None:
    """Return the checkpoint that `name` refers to, or None for an architecture without weights.

    The arguments are those of `create_model`. Architectures and bundled weights take precedence
    over a directory of the same name.
    """
    if not isinstance(name, str | os.PathLike):
        raise RetinaNetsError(f"A model's name is a string or a path, not a {type(name).__name__}")
    if not isinstance(name, str) or (
        name not in (*architectures, *list_bundled()) and expand_path(name).is_dir()
    ):
        name = f"local-dir:{os.fspath(name)}"
    scheme, _, address = name.partition(":")
    if scheme == "hf-hub":
        return CheckpointSource(name, HubCheckpoint(address, revision, token, cache_dir).fetch_file)
    if revision is not None:
        raise RetinaNetsError(f"revision={revision!r} requires an hf-hub: name, not {name!r}.")
    if scheme == "local-dir":
        return CheckpointSource(name, expand_path(address).joinpath, expand_path(address))
    if "/" in name or ":" in name:
        raise RetinaNetsError(
            f"Unknown model {name!r}: it is not a directory. For the Hub, prefix it with hf-hub:"
        )
    architecture, _, tag = name.partition(".")
    validate_choice("model", architecture, architectures)
    if not (tag or pretrained):
        return None
    name = f"{architecture}.{tag or DEFAULT_TAG}"
    validate_choice("pretrained weights", name, list_bundled())
    return CheckpointSource(name, (BUNDLED_WEIGHTS_DIRECTORY / name).joinpath)
