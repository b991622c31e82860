"""Scoring of several methods on the same photos of one data set."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from retina_nets.data.arrays import Mask
from retina_nets.data.classes import OPTIC_DISC
from retina_nets.data.datasets import SampleReader, VesselDataset
from retina_nets.data.datasets.adapter import open_sample
from retina_nets.data.decoding import get_image_stem
from retina_nets.data.labels import LabelValues
from retina_nets.data.reading import hash_pixels
from retina_nets.errors import DatasetError
from retina_nets.evaluation.metrics import compute_counts
from retina_nets.evaluation.report import Report
from retina_nets.evaluation.scores import ClassResult, Scores
from retina_nets.evaluation.sources import Method, PredictionSource, create_prediction_source
from retina_nets.inference.options import Options
from retina_nets.inference.visualization import draw_error_map, encode_png
from retina_nets.utils.validation import validate_choice


@dataclass(frozen=True)
class ScoringSettings:
    """The arguments that `evaluate` and `compare` share. `evaluate` documents them."""

    options: Options
    prediction_values: LabelValues | None
    domain: str | None
    whole_frame: bool
    include_seen: bool
    device: str | None
    progress: bool

    def __post_init__(self) -> None:
        if self.domain is not None:
            validate_choice("domain", self.domain, ("fundus", "generic"))


def score_methods(
    methods: Sequence[Method],
    dataset: VesselDataset,
    settings: ScoringSettings,
    draws_errors: bool = False,
) -> tuple[Report, dict[str, bytes]]:
    """Return a report with the scores of each method, and the error maps of the first one."""
    with ExitStack() as stack:
        sources = [
            create_prediction_source(
                method,
                dataset,
                settings.options,
                settings.device,
                settings.prediction_values,
                stack,
            )
            for method in methods
        ]
        scorer, images, seen = _Scorer(sources, dataset, settings, draws_errors), [], []
        for paths in tqdm(dataset.files, unit="photo", disable=not settings.progress):
            sample = open_sample(paths)
            is_seen = any(
                s.seen_photos and hash_pixels(sample.photo) in s.seen_photos for s in sources
            )
            seen += [paths.photo.name] if is_seen else []
            if settings.include_seen or not is_seen:
                images.append(paths.photo.name)
                scorer.add_sample(sample)
    if not images:
        raise DatasetError(
            f"The model was trained on every photo in {dataset.root}. Score other photos, or "
            "pass include_seen (--include-seen) for a figure that does not apply to new ones."
        )
    seen_note = f", {len(seen)} of them seen in training" if seen and settings.include_seen else ""
    subject = {"train": "training images", "test": "test images", "all": "images"}[dataset.split]
    protocol = f"{len(images)} {subject}{seen_note}; {scorer.describe_conditions()}"
    left_out = [] if settings.include_seen else seen
    return Report(dataset.name, protocol, images, left_out, scorer.get_results()), scorer.error_maps


class _Scorer:
    """Accumulates the counts of each class, and the error maps of the first method."""

    def __init__(
        self,
        sources: Sequence[PredictionSource],
        dataset: VesselDataset,
        settings: ScoringSettings,
        draws_errors: bool,
    ) -> None:
        self.sources, self.settings, self.draws_errors = sources, settings, draws_errors
        domains = [settings.domain] if settings.domain else [source.domain for source in sources]
        self.is_generic, self.fov_origin = "generic" in domains, ""
        self.results = {
            name: ClassResult([Scores(s.name) for s in sources]) for name in dataset.class_names
        }
        self.error_maps: dict[str, bytes] = {}

    def add_sample(self, sample: SampleReader) -> None:
        predictions = [source.predict(sample) for source in self.sources]
        fov = self._get_fov(sample)
        for name, label in sample.labels.items():
            if not all(name in prediction for prediction in predictions):
                continue
            valid_mask = (fov | self.settings.whole_frame) & (
                True if label.valid is None else label.valid
            )
            fov_area = None if name == OPTIC_DISC else int(np.count_nonzero(fov))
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
                stem = get_image_stem(sample.paths.photo) or sample.paths.photo.name
                self.error_maps[f"errors/{stem}_errors{suffix}.png"] = encode_png(error_map)

    def get_results(self) -> dict[str, ClassResult]:
        results = {name: result for name, result in self.results.items() if result.images}
        if not results:
            raise DatasetError(f"The method predicts none of the classes {list(self.results)}")
        if all(result.methods[0].pooled["sensitivity"] is None for result in results.values()):
            raise DatasetError(f"No label marks any pixel of the classes {list(results)}")
        return results

    def describe_conditions(self) -> str:
        pixels = "whole frame"
        if self.fov_origin and not self.settings.whole_frame:
            pixels = f"inside the field of view ({self.fov_origin})"
        threshold = f"threshold {self.settings.options.threshold:g}"
        modes = " and ".join(dict.fromkeys(source.inference_mode for source in self.sources))
        return f"{pixels}, pooled, full resolution, first observer, {threshold}, {modes}"

    def _get_fov(self, sample: SampleReader) -> Mask:
        if sample.paths.fov is None and self.is_generic:
            return np.ones(sample.photo.shape[:2], np.bool_)
        self.fov_origin = "found automatically" if sample.paths.fov is None else "from mask files"
        return sample.fov
