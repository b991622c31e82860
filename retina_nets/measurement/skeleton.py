"""The decomposition of a mask's skeleton into branches between nodes."""

__lazy_modules__ = ["cv2", "skimage.morphology"]

from dataclasses import dataclass

import cv2
import numpy as np
from skimage.morphology import skeletonize

from retina_nets.data.arrays import ImageArray, Mask

FREE_END = 0
_MAX_CONTOUR_COUNT = 1500
# The eight neighbors in circular order, as (dy, dx)
_NEIGHBORS = np.array([(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)])
_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Branch:
    """A path between two nodes.

    Attributes:
        points: (n, 2) of (x, y).
        radii: The distance of each point from the background.
        nodes: The junction numbers of the first and the last point, or `FREE_END`.
    """

    points: ImageArray
    radii: ImageArray
    nodes: tuple[int, int]

    def reverse_direction(self) -> Branch:
        """Return the same path from its other end."""
        return Branch(self.points[::-1], self.radii[::-1], self.nodes[::-1])


def is_noise(mask: Mask) -> bool:
    """Return whether `mask` has far more components and holes than a vessel tree."""
    component_count = cv2.connectedComponents(mask.view(np.uint8))[0]
    hole_count = cv2.connectedComponents((~mask).view(np.uint8), connectivity=4)[0]
    return component_count + hole_count > _MAX_CONTOUR_COUNT


def extract_branches(mask: Mask) -> list[Branch]:
    """Skeletonize `mask`, and cut the skeleton at its junctions."""
    padded = np.pad(mask, 2)
    skeleton = skeletonize(padded)
    radii = cv2.distanceTransform(padded.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    # Removing a junction with its neighbors disconnects the branches that meet there.
    junctions = cv2.dilate(_find_junctions(skeleton), _KERNEL)
    node_map = cv2.connectedComponents(cv2.dilate(junctions, _KERNEL))[1]
    paths = (skeleton & (junctions == 0)).view(np.uint8)
    neighbor_counts = cv2.boxFilter(paths, -1, (3, 3), normalize=False)
    branches = []
    for contour in cv2.findContours(paths, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        if cv2.contourArea(contour, oriented=True) > 0:  # The inner contour of a loop
            continue
        x, y = _unfold_contour(contour[:, 0], neighbor_counts).T
        nodes = int(node_map[y[0], x[0]]), int(node_map[y[-1], x[-1]])
        branches.append(Branch(np.column_stack([x, y]) - 2.0, radii[y, x], nodes))
    return branches


def _find_junctions(skeleton: Mask) -> ImageArray:
    y, x = np.nonzero(skeleton)
    ring = skeleton[y[:, None] + _NEIGHBORS[:, 0], x[:, None] + _NEIGHBORS[:, 1]]
    arm_count = (ring & ~np.roll(ring, 1, axis=1)).sum(1)
    is_junction = (arm_count > 2) | ring[:, 3:6].all(1)  # The latter is a 2x2 block.
    junctions = np.zeros(skeleton.shape, np.uint8)
    junctions[y[is_junction], x[is_junction]] = 1
    return junctions


def _unfold_contour(contour: ImageArray, neighbor_counts: ImageArray) -> ImageArray:
    """The contour of a thin path runs along it and back. Return one direction."""
    cycle = np.concatenate([contour[-1:], contour, contour])
    is_end = (cycle[: len(contour)] == cycle[2 : len(contour) + 2]).all(1)
    ends = np.flatnonzero(is_end | (neighbor_counts[contour[:, 1], contour[:, 0]] <= 2))
    if len(ends) == 0:
        return contour
    return cycle[ends[0] + 1 :][: len(contour) // 2 + 1]
