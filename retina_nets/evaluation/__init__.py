"""Metrics, reports and plots."""

from retina_nets.evaluation.evaluate import evaluate
from retina_nets.evaluation.metrics import METRICS, SegmentationCounts, compute_counts
from retina_nets.evaluation.report import Report

__all__ = ["METRICS", "Report", "SegmentationCounts", "compute_counts", "evaluate"]
