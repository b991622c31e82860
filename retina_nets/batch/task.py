"""The interface between the runner and the commands that use it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from retina_nets.batch.results import Row
from retina_nets.data.arrays import ImageArray
from retina_nets.inference.predict import Prediction

type FileEncoders = dict[str, Callable[[], bytes]]

STATUS_COLUMNS = "photo", "name", "status", "error"
QUALITY_COLUMNS = "gradable", "reason", "estimated_f1", "calibrated"
PROVENANCE_COLUMNS = "model", "weights", "version", "settings"


class BatchTask(ABC):
    """What a run computes and writes. A subclass defines the attributes and `describe_photo`.

    Attributes:
        table_filename: The name of the table, which also identifies the task.
        columns: The table's columns: those of `describe_photo`, and any that the runner provides,
            which are the constants above, `edits`, `output_prefix` and `photo_id`.
        suffixes: The files to write for each photo: those of `describe_photo`, and any of
            `saved_files`. The edits of these masks are applied.
        summary_filenames: The files of `create_summaries`.
        microns_per_pixel: A scale that replaces that of each photo.
    """

    table_filename: str
    columns: Sequence[str]
    suffixes: Sequence[str]
    summary_filenames: Sequence[str] = ()
    microns_per_pixel: float | None = None

    @abstractmethod
    def describe_photo(self, photo: ImageArray, prediction: Prediction) -> tuple[Row, FileEncoders]:
        """Return the photo's columns, and an encoder for each of the task's own suffixes."""

    def complete_rows(self, rows: Sequence[Row], directory: Path) -> Sequence[Row]:
        """Return the rows with the columns that are not stored, because they can change alone."""
        return rows

    def create_summaries(self, rows: Sequence[Row], directory: Path) -> Mapping[str, str]:
        """Return the content of each of `summary_filenames`."""
        return {}
