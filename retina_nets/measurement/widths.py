"""Sub-pixel widths and centers, from profiles across a vessel in the full-resolution mask."""

__lazy_modules__ = ["cv2"]

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.inference.masks import reduce_mask
from retina_nets.measurement.centerlines import extract_segments
from retina_nets.measurement.curves import Curves, compute_arc_lengths, interpolate_columns
from retina_nets.measurement.skeleton import FREE_END, Branch

# These lengths are in pixels of the reduced mask that is skeletonized.
_SAMPLE_SPACING = 2
_MAX_GAP = 20
_MIN_SAMPLE_COUNT = 5
_RAY_SAMPLE_COUNT = 32
_MAX_REMAP_ROWS = 2**15 - 2


@dataclass(frozen=True, eq=False)
class Segment:
    """A vessel between two junctions, in pixels of the photo.

    Attributes:
        points: The smoothed (n, 2) centerline, as (x, y).
        widths: The width at each point. It is NaN in junctions, crossings and gaps.
        nodes: As in `Branch`.
    """

    points: ImageArray
    widths: ImageArray
    nodes: tuple[int, int]

    @cached_property
    def width(self) -> float:
        """The mean width."""
        return float(self.widths[~np.isnan(self.widths)].mean())

    @cached_property
    def length(self) -> float:
        """The arc length."""
        return float(compute_arc_lengths(self.points)[-1])


class Estimate(NamedTuple):
    """A feature's value, and the segments that it was computed from."""

    value: float
    segments: Collection[Segment]


class MissingFeatureError(Exception):
    """A feature cannot be measured. The message is the reason."""


def measure_segments(mask: Mask, scale: float) -> list[Segment]:
    """Find the centerlines on `mask` reduced by `scale`, and measure them on `mask` itself."""
    if not (branches := extract_segments(reduce_mask(mask, scale), _MAX_GAP)):
        return []
    image = mask.view(np.uint8) * np.uint8(255)
    curves, points, radii, is_interior = _resample_branches(branches)
    points = curves.smooth_points((points + 0.5) / scale - 0.5)
    normals = _rotate_vectors(curves.compute_tangents(points))
    left, right = _cast_rays(image, points, np.stack([-normals, normals]), (2 * radii + 2) / scale)
    widths = left + right
    is_valid = is_interior & (widths > 0)
    medians = curves.compute_medians(widths, is_valid)
    is_valid &= np.abs(widths - medians[curves.owners]) < 0.3 * medians[curves.owners] + 1
    is_measured = curves.count_points(is_valid) >= _MIN_SAMPLE_COUNT
    is_valid &= is_measured[curves.owners]
    if not len(valid := np.flatnonzero(is_valid)):
        return []
    # Each curve is limited to the range of its valid points, and centered between its edges.
    valid_curves = Curves(curves.count_points(is_valid)[is_measured])
    starts = valid[valid_curves.firsts]
    curves = Curves(valid[valid_curves.lasts] + 1 - starts)
    indices = curves.indices + (starts - curves.firsts)[curves.owners]
    centers = (points + normals * ((right - left) / 2)[:, None])[valid]
    points = curves.smooth_points(interpolate_columns(indices, valid, centers))
    widths = np.where(is_valid, widths, np.nan)[indices]
    nodes = np.array([branch.nodes for branch in branches])[is_measured]
    return _create_segments(image, curves, points, widths, medians[is_measured] / 2, nodes)


def _resample_branches(branches: list[Branch]) -> tuple[Curves, ImageArray, ImageArray, Mask]:
    """Return evenly spaced points, their radii, and which are away from junctions and tips."""
    pixels = Curves(np.array([len(branch.points) for branch in branches]))
    points = np.concatenate([branch.points for branch in branches])
    radii = np.concatenate([branch.radii for branch in branches])
    arc_lengths = compute_arc_lengths(points)
    starts = arc_lengths[pixels.firsts]
    lengths = arc_lengths[pixels.lasts] - starts
    curves = Curves((lengths / _SAMPLE_SPACING).astype(np.intp) + 1)
    steps = lengths / np.maximum(curves.counts - 1, 1)
    positions = (curves.indices - curves.firsts[curves.owners]) * steps[curves.owners]
    samples = interpolate_columns(
        starts[curves.owners] + positions, arc_lengths, np.column_stack([points, radii])
    )
    # Next to a junction or a tip, a profile is not a cross section of one vessel.
    is_free = np.array([branch.nodes for branch in branches]).T == FREE_END
    margins = (np.where(is_free, 0.5, 1) * radii[[pixels.firsts, pixels.lasts]])[:, curves.owners]
    is_interior = (positions >= margins[0]) & (lengths[curves.owners] - positions >= margins[1])
    return curves, samples[:, :2], samples[:, 2], is_interior


