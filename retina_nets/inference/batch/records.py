"""The per-photo records from which a run restarts, and the table is built."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from retina_nets.errors import RetinaNetsError
from retina_nets.inference.batch.old_directory import STATE_DIRECTORY, OutputRecord

type Row = dict[str, Any]


class PhotoRecord(OutputRecord):
    """The outputs of one photo in one kind of task.

    Besides `files`, its content has the photo's `source` path and `source_hash`, the `key` of the
    last run's photo and settings, and that run's `row`.
    """

    def __init__(self, output_directory: Path, task_name: str, output_name: str) -> None:
        name = PurePosixPath(output_name)
        super().__init__(output_directory / name.parent, f"{task_name}/{name.name}")
        self.prefix = name.name

    def check_owner(self, source: Path, source_hash: str) -> None:
        """Raise if the outputs are those of another photo. A moved or modified one is the same."""
        recorded = self.content.get("source", str(source))
        if recorded != str(source) and self.content["source_hash"] != source_hash:
            raise RetinaNetsError(
                f"the outputs {self.directory / self.prefix}_* belong to the photo {recorded}. "
                "Use another output directory, or pass --overwrite (overwrite=True)."
            )

    def list_suffixes(self) -> list[str]:
        """Return the suffixes of the recorded outputs that still exist."""
        filenames = [
            name for name in self.content["files"] if os.path.exists(self.directory / name)
        ]
        return [filename.removeprefix(self.prefix) for filename in filenames]


def iterate_records(output_directory: Path, task_name: str) -> Iterator[PhotoRecord]:
    """Yield the valid records of a task in `output_directory` and its subdirectories."""
    for path in sorted(output_directory.glob(f"**/{STATE_DIRECTORY}/{task_name}/*.json")):
        name = (path.parents[2] / path.stem).relative_to(output_directory).as_posix()
        if "row" in (record := PhotoRecord(output_directory, task_name, name)).content:
            yield record
