"""`measure_files`: `measurements.csv` and `report.html` for directories of photos."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from retina_nets.data.arrays import ImageArray
from retina_nets.inference.batch.records import Row
from retina_nets.inference.batch.runner import BatchResults, run_batch
from retina_nets.inference.batch.task import FileEncoders
from retina_nets.inference.options import Options
from retina_nets.inference.predict import Prediction
from retina_nets.measurement.analysis import measure
from retina_nets.measurement.records import FEATURE_NAMES, Measurements
from retina_nets.measurement.report import THUMBNAIL_SUFFIX, render_report, render_thumbnail
from retina_nets.utils.files import PathLike
from retina_nets.utils.formatting import format_spreadsheet

MEASUREMENTS_FILENAME, REPORT_FILENAME = "measurements.csv", "report.html"
_LENGTH_NAMES = "crae", "crve", "artery_width", "vein_width"
_FEATURE_COLUMNS = (
    "disc_x",
    "disc_y",
    *FEATURE_NAMES[1:],
    *(f"{name}_dd" for name in _LENGTH_NAMES),
)
COLUMNS = (
    "photo",
    "status",
    "error",
    "gradable",
    "reason",
    "estimated_f1",
    *_FEATURE_COLUMNS,
    "missing",
    "thumbnail",
    "model",
    "weights",
    "version",
    "settings",
)


@dataclass(frozen=True)
class MeasuredFile:
    """One photo's result. `status` is as in `predict_files`, and `row` has all columns."""

    photo: str
    status: str
    error: str
    gradable: bool | None
    row: dict[str, Any]


def measure_files(
    model: nn.Module,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    options: Options | None = None,
    *,
    fov: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> BatchResults[MeasuredFile]:
    """Write `measurements.csv`, with one row per photo, a thumbnail for each, and `report.html`.

    The arguments, the restarts and the errors are those of `predict_files`.
    """
    rows = run_batch(
        _MeasurementTask(),
        model,
        inputs,
        output,
        options or Options(),
        fov=fov,
        overwrite=overwrite,
        progress=progress,
    )
    results = BatchResults(
        MeasuredFile(
            row["photo"], row["status"], row["error"], row.get("gradable"), _order_columns(row)
        )
        for row in rows
    )
    results.non_image_count = rows.non_image_count
    return results


class _MeasurementTask:
    name = "measure"
    suffixes: Sequence[str] = (THUMBNAIL_SUFFIX,)
    summary_filenames: Sequence[str] = MEASUREMENTS_FILENAME, REPORT_FILENAME

    def describe_photo(
        self, photo: ImageArray, prediction: Prediction, output_name: str
    ) -> tuple[Row, FileEncoders]:
        measurements = measure(prediction)
        columns = _flatten_measurements(measurements) | {
            "thumbnail": output_name + THUMBNAIL_SUFFIX
        }
        return columns, {
            THUMBNAIL_SUFFIX: partial(render_thumbnail, photo, prediction, measurements)
        }

    def create_summaries(self, rows: Sequence[Row], directory: Path, /) -> Sequence[str]:
        rows = list(map(_order_columns, rows))
        return format_spreadsheet(rows), render_report(rows, directory)


def _order_columns(row: Row) -> Row:
    return {column: row.get(column) for column in COLUMNS}


def _flatten_measurements(measurements: Measurements) -> Row:
    values = dataclasses.asdict(measurements)
    values["disc_x"], values["disc_y"] = measurements.disc_center or (None, None)
    for name in _LENGTH_NAMES:
        if values[name] is not None and measurements.disc_diameter:
            values[f"{name}_dd"] = values[name] / measurements.disc_diameter
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in measurements.reasons.items():
        names_by_reason.setdefault(reason, []).append(name)
    descriptions = (
        f"{'all' if len(names) == len(FEATURE_NAMES) else ', '.join(names)}: {reason}"
        for reason, names in names_by_reason.items()
    )
    row = {name: values.get(name) for name in _FEATURE_COLUMNS}
    row = {
        name: float(f"{value:.6g}") if isinstance(value, float) else value
        for name, value in row.items()
    }
    return row | {"missing": "; ".join(descriptions)}
