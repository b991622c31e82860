"""Calibers, tortuosity and other features of the vessel tree."""

from retina_nets.measurement.analysis import (
    analyze_masks,
    analyze_prediction,
    measure,
    measure_masks,
)
from retina_nets.measurement.features import Features
from retina_nets.measurement.records import (
    FEATURE_NAMES,
    MEASUREMENT_COLUMNS,
    VESSEL_COLUMNS,
    MeasuredVessel,
    Measurements,
)
from retina_nets.measurement.regions import Region
from retina_nets.measurement.validation import check_scale

__all__ = [
    "FEATURE_NAMES",
    "MEASUREMENT_COLUMNS",
    "VESSEL_COLUMNS",
    "Features",
    "MeasuredVessel",
    "Measurements",
    "Region",
    "analyze_masks",
    "analyze_prediction",
    "check_scale",
    "measure",
    "measure_masks",
]
