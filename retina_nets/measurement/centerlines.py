"""Centerline segments: branches with spurs pruned, gaps bridged and crossings followed through."""

__lazy_modules__ = ["scipy.cluster.hierarchy", "scipy.spatial"]

import itertools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.measurement.skeleton import FREE_END, Branch, extract_branches

type End = tuple[int, int]  # A branch's index, and 0 for its first point or 1 for its last

_MIN_ALIGNMENT = np.cos(np.radians(35))


def extract_segments(mask: Mask, max_gap: float) -> list[Branch]:
    """Return the centerlines of `mask` between its junctions.

    Args:
        mask: The vessels of one class.
        max_gap: The longest gap to bridge, such as one where a vessel of another class crosses.
    """
    branches = extract_branches(mask)
    for _ in range(2):  # Pruning can turn a short branch into a spur.
        branches = [branch for branch in branches if not _is_spur(branch)]
        branches = _join_branches(branches, _pair_at_nodes(branches))
    branches = _contract_crossings(branches)
    branches = list(map(_trim_tips, _join_branches(branches, _pair_at_nodes(branches))))
    return _join_branches(branches, _pair_free_ends(branches, max_gap))


def _is_spur(branch: Branch) -> bool:
    """A spur has one free end, and hardly leaves the vessel that it is attached to."""
    return branch.nodes.count(FREE_END) == 1 and len(branch.points) < 2 * branch.radii.max() + 2


def _trim_tips(branch: Branch) -> Branch:
    """At a flat tip, the skeleton turns into a corner. Remove that part."""
    for _ in range(2):
        radius = float(branch.radii[:30].max())
        if branch.nodes[0] == FREE_END and len(branch.points) > 6 * radius:
            count = np.count_nonzero(branch.radii[: int(1.5 * radius)] < radius - 1)
            branch = Branch(branch.points[count:], branch.radii[count:], branch.nodes)
        branch = branch.reverse_direction()
    return branch


def _group_ends_by_node(branches: list[Branch]) -> dict[int, list[End]]:
    ends = defaultdict(list)
    for index, branch in enumerate(branches):
        for side, node in enumerate(branch.nodes):
            ends[node].append((index, side))
    return ends


def _compute_direction(branches: list[Branch], end: End) -> ImageArray:
    """Return the unit vector along which a branch approaches `end`, outside the junction."""
    branch = branches[end[0]] if end[1] == 0 else branches[end[0]].reverse_direction()
    radius, last = float(branch.radii[:20].max()), len(branch.points) - 1
    vector = (
        branch.points[min(int(radius), last // 3)] - branch.points[min(int(4 * radius) + 8, last)]
    )
    return np.asarray(vector / max(np.hypot(*vector), 1e-9))


def _contract_crossings(branches: list[Branch]) -> list[Branch]:
    """Merge the two junctions that the skeleton has where vessels cross at an angle."""
    ends, nodes = _group_ends_by_node(branches), DisjointSet()
    for node in ends:
        nodes.add(node)
    kept = []
    for index, branch in enumerate(branches):
        arms = (
            [end for node in set(branch.nodes) for end in ends[node] if end[0] != index]
            if FREE_END not in branch.nodes
            else []
        )
        length, radius = len(branch.points), branch.radii.max()
        is_crossing = (
            len(arms) == 4 and length < 6 * radius and len(_pair_collinear(branches, arms)) == 2
        )
        if is_crossing or (arms and length < radius):
            nodes.merge(*branch.nodes)
        else:
            kept.append(branch)
    return [Branch(b.points, b.radii, (nodes[b.nodes[0]], nodes[b.nodes[1]])) for b in kept]


def _pair_collinear(branches: list[Branch], ends: list[End]) -> list[tuple[End, End]]:
    directions = {end: _compute_direction(branches, end) for end in ends}
    costs = [
        (float(directions[a] @ directions[b]), a, b) for a, b in itertools.combinations(ends, 2)
    ]
    return _match_greedily(pair for pair in costs if pair[0] < -_MIN_ALIGNMENT)


def _pair_at_nodes(branches: list[Branch]) -> list[tuple[End, End]]:
    """Pair the ends at nodes that are not bifurcations: those of degree 2, and crossings."""
    pairs = []
    for node, ends in _group_ends_by_node(branches).items():
        if node != FREE_END and len(ends) == 2:
            pairs.append((ends[0], ends[1]))
        elif node != FREE_END and len(ends) == 4:
            collinear = _pair_collinear(branches, ends)
            pairs += collinear if len(collinear) == 2 else []
    return pairs


def _pair_free_ends(branches: list[Branch], max_gap: float) -> list[tuple[End, End]]:
    ends = _group_ends_by_node(branches)[FREE_END]
    if not ends:
        return []
    tips = np.array([branches[index].points[-side] for index, side in ends])
    radii = np.array([np.median(branches[index].radii) for index, _ in ends])
    directions = np.array([_compute_direction(branches, end) for end in ends])
    first, second = KDTree(tips).query_pairs(max_gap + 2 * radii.max(), output_type="ndarray").T
    gaps = tips[second] - tips[first]
    lengths = np.hypot(*gaps.T)
    alignment = np.minimum((gaps * directions[first]).sum(1), -(gaps * directions[second]).sum(1))
    is_bridge = (alignment > _MIN_ALIGNMENT * lengths) & (
        lengths < max_gap + radii[first] + radii[second]
    )
    return _match_greedily(
        (lengths[i], ends[first[i]], ends[second[i]]) for i in np.flatnonzero(is_bridge)
    )


def _match_greedily(costs: Iterable[tuple[float, End, End]]) -> list[tuple[End, End]]:
    pairs, used = [], set[End]()
    for _, first, second in sorted(costs):
        if not used & {first, second}:
            used |= {first, second}
            pairs.append((first, second))
    return pairs


def _join_branches(branches: list[Branch], pairs: list[tuple[End, End]]) -> list[Branch]:
    """Concatenate the chains that `pairs` form. A node that has a single end becomes free."""
    partners = dict(pairs) | {second: first for first, second in pairs}
    degrees = {node: len(ends) for node, ends in _group_ends_by_node(branches).items()}
    ends = list(itertools.product(range(len(branches)), (0, 1)))
    visited, joined = set(), []
    for start in sorted(ends, key=partners.__contains__):  # Only loops start at a paired end.
        chain: list[Branch] = []
        end: End | None = start
        while end is not None and end[0] not in visited:
            index, side = end
            visited.add(index)
            chain.append(branches[index].reverse_direction() if side else branches[index])
            end = partners.get((index, 1 - side))
        if chain:
            first, last = (
                n if degrees[n] > 1 else FREE_END for n in (chain[0].nodes[0], chain[-1].nodes[1])
            )
            points = np.concatenate([branch.points for branch in chain])
            joined.append(Branch(points, np.concatenate([b.radii for b in chain]), (first, last)))
    return joined
