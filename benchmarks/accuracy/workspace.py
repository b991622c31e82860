"""The data sets, and training runs that are cached by everything that determines them."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

import retina_nets
from benchmarks.storage import Rows, save_rows
from retina_nets.data.datasets import Split, VesselDataset, open_dataset
from retina_nets.training import Recipe

CAMERA_SETS = "DRIVE", "STARE", "CHASE_DB1", "HRF"
VESSEL_SETS = (*CAMERA_SETS, "FIVES")


@dataclass(frozen=True)
class Workspace:
    """The options that all accuracy benchmarks share.

    Attributes:
        data: Holds each public set under its name, and `fov_masks/STARE` and `fov_masks/CHASE_DB1`.
        runs: The cache of training runs. An interrupted one resumes.
        results: The directory of the JSON files.
        device: The device for training and prediction.
    """

    data: Path
    runs: Path
    results: Path
    device: str

    def open_dataset(self, name: str, split: Split = "test") -> VesselDataset:
        """Open a public set with its published field-of-view masks."""
        masks = self.data / "fov_masks" / name
        return open_dataset(self.data / name, split, masks if masks.is_dir() else None)

    def load_model(self, name: str) -> retina_nets.SegmentationModel:
        """Load bundled weights onto the device."""
        return retina_nets.create_model(name, pretrained=True).to(self.device)

    def train_model(
        self,
        source: str | Path | Callable[[], nn.Module],
        dataset_names: Sequence[str],
        recipe: Recipe,
    ) -> tuple[Any, Path]:
        """Return the trained network and its directory. A function `source` builds a network."""
        name = source.__name__ if callable(source) else Path(source).name
        key = json.dumps(
            [name, dataset_names, dataclasses.asdict(recipe), self.device], sort_keys=True
        )
        directory = (
            self.runs / f"{name.partition('-')[0]}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
        )
        torch.manual_seed(recipe.seed)
        model = retina_nets.train(
            source() if callable(source) else source,
            [self.data / dataset_name for dataset_name in dataset_names],
            directory,
            recipe,
            resume=True,
            device=self.device,
            progress=False,
        )
        return model, directory

    def save_rows(self, name: str, rows: Rows) -> None:
        """Print `rows`, and merge them into a result file."""
        for row_name, row in rows.items():
            print(row_name, json.dumps(row), flush=True)
        save_rows(name, rows, self.results, merge=True)
