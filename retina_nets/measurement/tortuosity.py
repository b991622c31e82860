"""Tortuosity, as arc length over chord length."""

import math
from collections.abc import Sequence

import numpy as np

from retina_nets.measurement.curves import compute_arc_lengths, interpolate_columns
from retina_nets.measurement.regions import Region
from retina_nets.measurement.widths import Estimate, MissingFeatureError, Segment

_STEPS_PER_WINDOW = 16
_MIN_EXCESS = 1e-4  # Of arc / chord - 1. It bounds the logarithm of a straight window.


def compute_segment_tortuosity(segments: Sequence[Segment]) -> Estimate:
    """Return the length-weighted interquartile mean of arc over chord of entire segments."""
    chords = {segment: math.dist(segment.points[0], segment.points[-1]) for segment in segments}
    # The ratio of a closed loop is unbounded.
    used = [segment for segment, chord in chords.items() if chord > 0.15 * segment.length]
    if not used:
        raise MissingFeatureError("all segments are closed loops")
    # A plain mean would follow the few long arcs whose side branches are missing from the mask.
    quantiles = np.quantile(
        [segment.length / chords[segment] for segment in used],
        np.linspace(0.25, 0.75, 101),
        weights=[segment.length for segment in used],
        method="inverted_cdf",
    )
    return Estimate(float(quantiles.mean()), used)


def compute_window_tortuosity(
    segments: Sequence[Segment], region: Region, window_length: float
) -> Estimate:
    """Return 1 plus the geometric mean of `arc / chord - 1`, over the windows in `region`."""
    excesses, used = [], []
    for segment in segments:
        if segment.length < window_length:
            continue
        positions = np.arange(0, segment.length, window_length / _STEPS_PER_WINDOW)
        points = interpolate_columns(positions, compute_arc_lengths(segment.points), segment.points)
        starts, stops = points[:-_STEPS_PER_WINDOW], points[_STEPS_PER_WINDOW:]
        if (is_inside := region.contains_points((starts + stops) / 2)).any():
            excesses.append(window_length / np.hypot(*(stops - starts)[is_inside].T) - 1)
            used.append(segment)
    if sum(map(len, excesses)) < 2 * _STEPS_PER_WINDOW:
        raise MissingFeatureError("too few vessels were found in the temporal region")
    logarithms = np.log(np.concatenate(excesses).clip(_MIN_EXCESS, 10))
    return Estimate(1 + math.exp(logarithms.mean()), used)
