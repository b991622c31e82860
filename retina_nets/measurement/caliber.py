"""Summaries of vessel widths: the mean, the central retinal equivalents, and the arcades."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retina_nets.data.arrays import Mask
from retina_nets.inference.masks import sample_mask
from retina_nets.measurement.regions import Region
from retina_nets.measurement.skeleton import FREE_END
from retina_nets.measurement.widths import Estimate, MissingFeatureError, Segment

ARTERY_COEFFICIENT, VEIN_COEFFICIENT = 0.88, 0.95
_VESSEL_COUNT = 6
_ZONE_CIRCLES = np.linspace(0.06, 0.94, 21)  # From the zone's inner radius to its outer one
_ARCADE_CIRCLE_COUNT = 33
_MIN_ARCADE_FRACTION = 0.72  # Of those circles, on which each arcade must be found
_MIN_ZONE_SAMPLE_COUNT = 5
_EDGE_MARGIN = (
    0.2  # Of the inner radius. A vessel that ends this near the edge continues beyond it.
)
_MAX_DAUGHTER_RATIO = 1.2  # A segment that is wider than this times its parent is another vessel.


@dataclass
class _Trunk:
    """A vessel's range of radii in the zone, with its daughters, and its width before it forks."""

    start_radius: float
    stop_radius: float
    width: float
    segment: Segment


def compute_mean_width(segments: Sequence[Segment]) -> Estimate:
    """Return the length-weighted mean width."""
    widths, lengths = [s.width for s in segments], [s.length for s in segments]
    return Estimate(float(np.average(widths, weights=lengths)), segments)


def compute_arcade_width(segments: Sequence[Segment], region: Region) -> Estimate:
    """Return the mean width of the widest vessel on each side of `region`'s axis."""
    circles = np.linspace(region.inner_radius, region.outer_radius, _ARCADE_CIRCLE_COUNT)
    tolerance = (circles[1] - circles[0]) / 2
    widths = np.zeros((len(segments), 2, len(circles)))
    for index, segment in enumerate(segments):
        radii, angles = region.to_polar(segment.points)
        for side, sign in enumerate((1, -1)):
            if len(side_radii := radii[(sign * angles > 0) & (sign * angles <= np.pi / 2)]):
                is_crossed = (
                    np.abs(circles.clip(side_radii.min(), side_radii.max()) - circles) <= tolerance
                )
                widths[index, side, is_crossed] = segment.width
    widest = widths.max(0)
    if (np.count_nonzero(widest, axis=1) < _MIN_ARCADE_FRACTION * len(circles)).any():
        raise MissingFeatureError("a temporal arcade was not found")
    used = [segments[index] for index in np.unique(widths.argmax(0)[widest > 0])]
    return Estimate(float(np.mean([side[side > 0].mean() for side in widest])), used)


def compute_equivalent(
    segments: Sequence[Segment], zone: Region, visible: Mask, coefficient: float
) -> Estimate:
    """Return the mean of Knudtson's formula over the circles in `zone` that six vessels cross.

    The fragments of a broken vessel cross different circles, so it is never counted twice. A
    vessel that leaves the visible region counts on the remaining circles too.
    """
    trunks = sorted(_find_trunks(segments, zone, visible), key=lambda trunk: -trunk.width)
    circles = [
        [t for t in trunks if t.start_radius <= radius <= t.stop_radius][:_VESSEL_COUNT]
        for radius in np.interp(_ZONE_CIRCLES, (0, 1), (zone.inner_radius, zone.outer_radius))
    ]
    if not (complete := [circle for circle in circles if len(circle) == _VESSEL_COUNT]):
        count = max(map(len, circles))
        raise MissingFeatureError(
            f"only {count} of the six vessels were found in the measuring zone"
        )
    values = [combine_widths([trunk.width for trunk in circle], coefficient) for circle in complete]
    used = {trunk.segment for circle in complete for trunk in circle}
    return Estimate(float(np.mean(values)), used)


def _find_trunks(segments: Sequence[Segment], zone: Region, visible: Mask) -> list[_Trunk]:
    candidates = []
    for segment in segments:
        radii = np.hypot(*(segment.points - zone.center).T)
        if not len(outer_radii := radii[radii >= zone.inner_radius]):
            continue
        is_in_zone = (radii >= zone.inner_radius) & (radii <= zone.outer_radius)
        samples = segment.widths[is_in_zone & ~np.isnan(segment.widths)]
        width = float(samples.mean()) if len(samples) >= _MIN_ZONE_SAMPLE_COUNT else 0
        tip = segment.points[radii.argmax()] - zone.center
        beyond_tip = zone.center + tip * (1 + _EDGE_MARGIN * zone.inner_radius / radii.max())
        stop_radius = radii.max() if sample_mask(visible, beyond_tip[None])[0] else math.inf
        nodes = segment.nodes if radii[0] < radii[-1] else segment.nodes[::-1]
        candidates.append((_Trunk(outer_radii.min(), stop_radius, width, segment), nodes))
    candidates.sort(key=lambda candidate: (candidate[0].start_radius, candidate[0].stop_radius))
    trunks, trunks_by_node = [], dict[int, _Trunk]()
    for trunk, (inner_node, outer_node) in candidates:
        parent = trunks_by_node.get(inner_node) if inner_node != FREE_END else None
        if parent and trunk.width <= _MAX_DAUGHTER_RATIO * parent.width:
            parent.stop_radius = max(parent.stop_radius, trunk.stop_radius)
            trunks_by_node[outer_node] = parent
        elif trunk.width:
            trunks.append(trunk)
            trunks_by_node[outer_node] = trunk
    return trunks


def combine_widths(widths: Sequence[float], coefficient: float) -> float:
    """Apply Knudtson's revised formula to `widths`.

    The widest and the narrowest are combined as `coefficient * hypot(a, b)`, then the next two,
    and so on, repeatedly. The middle one of an odd count is carried over.
    """
    remaining = sorted(widths)
    while (half := len(remaining) // 2) > 0:
        pairs = [coefficient * math.hypot(remaining[i], remaining[-1 - i]) for i in range(half)]
        remaining = sorted(pairs + remaining[half:-half])
    return remaining[0]
