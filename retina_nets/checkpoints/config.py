"""The content of `config.json`."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from retina_nets.checkpoints.metadata import History
from retina_nets.checkpoints.migration import FORMAT_VERSION, migrate_config
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.errors import CheckpointError
from retina_nets.utils.formatting import format_json
from retina_nets.utils.parsing import parse_dataclass

LIBRARY_NAME = "retina-nets"


@dataclass(frozen=True)
class Config:
    """Everything besides the weights that rebuilds a network and reproduces its scores."""

    architecture: str
    arguments: dict[str, Any]
    preprocessing: Preprocessing
    history: History | None = None
    seen_photos: list[str] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    class_parents: dict[str, str] = field(default_factory=dict)
    quality_calibration: dict[str, float] | None = None  # Valid only if `history.digest` matches

    def compute_digest(self, state: Mapping[str, Tensor]) -> str:
        """Return a SHA-256 of everything that determines the masks."""
        settings: list[Any] = [self.architecture, self.arguments, self.preprocessing.to_dict()]
        if self.class_parents:
            settings += [self.class_names, self.class_parents]
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=repr).encode())
        for name in sorted(state):
            digest.update(name.encode())
            tensor = state[name].detach().cpu().clone(memory_format=torch.contiguous_format)
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def to_json(self) -> str:
        """Return the text of `config.json`."""
        header = {"library": LIBRARY_NAME, "format_version": FORMAT_VERSION}
        return format_json(header | dataclasses.asdict(self))

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        """Parse `config.json` of any released format version."""
        values = json.loads(content)
        if not isinstance(values, dict) or values.pop("library", None) != LIBRARY_NAME:
            raise CheckpointError(f"it is not a {LIBRARY_NAME} checkpoint")
        version = values.pop("format_version", None)
        return parse_dataclass(cls, migrate_config(values, version), "checkpoint")
