"""`predict_files`: masks, overlays and `results.csv` for directories of photos."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from retina_nets.batch.results import BatchResults, Row
from retina_nets.batch.runner import run_batch
from retina_nets.batch.saved_files import OVERLAY_SUFFIX, get_class_suffixes
from retina_nets.batch.task import (
    PROVENANCE_COLUMNS,
    QUALITY_COLUMNS,
    STATUS_COLUMNS,
    BatchTask,
    FileEncoders,
)
from retina_nets.data.arrays import ImageArray
from retina_nets.data.classes import VASCULAR_CLASSES
from retina_nets.inference.options import Options
from retina_nets.inference.predict import Prediction
from retina_nets.models.external import to_segmentation_model
from retina_nets.utils.files import PathLike

RESULTS_FILENAME = "results.csv"


def predict_files(
    model: nn.Module,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    options: Options | None = None,
    *,
    fov: PathLike | None = None,
    overlays: bool = True,
    probabilities: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> BatchResults:
    """Write the masks of each photo in some files and directories, and one `results.csv`.

    A photo is not computed again while it, the weights, the settings and its outputs are unchanged.
    One that fails gets an `error` result, and the others are still processed.

    Args:
        model: A trained network.
        inputs: Photos, and directories to search.
        output: The directory for the results. It mirrors the directories that were searched.
        options: The settings of `predict`.
        fov: A mask of the pixels to segment in every photo.
        overlays: Also write each photo with its classes tinted.
        probabilities: Also write each probability as a 16-bit PNG.
        overwrite: Also replace output files that were edited, or that another program wrote.
            They are renamed to backups.
        progress: Show a progress bar.

    Returns:
        A list of `FileResult`, whose attribute `non_image_count` counts the other files.

    Raises:
        RetinaNetsError: There is no photo, another run holds `output`, or `results.csv` there was
            edited or is not in the output manifest.
    """
    network = to_segmentation_model(model)
    task = _MaskTask(network.class_names, overlays, probabilities)
    return run_batch(
        task, network, inputs, output, options, fov=fov, overwrite=overwrite, progress=progress
    )


class _MaskTask(BatchTask):
    table_filename = RESULTS_FILENAME
    columns = *STATUS_COLUMNS, "mask", "vessel_density", *QUALITY_COLUMNS, *PROVENANCE_COLUMNS

    def __init__(self, class_names: Sequence[str], overlays: bool, probabilities: bool) -> None:
        kinds = ["mask", "probability"] if probabilities else ["mask"]
        suffixes = [s for kind in kinds for s in get_class_suffixes(class_names, kind).values()]
        self.suffixes = [*suffixes, OVERLAY_SUFFIX] if overlays else suffixes

    def describe_photo(self, photo: ImageArray, prediction: Prediction) -> tuple[Row, FileEncoders]:
        has_density = prediction.quality.gradable and VASCULAR_CLASSES & prediction.masks.keys()
        return {"vessel_density": round(prediction.vessel_density, 6) if has_density else None}, {}

    def complete_rows(self, rows: Sequence[Row], directory: Path) -> Sequence[Row]:
        return [
            row
            | {"mask": row["output_prefix"] + self.suffixes[0] if "output_prefix" in row else ""}
            for row in rows
        ]
