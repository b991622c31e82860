"""`measure_files`: the tables and the review page of a study."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from torch import nn

from retina_nets.batch.report import render_report
from retina_nets.batch.results import BatchResults, Row
from retina_nets.batch.review import join_verdicts
from retina_nets.batch.runner import run_batch
from retina_nets.batch.saved_files import (
    FOV_SUFFIX,
    METADATA_SUFFIX,
    VISIBLE_SUFFIX,
    get_class_suffixes,
)
from retina_nets.batch.task import (
    PROVENANCE_COLUMNS,
    QUALITY_COLUMNS,
    STATUS_COLUMNS,
    BatchTask,
    FileEncoders,
)
from retina_nets.batch.views import (
    GEOMETRY_SUFFIX,
    PREVIEW_SUFFIX,
    encode_geometry,
    encode_preview,
    read_vessel_csv,
)
from retina_nets.data.arrays import ImageArray
from retina_nets.data.classes import STANDARD_CLASSES
from retina_nets.errors import RetinaNetsError
from retina_nets.inference.options import Options
from retina_nets.inference.predict import Prediction
from retina_nets.measurement import (
    MEASUREMENT_COLUMNS,
    VESSEL_COLUMNS,
    analyze_prediction,
    check_scale,
)
from retina_nets.models.external import to_segmentation_model
from retina_nets.utils.files import PathLike
from retina_nets.utils.formatting import format_csv_line

MEASUREMENTS_FILENAME, VESSELS_FILENAME = "measurements.csv", "vessels.csv"
REPORT_FILENAME = "report.html"


def measure_files(
    model: nn.Module,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    options: Options | None = None,
    *,
    fov: PathLike | None = None,
    microns_per_pixel: float | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> BatchResults:
    """Write each photo's masks, `measurements.csv`, `vessels.csv` and `report.html`.

    Edited masks are measured, and the verdicts of `review.csv` are joined into the table.
    `microns_per_pixel` is the scale of every photo, instead of that of a DICOM file. The other
    arguments, the restarts and the errors are those of `predict_files`.
    """
    network = to_segmentation_model(model)
    task = StudyTask(network.class_names, microns_per_pixel)
    return run_batch(
        task, network, inputs, output, options, fov=fov, overwrite=overwrite, progress=progress
    )


class StudyTask(BatchTask):
    """Saves everything that a row of measurements depends on, and the review page's files."""

    table_filename = MEASUREMENTS_FILENAME
    summary_filenames = VESSELS_FILENAME, REPORT_FILENAME
    columns = (
        *STATUS_COLUMNS,
        "valid",
        "verdict",
        *QUALITY_COLUMNS,
        *MEASUREMENT_COLUMNS,
        "edits",
        "output_prefix",
        "photo_id",
        *PROVENANCE_COLUMNS,
    )

    def __init__(self, class_names: Sequence[str], microns_per_pixel: float | None) -> None:
        check_scale(microns_per_pixel)
        if not set(class_names) & set(STANDARD_CLASSES):
            raise RetinaNetsError(
                f"The model has the classes {class_names}, but none of {STANDARD_CLASSES}."
            )
        self.microns_per_pixel = microns_per_pixel and float(microns_per_pixel)
        self.suffixes = [
            *get_class_suffixes(class_names).values(),
            *(FOV_SUFFIX, VISIBLE_SUFFIX, METADATA_SUFFIX, PREVIEW_SUFFIX, GEOMETRY_SUFFIX),
        ]

    def describe_photo(self, photo: ImageArray, prediction: Prediction) -> tuple[Row, FileEncoders]:
        features = analyze_prediction(prediction)
        return features.measurements.to_row(), {
            PREVIEW_SUFFIX: partial(encode_preview, photo, prediction.fov),
            GEOMETRY_SUFFIX: partial(encode_geometry, prediction, features),
        }

    def complete_rows(self, rows: Sequence[Row], directory: Path) -> Sequence[Row]:
        return [
            row | {"verdict": verdict, "valid": bool(row.get("gradable")) and verdict != "reject"}
            for row, verdict in zip(rows, join_verdicts(rows, directory), strict=True)
        ]

    def create_summaries(self, rows: Sequence[Row], directory: Path) -> Mapping[str, str]:
        lines = ["\N{BYTE ORDER MARK}" + format_csv_line(["name", *VESSEL_COLUMNS])]
        for row in rows:
            if prefix := row["output_prefix"]:
                name = format_csv_line([row["name"]])
                lines += [f"{name},{line}" for line in read_vessel_csv(directory, prefix)]
        return {VESSELS_FILENAME: "\r\n".join([*lines, ""]), REPORT_FILENAME: render_report(rows)}
