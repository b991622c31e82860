"""The optic disc, and the central retinal equivalents of the vessels around it."""

__lazy_modules__ = ["cv2"]

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.measurement.skeleton import FREE_END
from retina_nets.measurement.widths import Segment

# The measuring zone, in disc diameters from the disc's center: 0.5 to 1 from its margin
ZONE_RADII = 1.0, 1.5
VESSEL_COUNT = 6
ARTERY_COEFFICIENT, VEIN_COEFFICIENT = 0.88, 0.95
_CIRCLE_RADII = np.linspace(1.03, 1.47, 21)
_MIN_ZONE_SAMPLE_COUNT = 5
_EDGE_MARGIN = 0.2  # In disc diameters. A vessel that ends this near the edge continues beyond it.
_MAX_DAUGHTER_RATIO = 1.2  # A segment that is wider than this times its parent is another vessel.


class Disc(NamedTuple):
    """The (x, y) centroid, the diameter of the circle of equal area, and whether it is cut off."""

    center: tuple[float, float]
    diameter: float
    is_cut_off: bool


@dataclass
class _Trunk:
    """A vessel's range of radii in the zone, with its daughters, and its width before it forks."""

    start_radius: float
    stop_radius: float
    width: float


def measure_disc(mask: Mask, fov: Mask) -> Disc | None:
    """Measure the largest component of `mask`, with its holes filled."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return None
    contour = max(contours, key=cv2.contourArea)
    left, top, width, height = cv2.boundingRect(contour)
    filled = cv2.fillPoly(np.zeros((height, width), np.uint8), [contour - [left, top]], [1])
    y, x = np.nonzero(filled)
    center = np.array([x.mean() + left, y.mean() + top])
    beyond_margin = center + (contour[:, 0] - center) * (1 + 6 / max(width, height))
    is_cut_off = compute_visible_fraction(beyond_margin, fov) < 0.9
    return Disc((float(center[0]), float(center[1])), math.sqrt(4 / math.pi * len(x)), is_cut_off)


def compute_visible_fraction(points: ImageArray, fov: Mask) -> float:
    """Return the fraction of (x, y) `points` that is inside the field of view."""
    x, y = np.rint(points).astype(np.intp).T
    is_in_image = (x >= 0) & (x < fov.shape[1]) & (y >= 0) & (y < fov.shape[0])
    return int(np.count_nonzero(fov[y[is_in_image], x[is_in_image]])) / len(points)


def measure_trunk_widths(segments: Sequence[Segment], disc: Disc, fov: Mask) -> list[list[float]]:
    """For each of several circles in the zone, return the widths of the vessels that cross it.

    The fragments of a broken vessel cross different circles, so it is never counted twice. A
    vessel that leaves the field of view counts on the remaining circles too.
    """
    trunks = _find_trunks(segments, disc, fov)
    return [
        [trunk.width for trunk in trunks if trunk.start_radius <= radius <= trunk.stop_radius]
        for radius in _CIRCLE_RADII
    ]


def _find_trunks(segments: Sequence[Segment], disc: Disc, fov: Mask) -> list[_Trunk]:
    inner_radius, outer_radius = ZONE_RADII
    candidates = []
    for segment in segments:
        radii = np.hypot(*(segment.points - disc.center).T) / disc.diameter
        if len(outer_radii := radii[radii >= inner_radius]):
            is_in_zone = (radii >= inner_radius) & (radii <= outer_radius)
            nodes = segment.nodes if radii[0] < radii[-1] else segment.nodes[::-1]
            samples = segment.widths[is_in_zone & ~np.isnan(segment.widths)]
            width = float(samples.mean()) if len(samples) >= _MIN_ZONE_SAMPLE_COUNT else 0
            tip = segment.points[radii.argmax()] - disc.center
            beyond_tip = disc.center + tip * (1 + _EDGE_MARGIN / radii.max())
            is_cut_off = compute_visible_fraction(beyond_tip[None], fov) == 0
            stop_radius = math.inf if is_cut_off else radii.max()
            candidates.append((outer_radii.min(), stop_radius, nodes, width))
    trunks, trunks_by_node = [], dict[int, _Trunk]()
    for start_radius, stop_radius, (inner_node, outer_node), width in sorted(candidates):
        parent = trunks_by_node.get(inner_node) if inner_node != FREE_END else None
        if parent and width <= _MAX_DAUGHTER_RATIO * parent.width:
            parent.stop_radius = max(parent.stop_radius, stop_radius)
            trunks_by_node[outer_node] = parent
        elif width:
            trunks.append(_Trunk(start_radius, stop_radius, width))
            trunks_by_node[outer_node] = trunks[-1]
    return trunks


def combine_widths(widths: Sequence[float], coefficient: float) -> float:
    """Apply Knudtson's revised formula to the six largest `widths`. Missing ones count as 0.

    The widest and the narrowest are combined as `coefficient * hypot(a, b)`, then the next two,
    and so on, repeatedly. The middle one of an odd count is carried over.
    """
    remaining = sorted([*widths, *[0.0] * VESSEL_COUNT])[-VESSEL_COUNT:]
    while (half := len(remaining) // 2) > 0:
        pairs = [coefficient * math.hypot(remaining[i], remaining[-1 - i]) for i in range(half)]
        remaining = sorted(pairs + remaining[half:-half])
    return remaining[0]
