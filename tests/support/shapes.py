"""Vessels of known geometry, rasterized by their exact distance from each pixel's center."""

import math

import numpy as np
from scipy.spatial import KDTree

SIZE = 900
CENTER = np.array([450.3, 449.6])


def rotate_points(points, angle):
    """Rotate (n, 2) points about the origin, and move the origin to `CENTER`."""
    cos, sin = math.cos(angle), math.sin(angle)
    return np.asarray(points) @ [[cos, sin], [-sin, cos]] + CENTER


def sample_line(start, stop):
    return np.linspace(start, stop, int(4 * math.dist(start, stop)) + 2)


def draw_curves(curves):
    """Return the pixels within half a width of each (densely sampled points, width)."""
    mask = np.zeros((SIZE, SIZE), bool)
    for points, width in curves:
        minimum = np.floor(points.min(0) - width).astype(int).clip(0)
        maximum = np.ceil(points.max(0) + width).astype(int).clip(max=SIZE)
        grid = np.stack(np.meshgrid(*map(np.arange, minimum, maximum, strict=True)), axis=2)
        distances, _ = KDTree(points).query(grid, distance_upper_bound=width)
        mask[minimum[1] : maximum[1], minimum[0] : maximum[0]] |= distances <= width / 2
    return mask


def draw_circle(radius, center=CENTER):
    y, x = np.indices((SIZE, SIZE))
    return np.hypot(x - center[0], y - center[1]) <= radius


def build_tree(widths, angle, fork_radius):
    """Return radial trunks that fork at `fork_radius` into two branches of 0.7 of their width."""
    curves = []
    for index, width in enumerate(widths):
        trunk_angle = angle + 2 * math.pi * index / len(widths)
        lines = [((70, 0), (fork_radius, 0), width)]
        lines += [
            ((fork_radius, 0), (fork_radius + 150, side * 65), 0.7 * width) for side in (-1, 1)
        ]
        curves += [(rotate_points(sample_line(a, b), trunk_angle), w) for a, b, w in lines]
    return curves
