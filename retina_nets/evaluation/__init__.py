"""Metrics, reports and plots."""

from retina_nets.evaluation.compare import compare
from retina_nets.evaluation.comparison import Comparison
from retina_nets.evaluation.evaluate import evaluate
from retina_nets.evaluation.metrics import METRICS, SegmentationCounts, compute_counts
from retina_nets.evaluation.report import Report

__all__ = [
    "METRICS",
    "Comparison",
    "Report",
    "SegmentationCounts",
    "compare",
    "compute_counts",
    "evaluate",
]
