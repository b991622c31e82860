"""Sub-pixel widths and centers, from profiles across a vessel in the full-resolution mask."""

__lazy_modules__ = ["cv2"]

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.measurement.centerlines import extract_segments
from retina_nets.measurement.curves import (
    compute_arc_lengths,
    compute_tangents,
    interpolate_columns,
    smooth_curve,
)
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


def reduce_mask(mask: Mask, scale: float) -> Mask:
    """Return `mask` reduced by `scale`. A third of a pixel suffices, which keeps thin vessels."""
    if scale == 1:
        return mask
    pixels = mask.view(np.uint8) * np.uint8(255)
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) > 85


def measure_segments(mask: Mask, scale: float) -> list[Segment]:
    """Find the centerlines on `mask` reduced by `scale`, and measure them on `mask` itself."""
    image = mask.view(np.uint8) * np.uint8(255)
    branches = extract_segments(reduce_mask(mask, scale), _MAX_GAP)
    segments = (_measure_branch(image, branch, scale) for branch in branches)
    return [segment for segment in segments if segment]


def _measure_branch(image: ImageArray, branch: Branch, scale: float) -> Segment | None:
    arc_lengths = compute_arc_lengths(branch.points)
    if (count := int(arc_lengths[-1] / _SAMPLE_SPACING) + 1) < _MIN_SAMPLE_COUNT:
        return None
    positions = np.linspace(0, arc_lengths[-1], count)
    points = smooth_curve(
        (interpolate_columns(positions, arc_lengths, branch.points) + 0.5) / scale - 0.5
    )
    ray_lengths = (2 * np.interp(positions, arc_lengths, branch.radii) + 2) / scale
    normals = compute_tangents(points)[:, ::-1] * [1, -1]
    left, right = _cast_rays(image, points, np.stack([-normals, normals]), ray_lengths)
    widths = left + right
    is_valid = widths > 0
    # Next to a junction or a tip, a profile is not a cross section of one vessel.
    for node, radius, distances in zip(
        branch.nodes, branch.radii[[0, -1]], (positions, positions[::-1]), strict=True
    ):
        is_valid &= distances >= (0.5 if node == FREE_END else 1) * radius
    if is_valid.sum() < _MIN_SAMPLE_COUNT:
        return None
    typical_width = np.median(widths[is_valid])
    is_valid &= np.abs(widths - typical_width) < 0.3 * typical_width + 1
    if len(valid := np.flatnonzero(is_valid)) < _MIN_SAMPLE_COUNT:
        return None
    centers = points + normals * ((right - left) / 2)[:, None]
    indices = np.arange(valid[0], valid[-1] + 1)
    points = smooth_curve(interpolate_columns(indices, valid, centers[valid]))
    widths = np.where(is_valid, widths, np.nan)[indices]
    for side, node in enumerate(branch.nodes):
        if node == FREE_END:
            points, widths = _extend_to_tip(image, points, widths, side, typical_width / 2)
    return Segment(points, widths, branch.nodes)


def _extend_to_tip(
    image: ImageArray, points: ImageArray, widths: ImageArray, side: int, radius: float
) -> tuple[ImageArray, ImageArray]:
    """End the centerline at a flat tip, or at the center of a round one."""
    order = 1 if side else -1
    points, widths = points[::order], widths[::order]
    tangent = compute_tangents(points[-2:])[0]
    normal = tangent[::-1] * [1, -1]
    offsets = np.array([[0], [-0.7], [0.7]]) * radius * normal
    origins = points[-1] - radius * tangent + offsets
    middle, *sides = _cast_rays(
        image, origins, np.tile(tangent, (1, 3, 1)), np.full(3, 5 * radius + 6)
    )[0]
    # At 0.7 of its radius from the axis, a round tip is shorter by 0.286 of its radius.
    cap_length = np.clip((middle - np.mean(sides)) / 0.286, 0, radius)
    if np.isnan(extension := middle - radius - cap_length):
        return points[::order], widths[::order]
    tip = points[-1] + extension * tangent
    # The vessel may bend within the extension, so the tip is centered again.
    normals = np.array([[-normal], [normal]])
    left, right = _cast_rays(image, (tip - 3 * tangent)[None], normals, np.full(1, 2 * radius))
    if abs(left + right - 2 * radius) < 0.2 * radius:
        tip += normal * (right - left) / 2
    kept_count = len(points) - np.count_nonzero((points[-3:] - tip) @ tangent > 0)
    points, widths = np.vstack([points[:kept_count], tip]), np.append(widths[:kept_count], np.nan)
    return points[::order], widths[::order]


def _cast_rays(
    image: ImageArray, origins: ImageArray, directions: ImageArray, lengths: ImageArray
) -> ImageArray:
    """Return the distance from each origin to the background, or NaN if it exceeds the length.

    The distance is the integral of the bilinearly interpolated mask up to its first zero, which
    has no bias at any angle to the pixel grid.

    Args:
        image: The mask, as 0 and 255.
        origins: (n, 2).
        directions: (k, n, 2) unit vectors.
        lengths: (n,).

    Returns:
        (k, n) distances.
    """
    steps = lengths / _RAY_SAMPLE_COUNT
    distances = (np.arange(_RAY_SAMPLE_COUNT) + 0.5) * steps[:, None]
    grid = origins[:, None] + directions[:, :, None] * distances[..., None]
    rows = grid.astype(np.float32).reshape(-1, _RAY_SAMPLE_COUNT, 2)
    chunks = (
        rows[start : start + _MAX_REMAP_ROWS] for start in range(0, len(rows), _MAX_REMAP_ROWS)
    )
    values = np.vstack(
        [cv2.remap(image, chunk, None, cv2.INTER_LINEAR) for chunk in chunks]
    ).reshape(grid.shape[:3])
    is_inside = np.logical_and.accumulate(values > 8, axis=2)
    return np.where(is_inside[..., -1], np.nan, (values * is_inside).sum(2) * steps / 255)
