"""Scoring of methods on a data set, under a named protocol."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
from tqdm import tqdm

from retina_nets.data.classes import OPTIC_DISC
from retina_nets.data.datasets import (
    DatasetLike,
    SampleReader,
    Split,
    VesselDataset,
    resolve_dataset,
)
from retina_nets.data.decoding import get_image_stem
from retina_nets.data.labels import LabelValues
from retina_nets.data.reading import hash_pixels
from retina_nets.errors import DatasetError
from retina_nets.evaluation.metrics import compute_counts
from retina_nets.evaluation.report import Report
from retina_nets.evaluation.scores import ClassResult, Scores
from retina_nets.evaluation.sources import Method, PredictionSource, create_prediction_source
from retina_nets.inference.options import DEFAULT_THRESHOLD, Options
from retina_nets.inference.visualization import draw_error_map, encode_png
from retina_nets.utils.extras import require_extra
from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.output_directory import lock_directory


def evaluate(
    model: Method,
    data: DatasetLike,
    *,
    compare: Method | None = None,
    split: Split = "test",
    fov_masks: PathLike | None = None,
    label_values: LabelValues | None = None,
    prediction_values: LabelValues | None = None,
    whole_frame: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
    flips: bool = False,
    include_seen: bool = False,
    device: str | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Report:
    """Score a method at each photo's own resolution, on every class that has a label.

    Args:
        model: A network, a name for `create_model`, a directory of predictions, or a function
            from an RGB array to an (H, W) probability or mask. For several classes, the function
            returns (classes, H, W) or a dictionary.
        data: A data set, a `Subset` of one, or its directory.
        compare: A second method, for a paired comparison on the same images.
        split: The images of a public set's directory to score.
        fov_masks: A directory of masks. They only select the pixels that are counted.
        label_values: As in `VesselDataset`.
        prediction_values: The same kind of mapping, for prediction files with several classes.
        whole_frame: Also count the pixels outside the field of view.
        threshold: The probability above which a pixel belongs to a class.
        flips: Passed to `predict`.
        include_seen: Score the photos that a model was trained on, instead of leaving them out.
        device: The device for a model that is given by name. The default is the CPU.
        output: A directory for the report's files and for the error maps.
        overwrite: Also replace files there that were edited, or that another program wrote.
        progress: Show a progress bar.

    Returns:
        The report.

    Raises:
        RetinaNetsError: A file or a prediction is invalid, or no photo is left to score.

    Example:
        >>> report = evaluate(lambda rgb: rgb[..., 1] < 90, "DRIVE")  # doctest: +SKIP
        >>> report.metrics["f1"], report.metrics["auc"]  # doctest: +SKIP
    """
    require_extra("evaluate")
    options = Options(flips=flips, threshold=threshold)
    dataset = resolve_dataset(data, split, fov_masks, label_values=label_values)
    with ExitStack() as stack:
        sources = [
            create_prediction_source(method, dataset, options, device, prediction_values, stack)
            for method in (model, compare)
            if method is not None
        ]
        scorer = _Scorer(sources, dataset.class_names, whole_frame, draws_errors=output is not None)
        if output is not None:
            manifest = stack.enter_context(lock_directory(expand_path(output)))
        images, seen = [], []
        for paths in tqdm(dataset.files, unit="photo", disable=not progress):
            sample = SampleReader(paths)
            is_seen = any(
                s.seen_photos and hash_pixels(sample.photo) in s.seen_photos for s in sources
            )
            seen += [paths.photo.name] if is_seen else []
            if include_seen or not is_seen:
                images.append(paths.photo.name)
                scorer.add_sample(sample)
        if not images:
            raise DatasetError(
                f"The model was trained on every photo in {dataset.root}. Score other photos, or "
                "pass include_seen (--include-seen) for a figure that does not apply to new ones."
            )
        seen_note = f", {len(seen)} of them seen in training" if seen and include_seen else ""
        subject = {"train": "training images", "test": "test images", "all": "images"}[
            dataset.split
        ]
        conditions = _describe_conditions(dataset, sources, whole_frame, threshold)
        protocol = f"{len(images)} {subject}{seen_note}; {conditions}"
        report = Report(
            dataset.name, protocol, images, [] if include_seen else seen, scorer.get_results()
        )
        if output is not None:
            manifest.write_files(report.render_files() | scorer.error_maps, overwrite=overwrite)
    return report


class _Scorer:
    """Accumulates the counts of each class, and the error maps of the first method."""

    def __init__(
        self,
        sources: Sequence[PredictionSource],
        class_names: list[str],
        whole_frame: bool,
        draws_errors: bool,
    ) -> None:
        self.sources, self.whole_frame, self.draws_errors = sources, whole_frame, draws_errors
        self.results = {
            name: ClassResult([Scores(s.name) for s in sources]) for name in class_names
        }
        self.error_maps: dict[str, bytes] = {}

    def add_sample(self, sample: SampleReader) -> None:
        predictions = [source.predict(sample) for source in self.sources]
        for name, label in sample.labels.items():
            if not all(name in prediction for prediction in predictions):
                continue
            valid_mask = (sample.fov | self.whole_frame) & (
                True if label.valid is None else label.valid
            )
            fov_area = None if name == OPTIC_DISC else int(np.count_nonzero(sample.fov))
            result, reference = self.results[name], (label.mask, valid_mask, fov_area)
            result.images.append(sample.paths.photo.name)
            for scores, prediction in zip(result.methods, predictions, strict=True):
                mask, probability = prediction[name]
                scores.counts.append(compute_counts(mask, probability, *reference))
            if sample.second_label is not None:
                result.second_observer.counts.append(
                    compute_counts(sample.second_label, None, *reference)
                )
            if self.draws_errors:
                suffix = f"_{name}" if len(self.results) > 1 else ""
                error_map = draw_error_map(predictions[0][name].mask, label.mask, valid_mask)
                self.error_maps[
                    f"errors/{get_image_stem(sample.paths.photo)}_errors{suffix}.png"
                ] = encode_png(error_map)

    def get_results(self) -> dict[str, ClassResult]:
        results = {name: result for name, result in self.results.items() if result.images}
        if not results:
            raise DatasetError(f"The method predicts none of the classes {list(self.results)}")
        if all(result.methods[0].pooled["sensitivity"] is None for result in results.values()):
            raise DatasetError(f"No label marks any pixel of the classes {list(results)}")
        return results


def _describe_conditions(
    dataset: VesselDataset, sources: Sequence[PredictionSource], whole_frame: bool, threshold: float
) -> str:
    masks = "found automatically" if dataset.files[0].fov is None else "from mask files"
    pixels = "whole frame" if whole_frame else f"inside the field of view ({masks})"
    modes = " and ".join(dict.fromkeys(source.inference_mode for source in sources))
    return f"{pixels}, pooled, full resolution, first observer, threshold {threshold:g}, {modes}"
