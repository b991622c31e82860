"""The regions around the optic disc in which vessels are measured."""

import math
from dataclasses import dataclass

import numpy as np

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.inference.masks import sample_mask
from retina_nets.inference.optic_disc import Point


@dataclass(frozen=True)
class Region:
    """An annulus or a half annulus, in pixels of the photo.

    Attributes:
        center: The (x, y) center.
        inner_radius: The inner radius.
        outer_radius: The outer radius.
        direction: The angle of a half annulus's axis, as `atan2(dy, dx)`. None for an annulus.
    """

    center: Point
    inner_radius: float
    outer_radius: float
    direction: float | None = None

    def to_polar(self, points: ImageArray) -> tuple[ImageArray, ImageArray]:
        """Return the radii of (n, 2) `points`, and their angles from the axis, from -π to π."""
        offsets = (points - self.center) @ [1, 1j] * np.exp(-1j * (self.direction or 0))
        return np.abs(offsets), np.angle(offsets)

    def contains_points(self, points: ImageArray) -> Mask:
        """Return which of the (n, 2) `points` are in the region."""
        radii, angles = self.to_polar(points)
        is_in_annulus = (radii >= self.inner_radius) & (radii <= self.outer_radius)
        return np.asarray(is_in_annulus & (np.abs(angles) <= self._half_angle))

    def compute_coverage(self, mask: Mask) -> float:
        """Return the fraction of the region's area in `mask`, from a Fibonacci lattice."""
        indices = np.arange(20_000) + 0.5
        radii = np.sqrt(
            np.interp(indices, (0, len(indices)), np.square([self.inner_radius, self.outer_radius]))
        )
        angles = (indices * (math.sqrt(5) - 1) % 2 - 1) * self._half_angle
        return float(sample_mask(mask, self._to_cartesian(radii, angles)).mean())

    def compute_outlines(self) -> list[ImageArray]:
        """Return the boundary as closed (n, 2) polylines."""
        angles = np.linspace(-self._half_angle, self._half_angle, 91)
        inner, outer = (
            self._to_cartesian(radius, angles) for radius in (self.inner_radius, self.outer_radius)
        )
        return [inner, outer] if self.direction is None else [np.vstack([inner, outer[::-1]])]

    @property
    def _half_angle(self) -> float:
        return math.pi if self.direction is None else math.pi / 2

    def _to_cartesian(self, radii: ImageArray | float, angles: ImageArray) -> ImageArray:
        angles = angles + (self.direction or 0)
        return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]) + self.center
