"""The results of one class: per-image counts, pooled metrics and intervals."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from retina_nets.evaluation.bootstrap import compute_confidence_interval, resample_metrics
from retina_nets.evaluation.metrics import METRICS, Array, Metrics, SegmentationCounts


@dataclass(frozen=True)
class Scores:
    """One method's counts for each image."""

    name: str
    counts: list[SegmentationCounts] = field(default_factory=list)

    @cached_property
    def pooled(self) -> Metrics:
        """The metrics of all images together."""
        return SegmentationCounts.aggregate(self.counts).compute_metrics()

    @cached_property
    def resampled(self) -> dict[str, Array]:
        """The metrics of the bootstrap resamples. A single image has none."""
        return resample_metrics(self.counts) if len(self.counts) > 1 else {}


@dataclass(frozen=True)
class ClassResult:
    """The scores of one class.

    Attributes:
        methods: The scores of the method, then those of the method that it is compared with.
        images: The photos that have a label of this class.
        second_observer: The scores of the second labels. It may have no counts.
    """

    methods: list[Scores]
    images: list[str] = field(default_factory=list)
    second_observer: Scores = field(default_factory=lambda: Scores("second observer"))

    def extend_with(self, other: ClassResult) -> None:
        """Append the images of `other`."""
        self.images.extend(other.images)
        pairs = zip(
            [*self.methods, self.second_observer],
            [*other.methods, other.second_observer],
            strict=True,
        )
        for scores, other_scores in pairs:
            scores.counts.extend(other_scores.counts)

    def list_image_metrics(self, scores: Scores) -> list[dict[str, Any]]:
        """Return the metrics of each image, for one of `methods`."""
        pairs = zip(self.images, scores.counts, strict=True)
        return [{"image": image, **counts.compute_metrics()} for image, counts in pairs]

    def to_dict(self) -> dict[str, Any]:
        """Return the pooled metrics as top-level keys, with their intervals and the comparison."""
        scores, *baselines = self.methods
        result: dict[str, Any] = scores.pooled | {
            "intervals": _compute_intervals(scores.resampled),
            "per_image": self.list_image_metrics(scores),
        }
        if self.second_observer.counts:
            result["second_observer"] = self.second_observer.pooled
        for baseline in baselines:
            pairs = {name: (scores.pooled[name], baseline.pooled[name]) for name in METRICS}
            result["comparison"] = {
                "model": baseline.name,
                "metrics": baseline.pooled,
                "difference": {
                    n: None if a is None or b is None else a - b for n, (a, b) in pairs.items()
                },
                "intervals": _compute_intervals(
                    {
                        name: values - baseline.resampled[name]
                        for name, values in scores.resampled.items()
                    }
                ),
            }
        return result


def _compute_intervals(resampled: dict[str, Array]) -> dict[str, list[float]]:
    intervals = {name: compute_confidence_interval(values) for name, values in resampled.items()}
    return {name: interval for name, interval in intervals.items() if interval}
