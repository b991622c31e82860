"""Confidence intervals, by resampling images."""

from collections.abc import Sequence

import numpy as np

from retina_nets.evaluation.metrics import Array, SegmentationCounts

RESAMPLE_COUNT = 2000
_CURVE_POINT_COUNT = 512


def sample_multiplicities(item_count: int, seed: int) -> Array:
    """Return how often each resample contains each item, as (resamples, items)."""
    rng = np.random.default_rng(seed)
    return rng.multinomial(item_count, [1 / item_count] * item_count, RESAMPLE_COUNT)


def resample_metrics(counts: Sequence[SegmentationCounts]) -> dict[str, Array]:
    """Return each pooled metric on each resample. Equal image counts get the same resamples."""
    image_count, pooled = len(counts), SegmentationCounts.aggregate(counts)
    weights = sample_multiplicities(image_count, seed=0)
    # Merging bins to equal lengths of the ROC curve preserves its shape at much less cost.
    false_rate, recall, _ = map(np.nan_to_num, pooled.compute_curves())
    arc_length = 2 - (false_rate + recall)[::-1]
    edges = np.searchsorted(arc_length, np.linspace(0, 2, _CURVE_POINT_COUNT))
    starts = np.unique([0, *edges[:-1]])
    starts = starts[starts < pooled.histogram.shape[1]]
    fields = (
        [c.confusion for c in counts],
        [np.add.reduceat(c.histogram, starts, axis=1) for c in counts],
        [c.centerlines for c in counts],
        [c.components for c in counts],
    )
    confusion, histogram, centerlines, components = (
        np.tensordot(weights, np.array(f, np.float64), 1) for f in fields
    )
    return SegmentationCounts(
        confusion, histogram, centerlines, components, pooled.is_binary
    ).compute_metric_arrays()


def compute_confidence_interval(values: Array) -> list[float] | None:
    """Return the 95% percentile interval of the defined values, or None if there are none."""
    defined = values[~np.isnan(values)]
    return np.quantile(defined, [0.025, 0.975]).tolist() if defined.size else None
