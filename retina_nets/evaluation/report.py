"""The result of an evaluation, and its files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from retina_nets.checkpoints.metadata import Score
from retina_nets.evaluation.metrics import METRICS, Metrics, SegmentationCounts
from retina_nets.evaluation.plots import plot_curves
from retina_nets.evaluation.scores import ClassResult, Scores
from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.formatting import (
    escape_markdown,
    format_csv,
    format_json,
    format_markdown_table,
)
from retina_nets.utils.output_directory import lock_directory


@dataclass(frozen=True)
class Report:
    """The result of `evaluate`. `metrics`, `scores` and the like are those of the first class.

    Attributes:
        dataset: The set's public name, or `custom`.
        protocol: Which images and pixels were counted, and how the masks were computed.
        images: The photos that were scored.
        left_out: The photos that were not, because a model was trained on them.
        classes: The result of each class.
    """

    dataset: str
    protocol: str
    images: list[str]
    left_out: list[str]
    classes: dict[str, ClassResult]

    @property
    def metrics(self) -> Metrics:
        """The method's pooled metrics. One that is undefined is None."""
        return self.scores.pooled

    @property
    def class_metrics(self) -> dict[str, Metrics]:
        """The method's pooled metrics for each class."""
        return {name: result.methods[0].pooled for name, result in self.classes.items()}

    @property
    def scores(self) -> Scores:
        """The method's counts for each image."""
        return self._first_class.methods[0]

    @property
    def second_observer(self) -> Scores | None:
        """The counts of the set's second labels."""
        return scores if (scores := self._first_class.second_observer).counts else None

    @property
    def _first_class(self) -> ClassResult:
        return next(iter(self.classes.values()))

    def to_scores(self) -> list[Score]:
        """Return the scores that a checkpoint stores."""
        return [
            Score(
                self.dataset,
                self.protocol,
                {k: v for k, v in metrics.items() if v is not None},
                name,
            )
            for name, metrics in self.class_metrics.items()
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON report: the first class at the top level, and all under `classes`."""
        classes = {name: result.to_dict() for name, result in self.classes.items()}
        return next(iter(classes.values())) | {
            "model": self.scores.name,
            "dataset": self.dataset,
            "protocol": self.protocol,
            "left_out": self.left_out,
            "classes": classes,
        }

    def to_markdown(self) -> str:
        """Return the protocol, and a table of the metrics for each class."""
        sections = [f"{self.dataset}: {self.protocol}.\n"]
        if self.left_out:
            names = escape_markdown(", ".join(self.left_out))
            sections.append(f"Left out, as seen in training: {names}.\n")
        for name, result in self.classes.items():
            sections += [f"## {escape_markdown(name)}\n"] if len(self.classes) > 1 else []
            sections.append(_format_metric_table(result))
        return "\n".join(sections)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the report as JSON, Markdown and CSV, with its curves, to a directory.

        Raises:
            RetinaNetsError: One of the files was edited or is not in the output manifest, and
                `overwrite` is false.
        """
        with lock_directory(expand_path(folder)) as manifest:
            manifest.write_files(self.render_files(), overwrite=overwrite)

    def render_files(self) -> dict[str, bytes | str]:
        """Return the content of each file that `save` writes."""
        rows, curves = [], {}
        for class_name, result in self.classes.items():
            for scores in result.methods:
                context = {"protocol": self.protocol, "class": class_name}
                rows += [
                    {"model": scores.name} | row | context
                    for row in result.list_image_metrics(scores)
                ]
                if scores.pooled["auc"] is not None:
                    label = scores.name + (f", {class_name}" if len(self.classes) > 1 else "")
                    curves[label] = np.unique(
                        SegmentationCounts.aggregate(scores.counts).compute_curves(), axis=1
                    )
        roc = {label: (curve[0], curve[1]) for label, curve in curves.items()}
        precision = {label: (curve[1], curve[2]) for label, curve in curves.items()}
        return {
            "report.json": format_json(self.to_dict()),
            "report.md": self.to_markdown(),
            "per_image.csv": format_csv(rows),
            "roc.png": plot_curves(roc, "false-positive rate", "sensitivity"),
            "precision_recall.png": plot_curves(precision, "recall", "precision"),
        }


def _format_metric_table(result: ClassResult) -> str:
    values = result.to_dict()
    columns: list[tuple[str, Mapping[str, Any]]] = [
        (result.methods[0].name, values),
        ("95% interval", _format_intervals(values["intervals"])),
    ]
    if comparison := values.get("comparison"):
        columns += [
            (comparison["model"], comparison["metrics"]),
            ("difference", comparison["difference"]),
            ("paired 95% interval", _format_intervals(comparison["intervals"])),
        ]
    columns.append(("second observer", values.get("second_observer", {})))
    columns = [(title, cells) for title, cells in columns if cells]
    rows = [[name, *(cells.get(name) for _, cells in columns)] for name in METRICS]
    return format_markdown_table(["metric", *(title for title, _ in columns)], rows)


def _format_intervals(intervals: Mapping[str, list[float]]) -> dict[str, str]:
    return {name: f"{lower:.4f} to {upper:.4f}" for name, (lower, upper) in intervals.items()}
