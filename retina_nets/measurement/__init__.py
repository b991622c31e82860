"""Calibers, tortuosity and other features of the vessel tree, and the study table."""

from retina_nets.measurement.batch import MeasuredFile, measure_files
from retina_nets.measurement.features import Measurements, measure, measure_masks

__all__ = ["MeasuredFile", "Measurements", "measure", "measure_files", "measure_masks"]
