"""Metrics from counts that are additive over images, so that pooling and resampling are sums."""

__lazy_modules__ = ["skimage.morphology"]

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.morphology import skeletonize

from retina_nets.data.arrays import Mask

type Array = NDArray[Any]
type Metrics = dict[str, float | None]

METRICS = (
    "f1",
    "auc",
    "pr_auc",
    "accuracy",
    "precision",
    "sensitivity",
    "specificity",
    "mcc",
    "iou",
    "cl_dice",
    "betti0_error",
    "thin_recall",
)
THIN_WIDTH = 1 / 250  # Relative to the diameter of the field of view: two pixels in DRIVE
# The bins are narrowest near a probability of 0.5, and cover logits of ±50.
_BIN_COUNT, _BIN_RANGE = 2**16, math.asinh(8 * 50)


@dataclass(frozen=True)
class SegmentationCounts:
    """The counts of one class in one image or in several. Leading axes are resamples.

    Attributes:
        confusion: True negatives, false positives, false negatives and true positives.
        histogram: (2, bins) negative and positive pixels, by increasing logit.
        centerlines: (3, 2) hits and totals on the centerlines of the prediction, of the label,
            and of the label's thin vessels.
        components: The absolute error in the number of connected components, and the image count.
        is_binary: The predictions are masks, which do not rank the pixels.
    """

    confusion: Array
    histogram: Array
    centerlines: Array
    components: Array
    is_binary: bool = False

    @classmethod
    def aggregate(cls, counts: Iterable[Self]) -> Self:
        """Return the sum of `counts`."""
        items = list(counts)
        sums: dict[str, Any] = {
            name: sum((getattr(counts, name) for counts in items), np.int64(0))
            for name in ("confusion", "histogram", "centerlines", "components")
        }
        return cls(**sums, is_binary=all(counts.is_binary for counts in items))

    def compute_metrics(self) -> Metrics:
        """Return every metric in `METRICS`. One that is undefined is None."""
        return replace_nan(self.compute_metric_arrays())

    def compute_metric_arrays(self) -> dict[str, Array]:
        """Return every metric for each resample. One that is undefined is NaN."""
        tn, fp, fn, tp = np.moveaxis(self.confusion.astype(np.float64), -1, 0)
        hit_rates = _safe_divide(self.centerlines[..., 0], self.centerlines[..., 1])
        line_precision, line_recall, thin_recall = np.moveaxis(hit_rates, -1, 0)
        has_centerline = self.centerlines[..., :2, 1].any(-1)
        cl_dice = _safe_divide(2 * line_precision * line_recall, line_precision + line_recall)
        false_rate, recall, precision = self.compute_curves()
        no_ranking = np.nan if self.is_binary else 0
        return {
            "f1": _safe_divide(2 * tp, 2 * tp + fp + fn),
            "auc": np.trapezoid(recall, false_rate) + no_ranking,
            "pr_auc": (np.diff(recall) * precision[..., 1:]).sum(-1) + no_ranking,
            "accuracy": _safe_divide(tp + tn, tp + tn + fp + fn),
            "precision": _safe_divide(tp, tp + fp),
            "sensitivity": _safe_divide(tp, tp + fn),
            "specificity": _safe_divide(tn, tn + fp),
            "mcc": _safe_divide(
                tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
            ),
            "iou": _safe_divide(tp, tp + fp + fn),
            "cl_dice": np.where(has_centerline, np.nan_to_num(cl_dice), np.nan),
            "betti0_error": _safe_divide(self.components[..., 0], self.components[..., 1]),
            "thin_recall": thin_recall,
        }

    def compute_curves(self) -> tuple[Array, Array, Array]:
        """Return the false-positive rate, recall and precision at decreasing thresholds."""
        above = np.insert(self.histogram[..., ::-1].cumsum(-1, np.float64), 0, 0, axis=-1)
        negatives, positives = above[..., 0, :], above[..., 1, :]
        return (
            _safe_divide(negatives, negatives[..., -1:]),
            _safe_divide(positives, positives[..., -1:]),
            _safe_divide(positives, positives + negatives, default=1),
        )


def compute_counts(
    mask: Mask,
    probability: Array | None,
    label: Mask,
    valid_mask: Mask,
    fov_area: int | None = None,
) -> SegmentationCounts:
    """Compare one (H, W) prediction with its label.

    Args:
        mask: The predicted pixels.
        probability: Their probabilities, or None if the method gives only a mask.
        label: The labelled pixels.
        valid_mask: The pixels to count.
        fov_area: The area of the field of view, which defines a thin vessel. None omits the
            centerline metrics.
    """
    truth, predicted = label[valid_mask], mask[valid_mask]
    scores = (predicted if probability is None else probability[valid_mask]).astype(np.float32)
    with np.errstate(divide="ignore"):
        logits = np.log(scores) - np.log1p(-scores)
    bins = ((np.arcsinh(8 * logits) / _BIN_RANGE + 1) * (_BIN_COUNT / 2)).clip(0, _BIN_COUNT - 1)
    histogram = np.bincount(bins.astype(np.int32) + truth * _BIN_COUNT, minlength=2 * _BIN_COUNT)
    centerlines = np.zeros((3, 2), np.int64)
    if fov_area is not None:
        centerlines = _count_centerline_hits(mask, label, valid_mask, fov_area)
    component_error = abs(
        _count_components(mask & valid_mask) - _count_components(label & valid_mask)
    )
    return SegmentationCounts(
        np.bincount(2 * truth.view(np.uint8) + predicted, minlength=4),
        histogram.reshape(2, _BIN_COUNT).astype(np.int32),
        centerlines,
        np.array([component_error, 1]),
        is_binary=probability is None,
    )


def replace_nan(values: Mapping[str, Any]) -> Metrics:
    """Return scalar `values` as floats, with None for NaN."""
    return {name: None if np.isnan(value) else float(value) for name, value in values.items()}


def _count_components(mask: Mask) -> int:
    return int(cv2.connectedComponents(mask.view(np.uint8), connectivity=8)[0]) - 1


def _count_centerline_hits(mask: Mask, label: Mask, valid_mask: Mask, fov_area: int) -> Array:
    predicted_line, label_line = (skeletonize(pixels) & valid_mask for pixels in (mask, label))
    radii = cv2.distanceTransform(label.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    max_thin_width = max(1, THIN_WIDTH * math.sqrt(4 / math.pi * fov_area))
    thin_line = label_line & (2 * radii - 1 <= max_thin_width)
    pairs = (predicted_line, label), (label_line, mask), (thin_line, mask)
    return np.array([[np.count_nonzero(hit[line]), np.count_nonzero(line)] for line, hit in pairs])


def _safe_divide(numerator: Array, denominator: Array, default: float = np.nan) -> Array:
    is_defined = denominator > 0
    return np.where(is_defined, numerator / np.where(is_defined, denominator, 1), default)
