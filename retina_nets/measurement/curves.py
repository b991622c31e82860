"""Resampling and smoothing of polylines. `Curves` processes all vessels of a mask at once."""

from functools import cache

import numpy as np

from retina_nets.data.arrays import ImageArray, Mask

_SMOOTHING_WINDOW = 15


def compute_arc_lengths(points: ImageArray) -> ImageArray:
    """Return the length along the (n, 2) polyline up to each point."""
    return np.concatenate([[0], np.hypot(*(points[1:] - points[:-1]).T).cumsum()])


def interpolate_columns(positions: ImageArray, known: ImageArray, values: ImageArray) -> ImageArray:
    """Interpolate each column of `values`, which is given at `known`, linearly at `positions`."""
    return np.column_stack([np.interp(positions, known, column) for column in values.T])


class Curves:
    """The layout of several curves in one array of points.

    Attributes:
        counts: The number of points of each curve.
        firsts: The index of each curve's first point.
        lasts: The index of each curve's last point.
        owners: The curve of each point.
        indices: The index of each point in the array.
    """

    def __init__(self, counts: ImageArray) -> None:
        self.counts = counts
        self.lasts = counts.cumsum() - 1
        self.firsts = self.lasts + 1 - counts
        self.owners = np.repeat(np.arange(len(counts)), counts)
        self.indices = np.arange(len(self.owners))

    def count_points(self, selection: Mask) -> ImageArray:
        """Return the number of selected points of each curve."""
        return np.bincount(self.owners[selection], minlength=len(self.counts))

    def compute_medians(self, values: ImageArray, selection: Mask) -> ImageArray:
        """Return the median of each curve's selected `values`, or infinity if it has none."""
        values = np.where(selection, values, np.inf)
        ordered = values[np.lexsort((values, self.owners))]
        return np.asarray(ordered[self.firsts + self.count_points(selection) // 2])

    def smooth_points(self, points: ImageArray) -> ImageArray:
        """Apply a Savitzky-Golay filter. Unlike a Gaussian, it does not shorten bends."""
        sizes = np.minimum(self.counts, _SMOOTHING_WINDOW)[self.owners]
        starts = (self.indices - sizes // 2).clip(
            self.firsts[self.owners], self.lasts[self.owners] + 1 - sizes
        )
        windows = points.take(starts[:, None] + np.arange(_SMOOTHING_WINDOW), axis=0, mode="clip")
        return np.asarray(np.vecmat(_get_filters()[sizes, self.indices - starts], windows))

    def compute_tangents(self, points: ImageArray) -> ImageArray:
        """Return the unit tangent at each point."""
        differences = (
            points[np.minimum(self.indices + 1, self.lasts[self.owners])]
            - points[np.maximum(self.indices - 1, self.firsts[self.owners])]
        )
        return np.asarray(differences / np.hypot(*differences.T).clip(min=1e-9)[:, None])


@cache
def _get_filters() -> ImageArray:
    """Return the zero-padded weights of a least-squares parabola, by window size and position."""
    filters = np.zeros((_SMOOTHING_WINDOW + 1, _SMOOTHING_WINDOW, _SMOOTHING_WINDOW))
    for size in range(3, _SMOOTHING_WINDOW + 1):
        basis = np.vander(np.linspace(-1, 1, size), 3)
        filters[size, :size, :size] = basis @ np.linalg.pinv(basis)
    return filters
