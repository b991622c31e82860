"""The JSON files in `benchmarks/results`. Each maps row names to a mapping of column values."""

import json
import os
from pathlib import Path
from typing import Any

from filelock import FileLock

from retina_nets.utils.formatting import format_json

type Rows = dict[str, dict[str, Any]]

RESULTS_DIRECTORY = Path(__file__).with_name("results")


def load_rows(name: str, directory: Path = RESULTS_DIRECTORY) -> Rows:
    """Return the rows of one result file."""
    return dict(json.loads((directory / f"{name}.json").read_bytes()))


def save_rows(name: str, rows: Rows, directory: Path, *, merge: bool = False) -> None:
    """Write one result file. With `merge`, its other rows stay, also those of a parallel run."""
    path = directory / f"{name}.json"
    with FileLock(directory / ".lock"):
        rows = (load_rows(name, directory) if merge and path.exists() else {}) | rows
        rounded = json.loads(json.dumps(rows), parse_float=lambda text: float(f"{float(text):.5g}"))
        path.with_suffix(".tmp").write_text(format_json(rounded), "utf-8")
        os.replace(path.with_suffix(".tmp"), path)
