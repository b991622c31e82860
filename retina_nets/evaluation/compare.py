"""`compare`: the scores of several methods on several data sets."""

import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from retina_nets.data.datasets import Split, VesselDataset
from retina_nets.data.datasets.adapter import DataSource, get_single_dataset, list_datasets
from retina_nets.data.labels import LabelValues
from retina_nets.errors import RetinaNetsError
from retina_nets.evaluation.bootstrap import compute_confidence_interval, sample_multiplicities
from retina_nets.evaluation.comparison import Comparison, ComparisonRow, Estimate
from retina_nets.evaluation.metrics import METRICS, Array
from retina_nets.evaluation.scores import Scores
from retina_nets.evaluation.scoring import ScoringSettings, score_methods
from retina_nets.evaluation.sources import Method
from retina_nets.inference.options import DEFAULT_THRESHOLD, Options
from retina_nets.utils.files import PathLike
from retina_nets.utils.validation import validate_choice


def compare(
    methods: Mapping[str, Method | Sequence[Method]],
    data: DataSource | Mapping[str, DataSource],
    *,
    metrics: Sequence[str] = ("f1", "auc", "cl_dice", "betti0_error"),
    split: Split = "test",
    fov_masks: PathLike | None = None,
    label_values: LabelValues | None = None,
    prediction_values: LabelValues | None = None,
    domain: str | None = None,
    whole_frame: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
    flips: bool = False,
    include_seen: bool = False,
    device: str | None = None,
    progress: bool = False,
) -> Comparison:
    """Score all methods on the same photos, and compare each with the first one.

    A photo that any network was trained on is left out for all methods. So is a class that any
    method does not predict. The arguments after `metrics` are those of `evaluate`.

    Args:
        methods: Maps a name to a `model` of `evaluate`, or to a list of those, one for each seed.
        data: One or more data sets, or a mapping from their names in the table to them.
        metrics: The table's columns, from `METRICS`.

    Returns:
        The table.

    Raises:
        RetinaNetsError: A method has no run, two sets have one name, or as in `evaluate`.

    Example:
        >>> methods = {"ours": ["runs/seed_0", "runs/seed_1"], "theirs": "their_masks"}
        >>> print(compare(methods, ["DRIVE", "STARE"]).to_markdown())  # doctest: +SKIP
    """
    runs = _list_runs(methods)
    metrics = [metrics] if isinstance(metrics, str) else metrics
    for metric in metrics:
        validate_choice("metric", metric, METRICS)
    options = Options(flips=flips, threshold=threshold)
    settings = ScoringSettings(
        options, prediction_values, domain, whole_frame, include_seen, device, progress
    )
    all_runs = list(itertools.chain(*runs.values()))
    class_names = getattr(all_runs[0], "class_names", None)
    datasets = _name_datasets(data, split, fov_masks, None, label_values, class_names)
    rows, protocols = [], {}
    for dataset_name, dataset in datasets.items():
        report, _ = score_methods(all_runs, dataset, settings)
        note = f"; {len(report.left_out)} left out as seen in training" if report.left_out else ""
        protocols[dataset_name] = report.protocol + note
        for class_name, result in report.classes.items():
            scores = iter(result.methods)
            groups = [list(itertools.islice(scores, len(seeds))) for seeds in runs.values()]
            columns = {metric: list(_estimate_metric(groups, metric)) for metric in metrics}
            for index, (name, seeds) in enumerate(runs.items()):
                estimates = {metric: column[index] for metric, column in columns.items()}
                rows.append(ComparisonRow(dataset_name, class_name, name, len(seeds), estimates))
    return Comparison(rows, protocols)


def _list_runs(methods: Mapping[str, Any]) -> dict[str, list[Method]]:
    if not isinstance(methods, Mapping) or not methods:
        raise RetinaNetsError(f"methods must map names to methods, not {methods!r:.80}")
    runs = {
        str(name): list(method) if isinstance(method, list | tuple) else [method]
        for name, method in methods.items()
    }
    for name, seeds in runs.items():
        if not seeds:
            raise RetinaNetsError(f"methods[{name!r}] is an empty list")
    return runs


def _name_datasets(
    data: DataSource | Mapping[str, DataSource], *arguments: Any
) -> dict[str, VesselDataset]:
    if isinstance(data, Mapping):
        return {str(n): get_single_dataset(list_datasets(data[n], *arguments)) for n in data}
    datasets = list_datasets(data, *arguments)
    names = [dataset.aliases[0] for dataset in datasets]
    if len(set(names)) < len(names):
        raise RetinaNetsError(
            f"The data sets have the names {names}, which are not distinct. Pass a mapping from "
            "names to data sets, or rename a directory."
        )
    return dict(zip(names, datasets, strict=True))


def _estimate_metric(groups: Sequence[Sequence[Scores]], metric: str) -> Iterator[Estimate]:
    """Yield the estimate of each group of seeds, relative to the first group."""
    values = [[scores.pooled[metric] for scores in group] for group in groups]
    defined = [[value for value in group if value is not None] for group in values]
    means = [
        statistics.fmean(group) if group == all_values else None
        for group, all_values in zip(defined, values, strict=True)
    ]
    for index, (group, mean) in enumerate(zip(defined, means, strict=True)):
        deviation = statistics.stdev(group) if mean is not None and len(group) > 1 else None
        if index == 0 or mean is None or means[0] is None:
            yield Estimate(mean, deviation)
            continue
        interval = None
        if groups[0][0].resampled:
            method, reference = (_resample_mean(groups[i], metric, i + 1) for i in (index, 0))
            interval = compute_confidence_interval(method - reference)
        yield Estimate(mean, deviation, mean - means[0], *interval or ())


def _resample_mean(group: Sequence[Scores], metric: str, seed: int) -> Array:
    """Return the mean over resampled runs, on the resamples of images that all runs share."""
    resampled = np.stack([scores.resampled[metric] for scores in group], axis=1)
    return np.asarray(np.average(resampled, 1, sample_multiplicities(len(group), seed)))