def _create_segments(
    image: ImageArray,
    curves: Curves,
    points: ImageArray,
    widths: ImageArray,
    radii: ImageArray,
    nodes: ImageArray,
) -> list[Segment]:
    """Split the arrays into segments, and extend each free end to the vessel's tip."""
    ends = np.concatenate([curves.firsts, curves.lasts])
    directions = np.repeat([-1, 1], len(nodes))
    tangents = curves.compute_tangents(points)[ends] * directions[:, None]
    tips = _find_tips(image, points[ends], tangents, np.tile(radii, 2))
    has_tip = (nodes.T.ravel() == FREE_END) & ~np.isnan(tips[:, 0])
    # The points beyond a tip are dropped.
    outer_points = points[ends[:, None] - directions[:, None] * np.arange(2)]
    overshoots = (np.matvec(outer_points - tips[:, None], tangents) > 0).sum(1)
    bounds = ends - directions * overshoots * has_tip
    points, widths = (
        np.vstack([points, tips]),
        np.pad(widths, (0, len(tips)), constant_values=np.nan),
    )
    segments = []
    for head, (first_node, last_node) in enumerate(nodes.tolist()):
        tail = head + len(nodes)
        first_tip, last_tip = (
            [len(curves.indices) + end] * int(has_tip[end]) for end in (head, tail)
        )
        indices = np.array([*first_tip, *range(bounds[head], bounds[tail] + 1), *last_tip])
        if not np.isnan(widths[indices]).all():
            segments.append(Segment(points[indices], widths[indices], (first_node, last_node)))
    return segments


def _find_tips(
    image: ImageArray, ends: ImageArray, tangents: ImageArray, radii: ImageArray
) -> ImageArray:
    """Return the flat tip, or the center of the round one, beyond each end. NaN if it has none."""
    normals = _rotate_vectors(tangents)
    offsets = np.array([0, -0.7, 0.7])[:, None, None] * normals - tangents
    middle, *sides = _cast_rays(
        image, ends + offsets * radii[:, None], np.stack([tangents] * 3), 5 * radii + 6
    )
    # At 0.7 of its radius from the axis, a round tip is shorter by 0.286 of its radius.
    cap_lengths = np.clip((middle - np.mean(sides, axis=0)) / 0.286, 0, radii)
    tips = ends + (middle - radii - cap_lengths)[:, None] * tangents
    # The vessel may bend within the extension, so the tip is centered again.
    origins = np.nan_to_num(tips - 3 * tangents)
    left, right = _cast_rays(image, origins, np.stack([-normals, normals]), 2 * radii)
    shifts = np.where(np.abs(left + right - 2 * radii) < 0.2 * radii, (right - left) / 2, 0)
    return np.asarray(tips + normals * shifts[:, None])


def _rotate_vectors(vectors: ImageArray) -> ImageArray:
    return vectors[:, ::-1] * [1, -1]


def _cast_rays(
    image: ImageArray, origins: ImageArray, directions: ImageArray, lengths: ImageArray
) -> ImageArray:
    """Return the distance from each origin to the background, or NaN if it exceeds the length.

    The distance is the integral of the bilinearly interpolated mask up to its first zero, which
    has no bias at any angle to the pixel grid.

    Args:
        image: The mask, as 0 and 255.
        origins: (n, 2) or (k, n, 2).
        directions: (k, n, 2) unit vectors.
        lengths: (n,).

    Returns:
        (k, n) distances.
    """
    steps = lengths / _RAY_SAMPLE_COUNT
    # Complex numbers make each (x, y) one element, which broadcasts several times as fast.
    starts, strides = (
        (xy @ [1, 1j]).astype(np.complex64) for xy in (origins, directions * steps[:, None])
    )
    grid = starts[..., None] + strides[..., None] * np.arange(
        0.5, _RAY_SAMPLE_COUNT, dtype=np.float32
    )
    rows = grid.view(np.float32).reshape(-1, _RAY_SAMPLE_COUNT, 2)
    chunks = (
        rows[start : start + _MAX_REMAP_ROWS] for start in range(0, len(rows), _MAX_REMAP_ROWS)
    )
    values = np.vstack(
        [cv2.remap(image, chunk, None, cv2.INTER_LINEAR) for chunk in chunks]
    ).reshape(grid.shape)
    is_inside = np.logical_and.accumulate(values > 8, axis=2)
    return np.where(is_inside[..., -1], np.nan, (values * is_inside).sum(2) * steps / 255)
