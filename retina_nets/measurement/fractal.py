"""The box-counting dimension."""

import numpy as np

from retina_nets.data.arrays import ImageArray

_BOXES_PER_DIAMETER = 256  # At the finest level. Each further level doubles the box size.
_LEVEL_COUNT = 6
_GRID_COUNT = 16


def compute_fractal_dimension(points: ImageArray, fov_diameter: float) -> float:
    """Return the slope of log box count over log inverse box size, for (n, 2) pixel positions.

    The boxes are 1/256 to 1/8 of `fov_diameter`. The counts are averaged over 16 grids with
    different rotations and origins, which are relative to the centroid of `points`.
    """
    centered = ((points - points.mean(0)) * (_BOXES_PER_DIAMETER / fov_diameter)).astype(np.float32)
    largest_box = 2 ** (_LEVEL_COUNT - 1)
    radius = float(np.hypot(*centered.T).max())
    size = (int(2 * radius) // largest_box + 2) * largest_box
    origins = np.random.default_rng(0).uniform(0, largest_box - 1, (_GRID_COUNT, 2)) + radius
    counts = np.zeros(_LEVEL_COUNT)
    for angle, origin in zip(
        np.linspace(0, np.pi / 2, _GRID_COUNT, endpoint=False), origins, strict=True
    ):
        rotation = np.array(
            [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]], np.float32
        )
        rows, columns = (rotation @ centered.T + origin.astype(np.float32)[:, None]).astype(
            np.int32
        )
        boxes = np.zeros((size, size), np.bool_)
        boxes.ravel()[rows * size + columns] = True
        for level in range(_LEVEL_COUNT):
            counts[level] += np.count_nonzero(boxes)
            if level + 1 < _LEVEL_COUNT:
                boxes = boxes[::2] | boxes[1::2]
                boxes = boxes[:, ::2] | boxes[:, 1::2]
    return -float(np.polyfit(np.arange(_LEVEL_COUNT), np.log2(counts), 1)[0])
