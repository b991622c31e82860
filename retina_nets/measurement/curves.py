"""Resampling and smoothing of (n, 2) polylines."""

from functools import cache

import numpy as np

from retina_nets.data.arrays import ImageArray

_SMOOTHING_WINDOW = 15


def compute_arc_lengths(points: ImageArray) -> ImageArray:
    """Return the length along the polyline up to each point."""
    return np.concatenate([[0], np.hypot(*(points[1:] - points[:-1]).T).cumsum()])


def interpolate_columns(positions: ImageArray, known: ImageArray, values: ImageArray) -> ImageArray:
    """Interpolate each column of `values`, which is given at `known`, linearly at `positions`."""
    return np.column_stack([np.interp(positions, known, column) for column in values.T])


def smooth_curve(points: ImageArray) -> ImageArray:
    """Apply a Savitzky-Golay filter. Unlike a Gaussian, it does not shorten bends."""
    size = min(len(points), _SMOOTHING_WINDOW)
    projection, half = _get_projection(size), size // 2
    if len(points) == size:
        return np.asarray(projection @ points)
    interior = np.column_stack([np.correlate(column, projection[half]) for column in points.T])
    return np.vstack(
        [projection[:half] @ points[:size], interior, projection[-half:] @ points[-size:]]
    )


def compute_tangents(points: ImageArray) -> ImageArray:
    """Return the unit tangent at each point."""
    differences = np.vstack(
        [points[1] - points[0], points[2:] - points[:-2], points[-1] - points[-2]]
    )
    return np.asarray(differences / np.hypot(*differences.T).clip(min=1e-9)[:, None])


@cache
def _get_projection(size: int) -> ImageArray:
    """Return the matrix that maps `size` values to their least-squares parabola."""
    basis = np.vander(np.linspace(-1, 1, size), 3)
    return np.asarray(basis @ np.linalg.pinv(basis))
